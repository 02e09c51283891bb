package cgroup

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/stepmgr/stepmgr/test/seeded"
)

func TestParseCPUSet(t *testing.T) {
	for list, want := range map[string]string{"": "", "0-3,8": "0-3,8", "8, 2,1,0": "0-2,8", "0-2,1-4,5-5": "0-5", "8191": "8191"} {
		if set, err := ParseCPUSet(list); set.String() != want || err != nil {
			t.Errorf("%q: want %s, have %s, %v", list, want, set, err)
		}
	}
	for _, list := range []string{",", "1,", "-1", "1-", "3-1", "1-2-3", "0x3", "0-7:2", "all", "8192", "0-4294967296"} {
		if set, err := ParseCPUSet(list); err == nil {
			t.Errorf("%q was read as %s", list, set)
		}
	}
}

func TestCPUSetAlgebra(t *testing.T) {
	sets := rapid.Map(rapid.SliceOfDistinct(rapid.IntRange(0, 20), rapid.ID), func(cpus []int) CPUSet { return slices.Sorted(slices.Values(cpus)) })
	seeded.Check(t, func(t *rapid.T) {
		a, b := sets.Draw(t, "a"), sets.Draw(t, "b")
		union, rest := a.Union(b), a.Minus(b)
		for cpu := range 21 {
			inA, inB := slices.Contains(a, cpu), slices.Contains(b, cpu)
			if slices.Contains(union, cpu) != (inA || inB) || slices.Contains(rest, cpu) != (inA && !inB) {
				t.Fatalf("CPU %d: union %s, difference %s", cpu, union, rest)
			}
		}
		if again, err := ParseCPUSet(union.String()); !slices.Equal(again, union) || err != nil {
			t.Fatalf("%s was read as %v, %v", union, again, err)
		}
	})
}
