package commands

import (
	"cmp"
	"context"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/cli/display"
)

// "Recently" finished means this many steps of the last day.
const (
	recentSteps = 1000
	recentAge   = 24 * time.Hour
)

func listCommand() *cobra.Command {
	var all, asJSON, noLegend bool
	var selectors selectionFlags
	command := &cobra.Command{
		Use:   "list [flags]",
		Short: "List the live steps",
		Long: `list shows the live steps of your own manager and of the system's. Another user's
command is not shown. --all, or a --state that is final, adds the last 1000 steps
that ended within a day; "stepmgr history" goes further back.`,
		Args: arguments(),
		RunE: func(command *cobra.Command, _ []string) error {
			ctx := command.Context()
			selected, err := selectors.resolve(ctx)
			if err != nil {
				return err
			}
			records, err := selected.live(ctx)
			if err != nil {
				return err
			}
			if all || slices.ContainsFunc(selectors.states, api.State.Final) {
				selected.filter.Since, selected.filter.Last = time.Now().Add(-recentAge), recentSteps
				var past []api.Record
				past, err = listPast(ctx, selected)
				records = inOrderOfStart(records, past, time.Now())
			}
			if err == nil {
				selected.warnOfUnknown(ctx, records)
			}
			if asJSON {
				return cmp.Or(writeJSON(os.Stdout, records, true), err)
			}
			return cmp.Or(display.For(os.Stdout).List(records, !noLegend), err)
		},
	}
	command.Flags().BoolVarP(&all, "all", "a", false, "also list recently finished steps")
	selectors.register(command.Flags())
	command.Flags().BoolVar(&asJSON, "json", false, "print a JSON array of records")
	command.Flags().BoolVar(&noLegend, "no-legend", false, "print neither header nor footer")
	return command
}

// listLive returns the live steps of all managers, in order of start.
func listLive(ctx context.Context, filter api.Filter) ([]api.Record, error) {
	var lists [][]api.Record
	for _, manager := range managers(liveSteps) {
		found, err := manager.List(ctx, filter)
		if err != nil {
			return nil, err
		}
		lists = append(lists, found)
	}
	return interleave(lists, startOf), nil
}
