package commands

import (
	"cmp"
	"context"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/cli/display"
)

// "Recently" finished means this many steps of the last day.
const (
	recentSteps = 1000
	recentAge   = 24 * time.Hour
)

func listCommand() *cobra.Command {
	var all, expand, asJSON, noLegend bool
	var selectors selectionFlags
	command := &cobra.Command{
		Use:   "list [flags] [ID...]",
		Short: "List the live steps and the pending jobs",
		Long: `list shows the live steps of your own manager and of the system's, and then the
pending jobs with what they wait for. Another user's command is not shown. --all,
or a --state that is final, adds the last 1000 steps that ended within a day;
"stepmgr history" goes further back.

An array takes one line, which counts its jobs in each state. With --expand, or
if you name the array, each job that has started gets its own. An ID selects as
--job does.`,
		ValidArgsFunction: completeValue(suggestLiveAndRecent),
		RunE: func(command *cobra.Command, args []string) error {
			if err := selectors.addIDs(args); err != nil {
				return err
			}
			ctx := command.Context()
			selected, err := selectors.resolve(ctx)
			if err != nil {
				return err
			}
			selected.summariesOnly = !asJSON
			records, pending, err := selected.startedAndPending(ctx)
			if err != nil {
				return err
			}
			if all || slices.ContainsFunc(selectors.states, api.State.Final) {
				selected.filter.Since, selected.filter.Last = time.Now().Add(-recentAge), recentSteps
				var past []api.Record
				past, err = listPast(ctx, selected)
				records = inOrderOfStart(records, past, time.Now())
			}
			if records = append(records, pending...); err == nil {
				selected.warnOfUnknown(ctx, records)
			}
			if asJSON {
				return cmp.Or(writeJSON(os.Stdout, records, true), err)
			}
			listing := display.Listing{Records: records, Legend: !noLegend, Expand: expand || len(selected.ids) > 0}
			if listing.Legend {
				listing.Queues, _ = askQueues(ctx) // A manager of an older release has no queue.
			}
			return cmp.Or(display.For(os.Stdout).List(listing), err)
		},
	}
	command.Flags().BoolVarP(&all, "all", "a", false, "also list recently finished steps")
	command.Flags().BoolVarP(&expand, "expand", "r", false, "do not fold each array into one line")
	selectors.register(command.Flags())
	command.Flags().BoolVar(&asJSON, "json", false, "print a JSON array of records")
	command.Flags().BoolVar(&noLegend, "no-legend", false, "print neither header nor footer")
	return command
}

// list asks one manager for the live steps and pending jobs that pass the filter.
func (s selection) list(ctx context.Context, manager *client.Client) ([]api.Record, error) {
	if !s.summariesOnly {
		return manager.List(ctx, s.filter)
	}
	summaries, err := manager.Summaries(ctx, s.filter)
	records := make([]api.Record, len(summaries))
	for i, summary := range summaries {
		records[i] = summary.Record()
	}
	return records, err
}
