// Package cores chooses CPUs so that a job spans few cores and NUMA nodes.
package cores

import (
	"cmp"
	"slices"

	"github.com/stepmgr/stepmgr/cgroup"
)

// A Topology groups the online CPUs.
type Topology struct {
	// Cores has the CPUs of each core, which are its hardware threads. The cores are ordered by
	// their first CPU.
	Cores []cgroup.CPUSet
	Nodes []cgroup.CPUSet
}

// Choose picks n of the free CPUs, of which there must be enough. It takes as many as it can
// from each of the preferred sets in turn. It spans as few NUMA nodes, and splits as few cores,
// as it can.
func (t Topology) Choose(free cgroup.CPUSet, n int, preferred ...cgroup.CPUSet) cgroup.CPUSet {
	var chosen cgroup.CPUSet
	for _, set := range append(preferred, free) {
		for offer := set.Intersect(free).Minus(chosen); len(chosen) < n && len(offer) > 0; offer = offer.Minus(chosen) {
			node := t.bestNode(offer, chosen, n-len(chosen))
			chosen = chosen.Union(t.pack(node, min(n-len(chosen), len(node))))
		}
	}
	return chosen
}

// bestNode chooses a NUMA node, and returns the offered CPUs in it. Among the nodes that have n
// CPUs to offer, it prefers one that is already in use, and then the one with the fewest. If no
// node has enough, it takes the one with the most.
func (t Topology) bestNode(offer, chosen cgroup.CPUSet, n int) cgroup.CPUSet {
	best := slices.MinFunc(t.Nodes, func(a, b cgroup.CPUSet) int {
		inA, inB := len(a.Intersect(offer)), len(b.Intersect(offer))
		return cmp.Or(min(inB, n)-min(inA, n), len(b.Intersect(chosen))-len(a.Intersect(chosen)), inA-inB)
	})
	return best.Intersect(offer)
}

// pack takes whole cores while they fit, and the rest from cores that are
// broken up already.
func (t Topology) pack(offer cgroup.CPUSet, n int) cgroup.CPUSet {
	var chosen, broken, whole []int
	for _, core := range t.Cores {
		switch threads := core.Intersect(offer); {
		case len(threads) < len(core):
			broken = append(broken, threads...)
		case len(chosen)+len(core) <= n:
			chosen = append(chosen, core...)
		default:
			whole = append(whole, core...)
		}
	}
	return cgroup.CPUSet(nil).Union(slices.Concat(chosen, broken, whole)[:n])
}
