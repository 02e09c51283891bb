package explain

import (
	"fmt"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// Summary says how a step ended and what it used, so that the user can choose the limits
// of the next run. A main step stands for its whole job. Figures that the kernel does not
// count are left out.
func Summary(r api.Record) []string {
	if r.State == api.Pending || r.NeverRan() || r.WholeArray() {
		return []string{Subject(r) + ": " + Outcome(r)}
	}
	r.Usage = r.UsageOfJob()
	lines := []string{Subject(r) + ": " + Outcome(r) + ", after " + duration(r.Usage.WallUSec)}
	u := r.Usage
	add := func(label string, parts ...string) {
		if text := joinKnown(parts); text != "" {
			lines = append(lines, fmt.Sprintf("  %-11s %s", label+":", text))
		}
	}
	add("cpu", figure("%s", duration, u.CPUUSec), figure("user %s", duration, u.CPUUserUSec), figure("system %s", duration, u.CPUSystemUSec),
		figure("throttled %s", duration, nonZero(u.CPUThrottledUSec)))
	add("memory", figure("peak %s with page cache", size, u.MemoryPeakBytes), figure("sampled peak %s without page cache", size, u.MemorySampledPeakBytes),
		figure("swap %s", size, nonZero(u.SwapPeakBytes)))
	add("io", figure("read %s", size, nonZero(u.IOReadBytes)), figure("written %s", size, nonZero(u.IOWriteBytes)))
	add("pids", figure("peak %s", func(n *uint64) string { return fmt.Sprint(*n) }, u.PidsPeak))
	add("stalled", figure("%s on cpu", duration, noticeable(u.CPUStallUSec)), figure("%s on memory", duration, noticeable(u.MemoryStallUSec)),
		figure("%s on io", duration, noticeable(u.IOStallUSec)))
	add("efficiency", cpuEfficiency(r), memoryEfficiency(r))
	return lines
}

// cpuEfficiency compares the CPU time with the CPUs that the step was limited to. Without
// such a limit, it assumes one CPU for each task.
func cpuEfficiency(r api.Record) string {
	if r.Usage.CPUUSec == nil || nonZero(r.Usage.WallUSec) == nil {
		return ""
	}
	cpus := float64(max(1, len(r.Pids)))
	if percent := nonZero(limits.CPUPercent(r.Limits)); percent != nil {
		cpus = float64(*percent) / 100
	}
	unit := "CPUs"
	if cpus == 1 {
		unit = "CPU"
	}
	return fmt.Sprintf("cpu %.0f%% of %g %s", 100*float64(*r.Usage.CPUUSec)/float64(*r.Usage.WallUSec)/cpus, cpus, unit)
}

// memoryEfficiency compares the peak memory with the limit. It gives a range if the two
// peaks differ, because the kernel's peak includes page cache and the sampled peak can
// miss a spike.
func memoryEfficiency(r api.Record) string {
	limit := nonZero(r.Limits.MemoryBytes)
	if limit == nil {
		return ""
	}
	share := func(bytes *uint64) string { return fmt.Sprintf("%.0f%%", 100*float64(*bytes)/float64(*limit)) }
	low, high := figure("%s", share, r.Usage.MemorySampledPeakBytes), figure("%s", share, r.Usage.MemoryPeakBytes)
	switch {
	case low == "" && high == "":
		return ""
	case high == "":
		high = "at least " + low
	case low == "":
		high = "at most " + high
	case low != high && *r.Usage.MemorySampledPeakBytes < *r.Usage.MemoryPeakBytes:
		high = low + " to " + high
	}
	return "memory " + high + ofSize(limit)
}

// figure formats a value with write and then with format. It returns "" if the value is nil.
func figure(format string, write func(*uint64) string, value *uint64) string {
	if value == nil {
		return ""
	}
	return fmt.Sprintf(format, write(value))
}

func joinKnown(parts []string) string {
	var known []string
	for _, part := range parts {
		if part != "" {
			known = append(known, part)
		}
	}
	return strings.Join(known, ", ")
}

func size(bytes *uint64) string { return quantity.FormatSize(*bytes) }

func nonZero(n *uint64) *uint64 { return atLeast(n, 1) }

// noticeable drops the stalls of less than 10 ms that every step has.
func noticeable(usec *uint64) *uint64 { return atLeast(usec, 10_000) }

func atLeast(n *uint64, least uint64) *uint64 {
	if n != nil && *n < least {
		return nil
	}
	return n
}
