package legacy

import "github.com/stepmgr/stepmgr/cgroup"

// PidsHits reads how many forks have failed at a limit on processes. Each failure is counted
// in the cgroup that forked, whichever cgroup's limit was hit.
func (g *Group) PidsHits() (hits cgroup.PidsHits) {
	if pids, ok := g.member("pids"); ok {
		hits.Own, _ = pids.Dir.Total("pids.events", "max")
	}
	return hits
}
