package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/quantity"
)

// onTarget runs a command whose first argument is an id. act gets the rest.
func onTarget(act func(*cobra.Command, *client.Client, api.Target, []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		manager, err := managerOf(command.Context(), args[0])
		if err != nil {
			return err
		}
		return act(command, manager, api.Target{ID: args[0]}, args[1:])
	}
}

// completeLiveID offers the ids of live jobs and steps to a shell.
func completeLiveID(command *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	var ids []cobra.Completion
	if len(args) == 0 || command.Name() == "cancel" {
		records, _ := listLive(command.Context(), api.Filter{})
		for _, record := range records {
			ids = append(ids, strings.TrimSuffix(record.ID, "."+api.MainStep))
		}
	}
	return ids, cobra.ShellCompDirectiveNoFileComp
}

func waitCommand() *cobra.Command {
	var timeout *time.Duration
	command := &cobra.Command{
		Use:   "wait [flags] ID",
		Short: "Wait for a job or step, and exit as run would have",
		Long: `wait returns once the job or step has ended or is stuck, with the exit status
that "stepmgr run" would have had. If --timeout passes first, it exits with 125
and the step goes on.`,
		Args:              arguments("ID"),
		ValidArgsFunction: completeLiveID,
		RunE: onTarget(func(command *cobra.Command, manager *client.Client, target api.Target, _ []string) error {
			ctx := command.Context()
			record, err := manager.Status(ctx, api.Target{ID: stepID(target.ID)})
			if timeout != nil {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, *timeout)
				defer cancel()
			}
			if err != nil {
				return err
			}
			target.Key = record.Key
			tellOOM := oomTeller()
			for waiting := !record.State.Final(); waiting; waiting = api.CodeOf(err) == api.Unavailable && pause(ctx) {
				record, err = manager.Wait(ctx, target, tellOOM)
			}
			if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return fmt.Errorf("%s has not ended within %s; wait again, or cancel it", target.ID, quantity.FormatDuration(*timeout))
			} else if err != nil {
				return err
			}
			tellEnd(record, tellOOM)
			return exitStatus(record.ExitStatus())
		}),
	}
	optionalFlag(command.Flags(), &timeout, "timeout", quantity.ParseDuration, "give up after `DURATION`")
	return command
}

// stepID turns a job's id into that of its main step.
func stepID(id string) string {
	if strings.Contains(id, ".") {
		return id
	}
	return id + "." + api.MainStep
}

// pause spaces out attempts to reach a manager. It is false if ctx ended.
func pause(ctx context.Context) bool {
	select {
	case <-time.After(time.Second):
		return true
	case <-ctx.Done():
		return false
	}
}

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
