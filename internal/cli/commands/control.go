package commands

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
)

func signalCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "signal ID SIGNAL",
		Short:             "Send a signal to every process of a job or step",
		Long:              "signal sends a signal, given as TERM, SIGUSR1 or 15, to every process of a job or step.",
		Args:              arguments("ID", "SIGNAL"),
		ValidArgsFunction: completeLiveID,
		RunE: onTarget(func(command *cobra.Command, manager *client.Client, target api.Target, args []string) error {
			signal := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(args[0]), "SIG"))
			if number, err := strconv.ParseUint(args[0], 10, 31); err == nil {
				signal = unix.Signal(number)
			} else if signal == 0 {
				return fmt.Errorf("%q is not a signal; give a name or number from \"kill -l\"", args[0])
			}
			return manager.Signal(command.Context(), target, signal)
		}),
	}
}

func suspendCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "suspend ID",
		Short: "Freeze a job or step, and stop its clock",
		Long: `suspend freezes every process of a job or step, and returns once the kernel has
confirmed it. If a process cannot be frozen in time, nothing stays frozen.`,
		Args:              arguments("ID"),
		ValidArgsFunction: completeLiveID,
		RunE: onTarget(func(command *cobra.Command, manager *client.Client, target api.Target, _ []string) error {
			return manager.Suspend(command.Context(), target)
		}),
	}
}

func resumeCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "resume ID",
		Short:             "Thaw a suspended job or step",
		Long:              `resume thaws a job or step after "stepmgr suspend" or "systemctl freeze".`,
		Args:              arguments("ID"),
		ValidArgsFunction: completeLiveID,
		RunE: onTarget(func(command *cobra.Command, manager *client.Client, target api.Target, _ []string) error {
			return manager.Resume(command.Context(), target)
		}),
	}
}

func updateCommand() *cobra.Command {
	var limits limitFlags
	command := &cobra.Command{
		Use:   "update ID [flags]",
		Short: "Change the limits of a live job or step",
		Long: `update changes the given limits and leaves the others. It applies all of them or
none. 0 lifts a limit, and --time is the new total. Only whoever set a limit, or
root, may raise it.`,
		Example:           "  stepmgr update 42 --mem 16G --time 4h",
		Args:              arguments("ID"),
		ValidArgsFunction: completeLiveID,
		RunE: onTarget(func(command *cobra.Command, manager *client.Client, target api.Target, _ []string) error {
			result, err := manager.Update(command.Context(), target, limits.limits, limits.bestEffort)
			tellWarnings(result)
			return err
		}),
	}
	limits.registerForUpdate(command.Flags())
	return command
}
