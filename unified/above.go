package unified

import (
	"fmt"

	"github.com/stepmgr/stepmgr/cgroup"
)

func (g *Group) lineage() []cgroup.Dir { return g.dir.Lineage(cgroup.Dir(g.hierarchy.Mountpoint)) }

// AllowedCPUs lists the CPUs that the group's processes may use. If the group lacks the
// cpuset controller, the list comes from the nearest ancestor that has it. The list is nil
// if no ancestor has the controller.
func (g *Group) AllowedCPUs() (cgroup.CPUSet, error) {
	return cgroup.NearestCPUs(g.lineage(), effectiveCPUs)
}

// Bounds lists the limits on memory, CPU time and pids of the group and of each
// cgroup above it. It leaves out what it cannot read.
func (g *Group) Bounds() (bounds []cgroup.Bound) {
	for _, dir := range g.lineage() {
		bounds = cgroup.AppendBound(bounds, dir, cgroup.Memory, dir.Number("memory.max"))
		bounds = cgroup.AppendBound(bounds, dir, cgroup.Pids, dir.Number("pids.max"))
		var quota, period uint64
		text, _ := dir.Read("cpu.max")
		if _, err := fmt.Sscan(text, &quota, &period); err == nil {
			bounds = cgroup.AppendBound(bounds, dir, cgroup.CPUQuota, new(100*quota/period))
		}
	}
	return bounds
}
