package explain

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/oomd"
)

// A suggested limit is the most that any completed run has used, plus a margin.
const (
	memoryMarginPercent = 20
	timeMarginPercent   = 50
	// growthAfterOverrun multiplies a limit that a run has exceeded. Such a run does not
	// show how much more it would have needed.
	growthAfterOverrun = 2
)

// A Sizing compares what finished runs have used with what they asked for. Each attempt of
// a job counts as a run.
type Sizing struct {
	// Runs and States include the jobs that never ran, and NeverRan counts those. The
	// other fields ignore them.
	Runs     int               `json:"runs"`
	States   map[api.State]int `json:"states"`
	NeverRan int               `json:"never_ran"`

	// The limits are taken from every run that started.
	MemoryLimitBytes *Spread `json:"memory_limit_bytes"`
	TimeLimitUSec    *Spread `json:"time_limit_usec"`
	// The usage is taken from the completed runs only, because the others ended early.
	MemoryPeakBytes        *Spread `json:"memory_peak_bytes"`
	MemorySampledPeakBytes *Spread `json:"memory_sampled_peak_nocache_bytes"`
	WallUSec               *Spread `json:"wall_usec"`

	// A suggestion is nil if no run shows how much is needed.
	SuggestedMemory *Suggestion `json:"suggested_memory_bytes"`
	SuggestedTime   *Suggestion `json:"suggested_time_usec"`
	// Notes explain how the suggestions were derived, and where they are uncertain.
	Notes []string `json:"notes"`
}

// A Spread summarises one measurement over the runs that have it.
type Spread struct {
	Runs    int    `json:"runs"`
	Median  uint64 `json:"median"`
	Highest uint64 `json:"highest"`
}

// A Suggestion is a limit for the next run.
type Suggestion struct {
	Value uint64 `json:"value"`
	// Flag is the suggestion as a command-line flag, such as "--mem 2G".
	Flag          string `json:"flag"`
	MarginPercent uint64 `json:"margin_percent"`
	// Guess is true if a run was ended at its limit, so that the real need is unknown.
	Guess bool `json:"guess"`
}

// Size summarises finished steps, which must be in the order in which they ended. A main
// step stands for its whole job.
func Size(records []api.Record) Sizing {
	s := Sizing{States: map[api.State]int{}, Notes: []string{}}
	var ran []api.Record
	for _, r := range wholeRuns(records) {
		s.Runs += JobCount(r)
		s.States[r.State] += JobCount(r)
		if r.NeverRan() {
			s.NeverRan += JobCount(r)
		} else {
			r.Usage = r.UsageOfJob()
			ran = append(ran, r)
		}
	}
	completed := slices.DeleteFunc(slices.Clone(ran), func(r api.Record) bool { return r.State != api.Completed })
	s.MemoryLimitBytes, s.TimeLimitUSec = spread(ran, memoryLimit), spread(ran, timeLimit)
	s.MemoryPeakBytes, s.MemorySampledPeakBytes = spread(completed, kernelPeak), spread(completed, sampledPeak)
	s.WallUSec = spread(completed, wallTime)
	s.suggestMemory(ran, completed)
	s.suggestTime(ran)
	if s.SuggestedMemory == nil && s.SuggestedTime == nil && s.Runs > 0 {
		s.note("No run has completed or reached its limit, so nothing tells what one needs.")
	}
	return s
}

func memoryLimit(r api.Record) *uint64 { return r.Limits.MemoryBytes }
func timeLimit(r api.Record) *uint64   { return r.Limits.TimeUSec }
func kernelPeak(r api.Record) *uint64  { return r.Usage.MemoryPeakBytes }
func sampledPeak(r api.Record) *uint64 { return r.Usage.MemorySampledPeakBytes }
func wallTime(r api.Record) *uint64    { return r.Usage.WallUSec }

// wholeRuns leaves out the steps that their job's record already counts.
func wholeRuns(records []api.Record) []api.Record {
	hasMain := map[string]bool{}
	for _, r := range records {
		hasMain[r.Job] = hasMain[r.Job] || r.Step == api.MainStep
	}
	return slices.DeleteFunc(slices.Clone(records), func(r api.Record) bool { return r.Step != api.MainStep && hasMain[r.Job] })
}

func spread(runs []api.Record, figure func(api.Record) *uint64) *Spread {
	var values []uint64
	for _, r := range runs {
		if value := figure(r); value != nil {
			values = append(values, *value)
		}
	}
	n := len(values)
	if n == 0 {
		return nil
	}
	slices.Sort(values)
	return &Spread{Runs: n, Median: (values[(n-1)/2] + values[n/2]) / 2, Highest: values[n-1]}
}

func (s *Sizing) note(format string, args ...any) {
	s.Notes = append(s.Notes, fmt.Sprintf(format, args...))
}

func withMargin(value *uint64, percent uint64) uint64 {
	if value == nil {
		return 0
	}
	return *value + *value/100*percent
}

// ranOutOfOwnMemory reports whether a run died of an OOM kill that a higher --mem could
// have prevented.
func ranOutOfOwnMemory(r api.Record) bool {
	return r.State == api.OutOfMemory && r.Limits.MemoryBytes != nil && r.OOM != nil && r.OOM.Cause != nil &&
		slices.Contains([]oomd.Cause{oomd.StepLimit, oomd.JobLimit, oomd.Pressure}, *r.OOM.Cause)
}

func ranOutOfTime(r api.Record) bool { return r.State == api.Timeout && r.Limits.TimeUSec != nil }

// overruns counts the runs that were ended at their limit, and returns the highest such
// limit. It ignores a run if a later run has completed the same work. All runs are taken
// to do the same work, unless they have different indices in an array.
func overruns(ran []api.Record, overran func(api.Record) bool, limit func(api.Record) *uint64) (highest uint64, runs int) {
	done := map[string]bool{}
	for _, r := range slices.Backward(ran) {
		work := cmp.Or(r.Array, &api.Array{}).Indices
		if done[work] = done[work] || r.State == api.Completed; overran(r) && !done[work] {
			highest, runs = max(highest, *limit(r)), runs+1
		}
	}
	return highest, runs
}

// memoryFor returns a memory limit that is certain to be enough for a run that has
// completed. The kernel's peak includes page cache, which grows to fill any limit. So that
// peak alone is no reason to suggest more than the limit that the run had, unless the run
// was thrashing.
func memoryFor(r api.Record) uint64 {
	enough := withMargin(kernelPeak(r), memoryMarginPercent)
	if limit := memoryLimit(r); limit != nil && r.Pressure == nil {
		enough = min(enough, *limit)
	}
	return max(enough, withMargin(sampledPeak(r), memoryMarginPercent))
}

func (s *Sizing) suggestMemory(ran, completed []api.Record) {
	var measured uint64
	for _, r := range completed {
		measured = max(measured, memoryFor(r))
	}
	tooLow, killed := overruns(ran, ranOutOfOwnMemory, memoryLimit)
	if slices.ContainsFunc(ran, func(r api.Record) bool { return r.State == api.OutOfMemory && !ranOutOfOwnMemory(r) }) {
		s.note("OOM kills that --mem did not cause are left out; \"stepmgr why\" explains each.")
	}
	if measured == 0 && killed == 0 {
		return
	}
	value := roundUpSize(max(measured, growthAfterOverrun*tooLow))
	s.SuggestedMemory = &Suggestion{value, "--mem " + sizeFlag(value), memoryMarginPercent, killed > 0}
	peak, sampled := s.MemoryPeakBytes, s.MemorySampledPeakBytes
	switch {
	case killed > 0:
		s.note("--mem is a guess, and at least twice the %s that did not do: %s ran out of memory, which only shows that it needs more.", size(&tooLow), quantity.FormatCount(killed, "run"))
	case peak == nil:
		s.note("--mem is %d%% above the highest sampled peak. Sampling can miss a spike, and this kernel keeps no exact peak.", memoryMarginPercent)
	case measured < withMargin(&peak.Highest, memoryMarginPercent):
		s.note("--mem is what has proved enough, and at least %d%% above the highest sampled peak. The kernel's peak came near the limit, but page cache may have done that.", memoryMarginPercent)
	default:
		s.note("--mem is %d%% above the highest peak of a completed run, rounded up.", memoryMarginPercent)
	}
	if peak != nil && sampled != nil && killed == 0 {
		if least := roundUpSize(withMargin(&sampled.Highest, memoryMarginPercent)); 2*least <= value {
			s.note("If that peak is page cache, and not a spike that the sampling has missed, --mem %s may do.", sizeFlag(least))
		}
	}
	if most := spread(ran, sampledPeak); most != nil && most.Highest > value {
		s.note("A run that did not complete had already used %s.", size(&most.Highest))
	}
}

func (s *Sizing) suggestTime(ran []api.Record) {
	tooLow, timedOut := overruns(ran, ranOutOfTime, timeLimit)
	if s.WallUSec == nil && timedOut == 0 {
		return
	}
	longest := cmp.Or(s.WallUSec, &Spread{}).Highest
	value := roundUpTime(max(withMargin(&longest, timeMarginPercent), growthAfterOverrun*tooLow))
	s.SuggestedTime = &Suggestion{value, "--time " + timeFlag(value), timeMarginPercent, timedOut > 0}
	if timedOut > 0 {
		s.note("--time is a guess, and at least twice the %s that did not do: %s ran out of time, which only shows that it needs more.", duration(&tooLow), quantity.FormatCount(timedOut, "run"))
	} else {
		s.note("--time is %d%% above the longest completed run, rounded up.", timeMarginPercent)
	}
	if most := spread(ran, wallTime); most != nil && most.Highest > value {
		s.note("A run that did not complete had already taken %s.", duration(&most.Highest))
	}
}

func roundUp(value, unit uint64) uint64 { return max(1, (value+unit-1)/unit) * unit }

const mebibyte, gibibyte = 1 << 20, 1 << 30

// roundUpSize rounds up to a size that sizeFlag can print exactly.
func roundUpSize(bytes uint64) uint64 {
	switch {
	case bytes <= gibibyte:
		return roundUp(bytes, 16*mebibyte)
	case bytes <= 16*gibibyte:
		return roundUp(bytes, gibibyte/2)
	}
	return roundUp(bytes, gibibyte)
}

func sizeFlag(bytes uint64) string {
	if bytes > 16*gibibyte {
		return fmt.Sprintf("%dG", bytes/gibibyte)
	}
	return size(&bytes)
}

// roundUpTime rounds up to a time that timeFlag can print exactly.
func roundUpTime(usec uint64) uint64 {
	if usec > *quantity.USec(24 * time.Hour) {
		return roundUp(usec, *quantity.USec(time.Hour))
	}
	return roundUp(usec, *quantity.USec(time.Minute))
}

func timeFlag(usec uint64) string { return duration(&usec) }
