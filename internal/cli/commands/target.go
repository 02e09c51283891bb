package commands

import (
	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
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
