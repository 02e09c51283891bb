package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/cli/display"
	"github.com/stepmgr/stepmgr/internal/cli/reach"
	"github.com/stepmgr/stepmgr/internal/explain"
)

func historyCommand() *cobra.Command {
	var selectors selectionFlags
	var since, until *quantity.Period
	var last *uint64
	var asJSON, asCSV, noLegend, summary bool
	command := &cobra.Command{
		Use:   "history [flags] [ID...]",
		Short: "List finished steps",
		Long: `history lists the finished steps that are still kept, in order of ending. A TIME is
a duration before now (2h, 7d), today, yesterday, a local date or time (2026-01-05,
"2026-01-05 10:00"), an RFC 3339 time, or @ and the seconds since 1970. Both ends
are included, so --until with a date covers that whole day. An ID selects as
--job does.

With --summary, it sums up the jobs of a --name or an array: what they have used
against what they asked for, and which --mem and --time to ask for next.`,
		Example: `  stepmgr history --state out-of-memory --since 7d
  stepmgr history --user alice --csv > alice.csv
  stepmgr history --summary --name train`,
		ValidArgsFunction: completeValue(suggestLiveAndRecent),
		RunE: func(command *cobra.Command, args []string) error {
			if err := selectors.addIDs(args); err != nil {
				return err
			}
			if asJSON && asCSV {
				return usageError(command, "--json and --csv exclude each other")
			}
			if summary && asCSV {
				return usageError(command, "--summary and --csv exclude each other")
			} else if summary && len(selectors.ids)+len(selectors.names) == 0 {
				return errors.New("--summary is for jobs that do the same work; give the id of an array, or --name")
			}
			if asCSV && noLegend {
				warn("--no-legend is only for the table, so the CSV keeps its header row; \"tail -n +2\" drops it")
			}
			selected, err := selectors.resolve(command.Context())
			if err = cmp.Or(err, selectors.checkStates(reach.PastSteps), setRange(&selected.filter, since, until)); err != nil {
				return err
			}
			if last != nil && *last == 0 {
				warn("--last 0 sets no limit, so every step is listed")
			}
			selected.filter.Last = int(*cmp.Or(last, new(uint64)))
			records, err := listPast(command.Context(), selected)
			if err == nil {
				selected.warnOfUnknown(command.Context(), records)
			}
			if len(records) == 0 && selected.filter.Since.After(time.Now()) {
				warn("--since is in the future: " + formatMoment(selected.filter.Since))
			}
			warnOfLastDay(since, until, records)
			switch {
			case summary && asJSON:
				return cmp.Or(writeJSON(os.Stdout, explain.Size(records), true), err)
			case summary:
				return cmp.Or(display.For(os.Stdout).Sizing(explain.Size(records)), err)
			case asJSON:
				return cmp.Or(writeJSON(os.Stdout, records, true), err)
			case asCSV:
				return cmp.Or(display.CSV(os.Stdout, records), err)
			}
			return cmp.Or(display.For(os.Stdout).History(records, !noLegend), err)
		},
	}
	flags := command.Flags()
	selectors.register(flags)
	optionalFlag(flags, &since, "since", parsePeriod, "only steps that ended at or after `TIME`")
	optionalFlag(flags, &until, "until", parsePeriod, "only steps that ended at or before `TIME`")
	watchFlags(flags, periodWarning, "since", "until")
	optionalFlag(flags, &last, "last", quantity.ParseCount, "only the last `N` steps")
	flags.BoolVar(&summary, "summary", false, "sum up used against requested, and suggest the next --mem and --time")
	flags.BoolVar(&asJSON, "json", false, "print a JSON array of records, or the summary as an object")
	flags.BoolVar(&asCSV, "csv", false, "print CSV with a header row")
	flags.BoolVar(&noLegend, "no-legend", false, "print neither header nor footer of the table")
	return command
}

func parsePeriod(text string) (quantity.Period, error) { return quantity.ParsePeriod(text, time.Now()) }

func formatMoment(t time.Time) string { return t.Local().Format(time.DateTime + " MST") }

// periodWarning returns the warning for a time that is probably not what the user means.
// That includes a TZ that Go cannot read, such as the rule "CET-1CEST". Go then uses UTC,
// while date(1) may follow the rule.
func periodWarning(text string) string {
	_, notDuration := quantity.ParseDuration(text)
	zone := strings.TrimPrefix(os.Getenv("TZ"), ":")
	if notDuration != nil && time.Local.String() == "UTC" && !slices.Contains([]string{"", "UTC", "UTC0", "Etc/UTC"}, zone) {
		return fmt.Sprintf("TZ=%s names no time zone of this node, so local times are in UTC; set it to a name such as Europe/Berlin", zone)
	}
	return quantity.AgeWarning(text)
}

// setRange makes a filter cover the time from the start of since to the end of until.
func setRange(filter *api.Filter, since, until *quantity.Period) error {
	if since != nil {
		filter.Since = since.First
	}
	if until == nil {
		return nil
	}
	if filter.Until = until.Last; filter.Since.After(filter.Until) {
		return fmt.Errorf("--since (%s) is later than --until (%s), so nothing can match; swap them", formatMoment(filter.Since), formatMoment(filter.Until))
	}
	return nil
}

// warnOfLastDay warns that --until includes its whole day. It does so for a range from one
// day to the next, or to the same day of a later week or month. Such a range is probably one
// of a series, which would count the steps of that day twice.
func warnOfLastDay(since, until *quantity.Period, records []api.Record) {
	if since == nil || until == nil || until.First.Equal(until.Last) {
		return
	}
	const day = 24 * time.Hour
	days := until.First.Sub(since.First).Round(day) / day
	wholeDay := until.Last.Sub(until.First).Round(day) == day
	inSeries := days == 1 || (days > 0 && (days%7 == 0 || until.First.Day() == since.First.Day()))
	if wholeDay && inSeries && slices.ContainsFunc(records, func(r api.Record) bool { return endOf(r).After(until.First) }) {
		warn(fmt.Sprintf(`--until includes all of %[1]s, and steps of that day are listed; to stop at its start, write "%[1]s 00:00"`, until.First.Format(time.DateOnly)))
	}
}

// errEnough ends the reading of a history early.
var errEnough = errors.New("there are enough records")

// listPast returns finished steps in order of ending. With an error it still
// returns those that could be read.
func listPast(ctx context.Context, selected selection) (records []api.Record, err error) {
	filter, last := selected.filter, selected.filter.Last
	if !selected.isAllInFilter() {
		filter.Last = 0 // The manager would also count the steps that are dropped here.
	}
	var lists [][]api.Record
	for _, manager := range reach.Managers(reach.PastSteps) {
		var found []api.Record
		problem := manager.History(ctx, filter, func(record api.Record) error {
			if last > 0 && len(found) == last {
				return errEnough
			} else if selected.keeps(record) {
				found = append(found, record)
			}
			return nil
		})
		if !errors.Is(problem, errEnough) {
			err = errors.Join(err, problem)
		}
		slices.Reverse(found)
		lists = append(lists, found)
	}
	records = interleave(lists, endOf)
	if last > 0 && len(records) > last {
		records = records[len(records)-last:]
	}
	return records, err
}
