package unified

import (
	"strconv"
	"strings"

	"github.com/containerd/cgroups/v3/cgroup2"
	"github.com/containerd/cgroups/v3/cgroup2/stats"

	"github.com/stepmgr/stepmgr/cgroup"
)

// Usage implements cgroup.Controller.
//
// containerd/cgroups reads the counters. It reports a file that is missing or
// cannot be opened as 0, so a 0 counts only once the file has confirmed it.
func (g *Group) Usage() cgroup.Usage {
	// The library does not know pids.peak. It also skips memory.pressure without
	// the memory controller, although a hybrid node has that file.
	usage := cgroup.Usage{PidsPeak: g.dir.Number("pids.peak"), MemoryStallUSec: g.memoryStall()}
	if cpu := g.stat(cgroup2.StatCPU).GetCPU(); cpu != nil && g.dir.Has("cpu.stat") {
		usage.CPUUSec, usage.CPUUserUSec, usage.CPUSystemUSec = new(cpu.UsageUsec), new(cpu.UserUsec), new(cpu.SystemUsec)
		usage.CPUStallUSec = stallTotal(cpu.PSI)
		if g.dir.Has("cpu.max") {
			usage.CPUThrottledUSec = new(cpu.ThrottledUsec)
		}
	}
	memory := g.stat(cgroup2.StatMemory).GetMemory()
	usage.MemoryBytes = g.confirmZero(memory.GetUsage(), "memory.current")
	usage.MemoryPeakBytes = g.confirmZero(memory.GetMaxUsage(), "memory.peak")
	usage.SwapBytes = g.confirmZero(memory.GetSwapUsage(), "memory.swap.current")
	usage.SwapPeakBytes = g.confirmZero(memory.GetSwapMaxUsage(), "memory.swap.peak")
	usage.Pids = g.confirmZero(g.stat(cgroup2.StatPids).GetPids().GetCurrent(), "pids.current")

	io := g.stat(cgroup2.StatIO).GetIo()
	usage.IOStallUSec = stallTotal(io.GetPSI())
	if disks := io.GetUsage(); len(disks) > 0 || g.countsNoIO() {
		read, written := cgroup.DiskBytes{}, cgroup.DiskBytes{}
		for _, disk := range disks {
			at := cgroup.Disk{Major: uint32(disk.Major), Minor: uint32(disk.Minor)}
			read[at], written[at] = disk.Rbytes, disk.Wbytes
		}
		usage.IOReadBytes, usage.IOWriteBytes = new(read.Total()), new(written.Total())
	}
	return usage
}

// stat reads one controller at a time, so that a failure of one does not lose the counters of
// the others. It returns nil on an error.
func (g *Group) stat(controller cgroup2.StatMask) *stats.Metrics {
	group, err := cgroup2.Load("/", cgroup2.WithMountpoint(string(g.dir)))
	if err != nil {
		return nil
	}
	metrics, _ := group.StatFiltered(controller)
	return metrics
}

func (g *Group) confirmZero(value uint64, file string) *uint64 {
	if value == 0 {
		return g.dir.Number(file)
	}
	return &value
}

// countsNoIO reports whether the group is known to have used no disk, as opposed to its use
// being unknown.
func (g *Group) countsNoIO() bool {
	disks, err := g.dir.Read("io.stat")
	return err == nil && !strings.Contains(disks, "bytes=")
}

func stallTotal(pressure *stats.PSIStats) *uint64 {
	if some := pressure.GetSome(); some != nil {
		return new(some.Total)
	}
	return nil
}

// HeldMemory implements cgroup.Controller. It is sampled often, so it reads one
// file where the library would read eight.
func (g *Group) HeldMemory() *uint64 {
	return g.dir.Sum("memory.stat", "anon", "shmem")
}

// memoryStall reads the end of the line "some avg10=… total=N".
func (g *Group) memoryStall() *uint64 {
	text, _ := g.dir.Read("memory.pressure")
	some, _, _ := strings.Cut(text, "\n")
	_, number, _ := strings.Cut(some, "total=")
	if total, err := strconv.ParseUint(number, 10, 64); err == nil {
		return &total
	}
	return nil
}
