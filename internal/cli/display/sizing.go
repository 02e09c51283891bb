package display

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/explain"
)

// Sizing prints what runs have used against what they asked for, and what to ask for next.
func (s *Screen) Sizing(z explain.Sizing) error {
	if z.Runs == 0 {
		return s.print("No finished job matches.\n")
	}
	text := fmt.Sprintf("%s: %s.", quantity.FormatCount(z.Runs, "run"), explain.Counts(z.States))
	if z.NeverRan > 0 {
		text += fmt.Sprintf(" Of those, %d never started.", z.NeverRan)
	}
	text += "\n"
	var rows [][]cell
	row := func(label string, spread *explain.Spread, format func(*uint64) string, of string) {
		if spread != nil {
			rows = append(rows, []cell{{text: label}, {text: format(&spread.Median)}, {text: format(&spread.Highest)}, {text: strconv.Itoa(spread.Runs) + " " + of}})
		}
	}
	row("Memory requested", z.MemoryLimitBytes, size, "with a limit")
	row("Peak with page cache", z.MemoryPeakBytes, size, "completed")
	row("Sampled peak without it", z.MemorySampledPeakBytes, size, "completed")
	row("Time requested", z.TimeLimitUSec, duration, "with a limit")
	row("Time used", z.WallUSec, duration, "completed")
	if len(rows) > 0 {
		text += "\n" + s.table([]column{{}, {"MEDIAN", true}, {"HIGHEST", true}, {title: "RUNS"}}, rows, true, "")
	}
	var flags []string
	for _, suggestion := range []*explain.Suggestion{z.SuggestedMemory, z.SuggestedTime} {
		if suggestion != nil {
			flags = append(flags, suggestion.Flag)
		}
	}
	if text += "\n"; len(flags) > 0 {
		text += "Suggested: " + s.paint(bold, strings.Join(flags, " ")) + "\n"
	}
	return s.print(text + strings.Join(z.Notes, "\n") + "\n")
}
