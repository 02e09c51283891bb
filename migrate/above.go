package migrate

import "github.com/stepmgr/stepmgr/cgroup"

// AllowedCPUs lists the CPUs that the group's processes may use, by its own cpuset
// and those above it. It is nil if the node has no cpusets.
func (g *Group) AllowedCPUs() (cgroup.CPUSet, error) {
	if g.v2 == nil || g.v1.Controls(cgroup.CPUs) {
		return g.v1.AllowedCPUs()
	}
	return g.v2.AllowedCPUs()
}

// Bounds lists the limits on memory, CPU time and pids of the group and of each
// cgroup above it. It leaves out what it cannot read.
func (g *Group) Bounds() []cgroup.Bound {
	if g.v2 == nil {
		return g.v1.Bounds()
	}
	return append(g.v2.Bounds(), g.v1.Bounds()...)
}
