package unified

import "github.com/stepmgr/stepmgr/cgroup"

// PidsHits reads how many forks have failed at a limit on processes.
//
// A kernel with pids.events.local counts each failure in the cgroup whose limit was hit, and
// in its ancestors. Older kernels count it only in the cgroup that forked.
func (g *Group) PidsHits() (hits cgroup.PidsHits) {
	if !g.dir.Has("pids.events.local") {
		hits.Own, _ = g.dir.Total("pids.events", "max")
		return hits
	}
	events, _ := g.dir.Counters("pids.events")
	hits.Own = events.Sum("max")
	for _, dir := range g.dir.Lineage(cgroup.Dir(g.hierarchy.Mountpoint))[1:] {
		events, _ := dir.Counters("pids.events.local")
		hits.Above += events["max"]
	}
	return hits
}
