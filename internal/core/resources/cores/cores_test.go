package cores

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/test/seeded"
)

func set(list string) cgroup.CPUSet {
	cpus, _ := cgroup.ParseCPUSet(list)
	return cpus
}

// twoSockets has four cores in each of two nodes. CPU n shares its core with n+8.
func twoSockets() Topology {
	topology := Topology{Nodes: []cgroup.CPUSet{set("0-3,8-11"), set("4-7,12-15")}}
	for cpu := range 8 {
		topology.Cores = append(topology.Cores, cgroup.CPUSet{cpu, cpu + 8})
	}
	return topology
}

func TestChoose(t *testing.T) {
	topology := twoSockets()
	for _, c := range []struct {
		why, free, keep string
		n               int
		want            string
	}{
		{"whole cores", "0-15", "", 4, "0-1,8-9"},
		{"a split core for the odd one", "0-7,9-15", "", 3, "0-1,9"},
		{"no split core while whole ones fit", "0-7,10-15", "", 2, "2,10"},
		{"the fullest node with room", "0-3,6-11,14-15", "", 4, "6-7,14-15"},
		{"one node rather than the fullest", "0-3,7-11,15", "", 4, "0-1,8-9"},
		{"the emptiest node first when it takes two", "1-7,9-15", "", 10, "1,4-7,9,12-15"},
		{"growing stays in its node", "0-1,4-9,12-15", "4,12", 4, "4-5,12-13"},
		{"shrinking keeps a whole core", "0-15", "4-5,13", 2, "5,13"},
	} {
		if got := topology.Choose(set(c.free), c.n, set(c.keep)).String(); got != c.want {
			t.Errorf("%s: want %s, have %s", c.why, c.want, got)
		}
	}
}

func TestChoiceIsExactAndFree(t *testing.T) {
	topology := twoSockets()
	seeded.Check(t, func(t *rapid.T) {
		some := rapid.Map(rapid.SliceOfN(rapid.IntRange(0, 15), 1, 32), func(cpus []int) cgroup.CPUSet { return cgroup.CPUSet(nil).Union(cpus) })
		free, keep := some.Draw(t, "free"), some.Draw(t, "keep")
		n := rapid.IntRange(1, len(free)).Draw(t, "n")
		got := topology.Choose(free, n, keep)
		if len(got) != n || len(got.Minus(free)) > 0 || len(got.Intersect(keep)) != min(n, len(keep.Intersect(free))) {
			t.Fatalf("chose %s", got)
		}
	})
}
