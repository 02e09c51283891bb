package explain

import (
	"cmp"
	"strings"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/oomd"
)

// A pastRun has its sizes in MiB, and its times in minutes. 0 is not known.
type pastRun struct {
	state                                 api.State
	index                                 string
	limit, peak, sampled, timeLimit, wall uint64
	cause                                 oomd.Cause
}

func (p pastRun) record() api.Record {
	const minute = 60e6
	in := func(n, unit uint64) *uint64 { return nonZero(new(n * unit)) }
	return api.Record{
		Step: api.MainStep, State: cmp.Or(p.state, api.Completed), Array: &api.Array{Indices: p.index, Index: new(0)}, OOM: &api.OOM{Cause: new(cmp.Or(p.cause, oomd.JobLimit))},
		Limits: api.Limits{MemoryBytes: in(p.limit, mebibyte), TimeUSec: in(p.timeLimit, minute)},
		Usage:  api.Usage{MemoryPeakBytes: in(p.peak, mebibyte), MemorySampledPeakBytes: in(p.sampled, mebibyte), WallUSec: in(p.wall, minute)},
	}
}

func TestSuggestions(t *testing.T) {
	killed, fits := pastRun{state: api.OutOfMemory, limit: 512, peak: 512, wall: 1}, pastRun{limit: 4096, peak: 640, sampled: 600, wall: 10}
	otherIndex := killed
	otherIndex.index = "1"
	for name, c := range map[string]struct {
		runs        []pastRun
		flags, note string
	}{
		"a margin above the peak":            {[]pastRun{fits}, "--mem 768M --time 15m", "20% above the highest peak"},
		"page cache has filled the limit":    {[]pastRun{{limit: 1024, peak: 1024, sampled: 100}}, "--mem 1G", "--mem 128M may do"},
		"its own memory is near the limit":   {[]pastRun{{limit: 1024, peak: 1024, sampled: 1000}}, "--mem 1.5G", "proved enough"},
		"there is no exact peak":             {[]pastRun{{sampled: 100}}, "--mem 128M", "can miss a spike"},
		"a kill is only a lower bound":       {[]pastRun{killed}, "--mem 1G?", "twice the 512M"},
		"a later run has told the need":      {[]pastRun{killed, fits}, "--mem 768M --time 15m", "20% above"},
		"an earlier run has not":             {[]pastRun{fits, killed}, "--mem 1G? --time 15m", "is a guess"},
		"nor has another job of the array":   {[]pastRun{otherIndex, fits}, "--mem 1G? --time 15m", "is a guess"},
		"the node ran out":                   {[]pastRun{{state: api.OutOfMemory, limit: 512, cause: oomd.Node}}, "", "did not cause"},
		"a timeout is only a lower bound":    {[]pastRun{fits, {state: api.Timeout, timeLimit: 60, wall: 60}}, "--mem 768M --time 2h?", "twice the 1h"},
		"a failure tells nothing":            {[]pastRun{{state: api.StateFailed, peak: 1, wall: 1}}, "", "nothing tells"},
		"but may show that more is possible": {[]pastRun{fits, {state: api.Cancelled, sampled: 2048}}, "--mem 768M --time 15m", "had already used 2G"},
	} {
		var records []api.Record
		for _, run := range c.runs {
			records = append(records, run.record())
		}
		sizing := Size(records)
		var flags []string
		for _, s := range []*Suggestion{sizing.SuggestedMemory, sizing.SuggestedTime} {
			if s != nil {
				flags = append(flags, s.Flag+map[bool]string{true: "?"}[s.Guess])
			}
		}
		if have, notes := strings.Join(flags, " "), strings.Join(sizing.Notes, "\n"); have != c.flags || !strings.Contains(notes, c.note) {
			t.Errorf("%s: want %q with %q, have %q with:\n%s", name, c.flags, c.note, have, notes)
		}
	}
}

func TestAJobIsCountedOnceWithAllItsSteps(t *testing.T) {
	main, step := pastRun{peak: 1}.record(), pastRun{peak: 50}.record()
	main.JobUsage, step.Step = &api.Usage{MemoryPeakBytes: new(uint64(100 * mebibyte))}, "0"
	if sizing := Size([]api.Record{step, main}); sizing.Runs != 1 || sizing.MemoryPeakBytes.Highest != 100*mebibyte {
		t.Errorf("have %d runs, and %+v", sizing.Runs, sizing.MemoryPeakBytes)
	}
}

func TestASuggestedFlagMeansItsValue(t *testing.T) {
	for bytes := uint64(1); bytes < 1<<44; bytes = bytes*7/5 + 1 {
		value := roundUpSize(bytes)
		if parsed, err := quantity.ParseSize(sizeFlag(value)); parsed != value || value < bytes || err != nil {
			t.Errorf("%d becomes %d, written %s", bytes, value, sizeFlag(value))
		}
	}
	for d := time.Second; d < 1000*time.Hour; d = d * 7 / 5 {
		value := roundUpTime(*quantity.USec(d))
		if parsed, err := quantity.ParseTimeLimit(timeFlag(value)); *quantity.USec(parsed) != value || parsed < d || err != nil {
			t.Errorf("%s is written %s", d, timeFlag(value))
		}
	}
}
