package migrate

import "github.com/stepmgr/stepmgr/cgroup"

// CPUAndMemory reads only the CPUUSec and the MemoryBytes of Usage, from one file each.
func (g *Group) CPUAndMemory() (usage cgroup.Usage) {
	if g.v2 != nil {
		usage.CPUUSec = g.v2.Dir().Sum("cpu.stat", "usage_usec")
	}
	if usage.CPUUSec == nil {
		usage.CPUUSec = g.v1.CPUTime()
	}
	// A controller is in only one hierarchy. Ask v1 first, because it knows without a system
	// call whether it has the memory controller.
	if usage.MemoryBytes = g.v1.MemoryInUse(); usage.MemoryBytes == nil && g.v2 != nil {
		usage.MemoryBytes = g.v2.Dir().Number("memory.current")
	}
	return usage
}
