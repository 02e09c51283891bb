// Package cores chooses CPUs with an eye on cores and NUMA nodes.
package cores

import (
	"cmp"
	"slices"

	"github.com/stepmgr/stepmgr/cgroup"
)

// A Topology groups the online CPUs.
type Topology struct {
	// Cores hold the CPUs that are threads of one core, in order of their first.
	Cores []cgroup.CPUSet
	Nodes []cgroup.CPUSet
}

// Choose picks n of the free CPUs, which must be enough. It takes as many as it
// can from each of the preferred sets in turn, spans as few NUMA nodes as it can,
// and breaks up as few cores.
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

// bestNode returns the offer's CPUs in one node: one that has enough and is in
// use already, else the fullest that has enough, else the emptiest.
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
