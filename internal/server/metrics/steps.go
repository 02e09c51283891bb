package metrics

import (
	"strconv"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// A record's value is divided by one of these to give Prometheus's base unit.
const (
	whole   = 1
	percent = 100
	usec    = 1e6
)

// writeSteps writes each live step's usage and limits. An unknown value, or a limit that
// is not set, gets no sample.
func (p *page) writeSteps(live []api.Record) {
	live = latestByID(live)
	// The label is "job_id", because Prometheus reserves "job" for the name of the scrape.
	identity := func(r *api.Record) []label {
		return []label{{"job_id", r.Job}, {"step", r.Step}, {"uid", strconv.FormatUint(uint64(r.UID), 10)}}
	}
	p.family("step_state", gauge, "Always 1; the label gives the step's state.")
	for i := range live {
		p.sample(1, append(identity(&live[i]), label{"state", string(live[i].State)})...)
	}
	each := func(name string, k kind, unit float64, help string, read func(*api.Record) *uint64) {
		p.family("step_"+name, k, help)
		for i := range live {
			if value := read(&live[i]); value != nil {
				p.sample(float64(*value)/unit, identity(&live[i])...)
			}
		}
	}
	each("wall_seconds", gauge, usec, "Time that the step has run, not counting suspension.",
		func(r *api.Record) *uint64 { return r.Usage.WallUSec })
	each("wall_limit_seconds", gauge, usec, "The step's own time limit.",
		func(r *api.Record) *uint64 { return r.Limits.TimeUSec })
	each("cpu_seconds_total", counter, usec, "CPU time used.",
		func(r *api.Record) *uint64 { return r.Usage.CPUUSec })
	each("cpu_throttled_seconds_total", counter, usec, "Time held back by the CPU quota.",
		func(r *api.Record) *uint64 { return r.Usage.CPUThrottledUSec })
	each("cpu_limit_cpus", gauge, percent, "The lesser of the CPU quota and the size of the CPU set, in CPUs.",
		func(r *api.Record) *uint64 { return limits.CPUPercent(r.Limits) })
	each("memory_bytes", gauge, whole, "Memory in use, page cache included.",
		func(r *api.Record) *uint64 { return r.Usage.MemoryBytes })
	each("memory_peak_bytes", gauge, whole, "The kernel's peak of memory, page cache included.",
		func(r *api.Record) *uint64 { return r.Usage.MemoryPeakBytes })
	each("memory_sampled_peak_nocache_bytes", gauge, whole, "The sampled peak of memory without page cache.",
		func(r *api.Record) *uint64 { return r.Usage.MemorySampledPeakBytes })
	each("memory_limit_bytes", gauge, whole, "The lesser of the step's and the job's memory limit.",
		func(r *api.Record) *uint64 { return r.Limits.MemoryBytes })
	each("pids", gauge, whole, "Processes and threads.",
		func(r *api.Record) *uint64 { return r.Usage.Pids })
	each("pids_limit", gauge, whole, "The lesser of the step's and the job's limit on processes and threads.",
		func(r *api.Record) *uint64 { return r.Limits.Pids })
	each("io_read_bytes_total", counter, whole, "Bytes read from block devices.",
		func(r *api.Record) *uint64 { return r.Usage.IOReadBytes })
	each("io_written_bytes_total", counter, whole, "Bytes written to block devices.",
		func(r *api.Record) *uint64 { return r.Usage.IOWriteBytes })
	each("cpu_stall_seconds_total", counter, usec, "Time in which some task waited for a CPU.",
		func(r *api.Record) *uint64 { return r.Usage.CPUStallUSec })
	each("memory_stall_seconds_total", counter, usec, "Time in which some task waited for memory.",
		func(r *api.Record) *uint64 { return r.Usage.MemoryStallUSec })
	each("io_stall_seconds_total", counter, usec, "Time in which some task waited for IO.",
		func(r *api.Record) *uint64 { return r.Usage.IOStallUSec })
}

// latestByID keeps one record of each id. An id can be reused while the list is
// read, and Prometheus rejects a repeated series.
func latestByID(live []api.Record) []api.Record {
	kept := make([]api.Record, 0, len(live))
	position := map[string]int{}
	for _, r := range live {
		if at, seen := position[r.ID]; seen {
			kept[at] = r
		} else {
			position[r.ID], kept = len(kept), append(kept, r)
		}
	}
	return kept
}
