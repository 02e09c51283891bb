package legacy

import (
	"strconv"
	"strings"

	"github.com/stepmgr/stepmgr/cgroup"
)

// Usage implements cgroup.Controller.
func (g *Group) Usage() cgroup.Usage {
	var usage cgroup.Usage
	if m, ok := g.member("cpuacct"); ok {
		usage.CPUUSec = microseconds(m.Dir.Number("cpuacct.usage"))
		usage.CPUUserUSec, usage.CPUSystemUSec = splitCPUTime(m.Dir, usage.CPUUSec)
	}
	if m, ok := g.member("cpu"); ok {
		stat, _ := m.Dir.Counters("cpu.stat")
		usage.CPUThrottledUSec = microseconds(stat.Sum("throttled_time"))
	}
	if m, ok := g.member("memory"); ok {
		stat, _ := m.Dir.Counters("memory.stat")
		usage.MemoryBytes = m.Dir.Number("memory.usage_in_bytes")
		usage.MemoryPeakBytes = m.Dir.Number("memory.max_usage_in_bytes")
		usage.SwapBytes = stat.Sum("total_swap")
	}
	if m, ok := g.member("pids"); ok {
		usage.Pids = m.Dir.Number("pids.current")
		usage.PidsPeak = m.Dir.Number("pids.peak")
	}
	if m, ok := g.member("blkio"); ok {
		// Some kernels, such as 6.1, leave the file at zero whatever the group does.
		devices, _ := m.Dir.Read("blkio.throttle.io_service_bytes_recursive")
		if read, written := sumOperation(devices, "Read"), sumOperation(devices, "Write"); read+written > 0 {
			usage.IOReadBytes, usage.IOWriteBytes = &read, &written
		}
	}
	return usage
}

// HeldMemory implements cgroup.Controller.
func (g *Group) HeldMemory() *uint64 {
	memory, ok := g.member("memory")
	if !ok {
		return nil
	}
	stat, _ := memory.Dir.Counters("memory.stat")
	return stat.Sum("total_rss", "total_shmem")
}

func microseconds(nanoseconds *uint64) *uint64 {
	if nanoseconds == nil {
		return nil
	}
	return new(*nanoseconds / 1000)
}

// splitCPUTime shares the exact total out by the sampled ticks, as v2 does.
func splitCPUTime(dir cgroup.Dir, total *uint64) (user, system *uint64) {
	ticks, err := dir.Counters("cpuacct.stat")
	if err != nil || total == nil {
		return nil, nil
	}
	var inSystem uint64
	if all := ticks["user"] + ticks["system"]; all > 0 {
		inSystem = min(*total, uint64(float64(*total)*float64(ticks["system"])/float64(all)))
	}
	return new(*total - inSystem), &inSystem
}

// sumOperation adds up the lines "MAJOR:MINOR operation bytes".
func sumOperation(text, operation string) uint64 {
	var sum uint64
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) == 3 && fields[1] == operation {
			n, _ := strconv.ParseUint(fields[2], 10, 64)
			sum += n
		}
	}
	return sum
}
