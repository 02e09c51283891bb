package cli

import (
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
)

func jobCommand() *cobra.Command {
	var limits limitFlags
	var spec api.JobSpec
	creation := &cobra.Command{
		Use:   "create [flags]",
		Short: "Create a job without a command, and print its id",
		Long: `create makes a job with the given limits and prints its id. Add steps to it with
"stepmgr run --job". It lives until it is cancelled or out of time.`,
		Example: `  job=$(stepmgr job create --mem 8G --time 2:00:00 --owner alice)`,
		Args:    arguments(),
		RunE: func(command *cobra.Command, _ []string) error {
			spec.Limits, spec.BestEffort = limits.limits, limits.bestEffort
			_, result, err := create(func(manager *client.Client) (api.Result, error) {
				return manager.CreateJob(command.Context(), spec)
			})
			if err != nil {
				return err
			}
			tellWarnings(result)
			fmt.Println(result.Record.Job)
			return nil
		},
	}
	limits.register(creation.Flags())
	nameFlag(creation.Flags(), &spec.ID, "id", api.CheckNewJobID, "name the job `JOB` (default: a number)")
	nameFlag(creation.Flags(), &spec.Owner, "owner", checkNotEmpty, "make the job for `USER`; only root may")
	job := &cobra.Command{Use: "job", Short: "Create a job to add steps to"}
	job.AddCommand(creation)
	return asGroup(job)
}

func adoptCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "adopt ID PID",
		Short: "Move a running process into a job or step",
		Long: `adopt moves a running process into a step, or into a job's extern step. The
process keeps its parent and ends with the step. Its future children follow it;
those that it already has stay where they are.`,
		Args:              arguments("ID", "PID"),
		ValidArgsFunction: completeLiveID,
		RunE: onTarget(func(command *cobra.Command, manager *client.Client, target api.Target, args []string) error {
			pid, err := strconv.ParseInt(args[0], 10, 32)
			if err != nil || pid < 1 {
				return fmt.Errorf("%q is not a process id; give a positive number", args[0])
			}
			_, err = manager.Adopt(command.Context(), target, int(pid))
			return err
		}),
	}
}
