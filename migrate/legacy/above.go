package legacy

import "github.com/stepmgr/stepmgr/cgroup"

// lineage lists the group's directory and its ancestors in a controller's hierarchy. It is
// empty if the group is not in such a hierarchy.
func (g *Group) lineage(controller string) []cgroup.Dir {
	m, ok := g.member(controller)
	if !ok {
		return nil
	}
	return m.Dir.Lineage(cgroup.Dir(m.Mountpoint))
}

// AllowedCPUs lists the CPUs that the group's processes may use, or will once it
// exists. It is nil without the cpuset controller.
func (g *Group) AllowedCPUs() (cgroup.CPUSet, error) {
	m, _ := g.member("cpuset")
	return cgroup.NearestCPUs(g.lineage("cpuset"), m.cpusetFile("cpus"))
}

// Bounds lists the limits on memory and pids of the group and of each cgroup above
// it. It leaves out what it cannot read, and also CPU time, because the kernel
// refuses a quota that is above a parent's.
func (g *Group) Bounds() (bounds []cgroup.Bound) {
	for _, dir := range g.lineage("memory") {
		bounds = cgroup.AppendBound(bounds, dir, cgroup.Memory, readLimit(dir, memoryLimit))
	}
	for _, dir := range g.lineage("pids") {
		bounds = cgroup.AppendBound(bounds, dir, cgroup.Pids, dir.Number("pids.max"))
	}
	return bounds
}
