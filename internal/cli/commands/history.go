package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/cli/display"
)

func historyCommand() *cobra.Command {
	var selection filterFlags
	var since, until *time.Time
	var last *uint64
	var asJSON, asCSV, noLegend bool
	command := &cobra.Command{
		Use:   "history [flags]",
		Short: "List finished steps",
		Long: `history lists the finished steps that are still kept, in order of ending. A TIME is
a duration before now (2h, 7d), a local date or time (2026-01-05, "2026-01-05 10:00"),
or an RFC 3339 time.`,
		Example: `  stepmgr history --state out-of-memory --since 7d
  stepmgr history --user alice --csv > alice.csv`,
		Args: arguments(),
		RunE: func(command *cobra.Command, _ []string) error {
			if asJSON && asCSV {
				return usageError(command, "--json and --csv exclude each other")
			}
			filter, err := selection.filter(command.Context())
			if err != nil {
				return err
			}
			filter.Since, filter.Until = *cmp.Or(since, &time.Time{}), *cmp.Or(until, &time.Time{})
			filter.Last = int(*cmp.Or(last, new(uint64)))
			records, err := listPast(command.Context(), filter)
			switch {
			case asJSON:
				return cmp.Or(writeJSON(os.Stdout, records, true), err)
			case asCSV:
				return cmp.Or(display.CSV(os.Stdout, records), err)
			}
			return cmp.Or(display.For(os.Stdout).History(records, !noLegend), err)
		},
	}
	flags := command.Flags()
	selection.register(flags)
	optionalFlag(flags, &since, "since", parseMoment, "only steps that ended at or after `TIME`")
	optionalFlag(flags, &until, "until", parseMoment, "only steps that ended at or before `TIME`")
	optionalFlag(flags, &last, "last", quantity.ParseCount, "only the last `N` steps")
	flags.BoolVar(&asJSON, "json", false, "print a JSON array of records")
	flags.BoolVar(&asCSV, "csv", false, "print CSV with a header row")
	flags.BoolVar(&noLegend, "no-legend", false, "print neither header nor footer of the table")
	return command
}

func parseMoment(text string) (time.Time, error) {
	if ago, err := quantity.ParseDuration(text); err == nil {
		return time.Now().Add(-ago), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly, time.DateTime, "2006-01-02 15:04", "2006-01-02T15:04:05", "2006-01-02T15:04"} {
		if moment, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			return moment, nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not a time; write a duration before now (2h, 7d) or a date (2026-01-05, \"2026-01-05 10:00\")", text)
}

// listPast returns finished steps in order of ending. With an error it still
// returns those that could be read.
func listPast(ctx context.Context, filter api.Filter) (records []api.Record, err error) {
	var lists [][]api.Record
	for _, manager := range managers(pastSteps) {
		var found []api.Record
		err = errors.Join(err, manager.History(ctx, filter, func(record api.Record) error {
			found = append(found, record)
			return nil
		}))
		slices.Reverse(found)
		lists = append(lists, found)
	}
	records = interleave(lists, endOf)
	if filter.Last > 0 && len(records) > filter.Last {
		records = records[len(records)-filter.Last:]
	}
	return records, err
}
