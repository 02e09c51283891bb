package legacy

import (
	"strconv"
	"strings"

	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/containerd/cgroups/v3/cgroup1/stats"

	"github.com/stepmgr/stepmgr/cgroup"
)

// Usage implements cgroup.Controller.
//
// containerd/cgroups reads the counters, apart from three: it does not know
// total_swap or pids.peak, and its figures for disks leave out child groups.
func (g *Group) Usage() cgroup.Usage {
	var usage cgroup.Usage
	if metrics, ok := g.stat("cpuacct", cgroup1.NewCpuacct("/")); ok {
		usage.CPUUSec, usage.CPUUserUSec, usage.CPUSystemUSec = splitCPUTime(metrics.CPU.Usage)
	}
	if metrics, ok := g.stat("cpu", cgroup1.NewCpu("/")); ok {
		usage.CPUThrottledUSec = new(metrics.CPU.Throttling.ThrottledTime / 1000)
	}
	// A missing file of any module would fail the whole reading.
	if metrics, ok := g.stat("memory", cgroup1.NewMemory("/", cgroup1.IgnoreModules("memsw", "kmem", "kmem.tcp"))); ok {
		usage.MemoryBytes, usage.MemoryPeakBytes = new(metrics.Memory.Usage.Usage), new(metrics.Memory.Usage.Max)
	}
	if metrics, ok := g.stat("pids", cgroup1.NewPids("/")); ok {
		usage.Pids = new(metrics.Pids.Current)
	}
	if m, ok := g.member("memory"); ok {
		stat, _ := m.Dir.Counters("memory.stat")
		usage.SwapBytes = stat.Sum("total_swap")
	}
	if m, ok := g.member("pids"); ok {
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

// A statReader is a controller of containerd/cgroups whose root is "/".
type statReader interface {
	Stat(path string, metrics *stats.Metrics) error
}

// stat reads one controller's counters. It returns false unless the group has the controller
// and all its files were read.
func (g *Group) stat(controller string, reader statReader) (*stats.Metrics, bool) {
	m, ok := g.member(controller)
	if !ok {
		return nil, false
	}
	metrics := &stats.Metrics{CPU: &stats.CPUStat{Usage: &stats.CPUUsage{}, Throttling: &stats.Throttle{}}}
	// The library joins ROOT/CONTROLLER/PATH, but a hierarchy can be mounted under
	// any name. The ".." cancels the controller's name before a file is opened.
	return metrics, reader.Stat(".."+string(m.Dir), metrics) == nil
}

// HeldMemory implements cgroup.Controller.
func (g *Group) HeldMemory() *uint64 {
	memory, ok := g.member("memory")
	if !ok {
		return nil
	}
	return memory.Dir.Sum("memory.stat", "total_rss", "total_shmem")
}

// splitCPUTime divides the exact total between user and system time in proportion to the
// sampled ticks, as v2 does. It turns nanoseconds into microseconds.
func splitCPUTime(cpu *stats.CPUUsage) (total, user, system *uint64) {
	exact := cpu.Total / 1000
	var inSystem uint64
	if sampled := cpu.User + cpu.Kernel; sampled > 0 {
		inSystem = min(exact, uint64(float64(exact)*float64(cpu.Kernel)/float64(sampled)))
	}
	return &exact, new(exact - inSystem), &inSystem
}

// sumOperation adds up the lines "MAJOR:MINOR operation bytes".
func sumOperation(text, operation string) uint64 {
	bytes := cgroup.DiskBytes{}
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) == 3 && fields[1] == operation {
			disk, _ := cgroup.ParseDisk(fields[0])
			bytes[disk], _ = strconv.ParseUint(fields[2], 10, 64)
		}
	}
	return bytes.Total()
}
