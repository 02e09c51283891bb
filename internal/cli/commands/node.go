package commands

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/internal/cli/display"
	"github.com/stepmgr/stepmgr/internal/cli/reach"
)

func nodeCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:   "node [flags]",
		Short: "Show what the node has, what is free and who holds the rest",
		Long: `node shows the CPUs, the memory and the pool that --cpus, --mem and --gres take
from. It asks the system's manager, or your own where there is none.`,
		Args: arguments(),
		RunE: func(command *cobra.Command, _ []string) error {
			manager := reach.NodeManager()
			node, err := manager.Node(command.Context())
			if err != nil {
				return err
			} else if asJSON {
				return writeJSON(os.Stdout, node, true)
			}
			return display.For(os.Stdout).Node(node)
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print it as JSON")
	return command
}
