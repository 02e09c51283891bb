package commands

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/migrate/plan"
)

func migrateCommand() *cobra.Command {
	command := &cobra.Command{Use: "migrate", Short: "Move this node to cgroup v2, or import its Slurm settings"}
	command.AddCommand(planCommand(), importCommand())
	return asGroup(command)
}

func planCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:   "plan [flags]",
		Short: "Say what to change on this node to reach cgroup v2",
		Long: `plan lists, in order, what to change so that this node boots with cgroup v2
alone, with the commands for its boot loader. It changes nothing and needs no
manager. Run it as root, since others may not be able to read /boot.`,
		Args: arguments(),
		RunE: func(command *cobra.Command, _ []string) error {
			made, err := plan.Make(command.Context())
			if err != nil {
				return err
			} else if asJSON {
				return writeJSON(os.Stdout, made, true)
			}
			_, err = io.WriteString(os.Stdout, planText(made))
			return err
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print the plan as JSON")
	return command
}

func planText(p plan.Plan) string {
	var text strings.Builder
	fmt.Fprintln(&text, safetext.Line(p.Summary))
	for i, step := range p.Steps {
		if step.Manual {
			step.Title += " (by hand)"
		}
		fmt.Fprintf(&text, "\n%2d. %s\n", i+1, step.Title)
		for _, detail := range step.Details {
			fmt.Fprintln(&text, "   ", safetext.Line(detail))
		}
		for _, command := range step.Commands {
			fmt.Fprintln(&text, "      $", safetext.Line(command))
		}
	}
	return text.String()
}
