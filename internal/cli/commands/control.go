package commands

import (
	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
)

func suspendCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "suspend ID",
		Short: "Freeze a job or step, and stop its clock",
		Long: `suspend freezes every process of a job or step, and returns once the kernel has
confirmed it. If a process cannot be frozen in time, nothing stays frozen.`,
		Args:              arguments("ID"),
		ValidArgsFunction: completeArguments(suggestLive(mayControl, isRunning)),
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
		ValidArgsFunction: completeArguments(suggestLive(mayControl, isSuspended)),
		RunE: onTarget(func(command *cobra.Command, manager *client.Client, target api.Target, _ []string) error {
			return manager.Resume(command.Context(), target)
		}),
	}
}

func updateCommand() *cobra.Command {
	var limits limitFlags
	var schedule scheduleFlags
	command := &cobra.Command{
		Use:   "update ID [flags]",
		Short: "Change the limits of a live or pending job, or of a step",
		Long: `update changes the given limits and leaves the others. It applies all of them or
none. 0 lifts a limit, and --time is the new total. Only whoever set a limit, or
root, may raise it.

--gres, --begin and --priority can be changed only while a job is pending. The id
of an array means all its pending jobs.`,
		Example:           "  stepmgr update 42 --mem 16G --time 4h\n  stepmgr update 43 --priority -10 --begin 22:00",
		Args:              arguments("ID"),
		ValidArgsFunction: completeArguments(suggestLive(mayControl)),
		RunE: onTarget(func(command *cobra.Command, manager *client.Client, target api.Target, _ []string) error {
			var result api.Result
			var err error
			if schedule == (scheduleFlags{}) {
				result, err = manager.Update(command.Context(), target, limits.limits, limits.bestEffort)
			} else {
				result, err = manager.Amend(command.Context(), target, api.Amendment{Priority: schedule.priority, Begin: schedule.begin, Limits: limits.limits})
			}
			tellWarnings(result)
			return err
		}),
	}
	limits.register(command.Flags())
	schedule.register(command.Flags())
	hideDefaults(command.Flags())
	return command
}
