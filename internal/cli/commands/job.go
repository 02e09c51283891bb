package commands

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/cli/reach"
)

func jobCommand() *cobra.Command {
	var limits limitFlags
	var spec api.JobSpec
	creation := &cobra.Command{
		Use:   "create [flags]",
		Short: "Create a job without a command, and print its id",
		Long: `create makes a job with the given limits and prints its id. Add steps to it with
"stepmgr run --job". It lives until "stepmgr job finish" ends it, or it is
cancelled or out of time.`,
		Example: `  job=$(stepmgr job create --mem 8G --time 2:00:00 --owner alice)`,
		Args:    arguments(),
		RunE: func(command *cobra.Command, _ []string) error {
			spec.Limits, spec.BestEffort = limits.limits, limits.bestEffort
			_, result, err := reach.Create(func(manager *client.Client) (api.Result, error) {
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
	limits.registerContainment(creation.Flags())
	nameFlag(creation.Flags(), &spec.ID, "id", api.CheckNewJobID, "name the job `JOB` (default: a number)")
	labelFlag(creation.Flags(), &spec.Label)
	nameFlag(creation.Flags(), &spec.Owner, "owner", checkNotEmpty, "make the job for `USER`; only root may")
	job := &cobra.Command{Use: "job", Short: "Create a job to add steps to, or finish it"}
	job.AddCommand(creation, finishCommand())
	return asGroup(job)
}
