package commands

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/cli/display"
)

func statusCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:               "status [flags] ID",
		Short:             "Show one job, array or step",
		Long:              "status shows the record of a step, or of a job with all its steps, whether it is\npending, live or finished. For an array it counts the jobs in each state.",
		Args:              arguments("ID"),
		ValidArgsFunction: completeArguments(suggestLiveAndRecent),
		RunE: onTarget(func(command *cobra.Command, manager *client.Client, target api.Target, _ []string) error {
			record, err := manager.Status(command.Context(), target)
			if err != nil {
				return err
			} else if asJSON {
				return writeJSON(os.Stdout, record, true)
			}
			return display.For(os.Stdout).Status(record)
		}),
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print the record as JSON")
	return command
}
