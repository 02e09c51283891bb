package unified

import (
	"strconv"
	"strings"

	"github.com/stepmgr/stepmgr/cgroup"
)

// Usage implements cgroup.Controller.
func (g *Group) Usage() cgroup.Usage {
	cpu, _ := g.dir.Counters("cpu.stat")
	usage := cgroup.Usage{
		CPUUSec:          cpu.Sum("usage_usec"),
		CPUUserUSec:      cpu.Sum("user_usec"),
		CPUSystemUSec:    cpu.Sum("system_usec"),
		CPUThrottledUSec: cpu.Sum("throttled_usec"),
		MemoryBytes:      g.dir.Number("memory.current"),
		MemoryPeakBytes:  g.dir.Number("memory.peak"),
		SwapBytes:        g.dir.Number("memory.swap.current"),
		SwapPeakBytes:    g.dir.Number("memory.swap.peak"),
		Pids:             g.dir.Number("pids.current"),
		PidsPeak:         g.dir.Number("pids.peak"),
		CPUStallUSec:     g.stallTotal("cpu.pressure"),
		MemoryStallUSec:  g.stallTotal("memory.pressure"),
		IOStallUSec:      g.stallTotal("io.pressure"),
	}
	if devices, err := g.dir.Read("io.stat"); err == nil {
		usage.IOReadBytes = new(sumField(devices, "rbytes"))
		usage.IOWriteBytes = new(sumField(devices, "wbytes"))
	}
	return usage
}

// HeldMemory implements cgroup.Controller.
func (g *Group) HeldMemory() *uint64 {
	memory, _ := g.dir.Counters("memory.stat")
	return memory.Sum("anon", "shmem")
}

func (g *Group) stallTotal(file string) *uint64 {
	text, err := g.dir.Read(file)
	if err != nil {
		return nil
	}
	some, _, _ := strings.Cut(text, "\n")
	return new(sumField(some, "total"))
}

// sumField adds up every "key=number" in text.
func sumField(text, key string) uint64 {
	var sum uint64
	for field := range strings.FieldsSeq(text) {
		if value, ok := strings.CutPrefix(field, key+"="); ok {
			n, _ := strconv.ParseUint(value, 10, 64)
			sum += n
		}
	}
	return sum
}
