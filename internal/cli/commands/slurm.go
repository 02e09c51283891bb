package commands

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/internal/slurm/inspect"
	"github.com/stepmgr/stepmgr/migrate"
)

// withSlurm lets the why command answer for Slurm's steps too.
func withSlurm(why *cobra.Command) *cobra.Command {
	var id string
	nameFlag(why.Flags(), &id, "slurm", func(text string) error {
		_, err := inspect.ParseID(text)
		return err
	}, "in place of ID, diagnose Slurm's `JOB[.STEP]` on this node; it only reads")
	ownArgs, ownRun := why.Args, why.RunE
	why.Args = func(command *cobra.Command, args []string) error {
		if id != "" {
			return arguments()(command, args)
		}
		return ownArgs(command, args)
	}
	why.RunE = func(command *cobra.Command, args []string) error {
		if id == "" {
			return ownRun(command, args)
		}
		asJSON, err := command.Flags().GetBool("json")
		if err != nil {
			return err
		}
		return whySlurm(command.Context(), id, asJSON)
	}
	return why
}

func whySlurm(ctx context.Context, text string, asJSON bool) error {
	id, err := inspect.ParseID(text)
	if err != nil {
		return err
	}
	layout, err := migrate.Detect()
	if err != nil {
		return err
	}
	steps, err := inspect.Inspect(ctx, layout, id)
	switch {
	case err != nil:
		return err
	case len(steps) == 0:
		return fmt.Errorf("this node has no cgroup and no slurmstepd of Slurm's %s; if it has ended, see \"sacct -j %[1]s\"", id)
	case asJSON:
		return writeJSON(os.Stdout, struct {
			Steps []inspect.Step `json:"steps"`
		}{steps}, true)
	}
	var lines []string
	for _, step := range steps {
		lines = append(lines, step.Describe()...)
	}
	_, err = fmt.Println(strings.Join(lines, "\n"))
	return err
}
