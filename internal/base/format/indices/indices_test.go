package indices

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/test/seeded"
)

// A model is a set in the plainest form.
type model map[int]bool

func (m model) sorted() []int { return slices.Sorted(maps.Keys(m)) }

// drawSet makes a few runs, which begin near the edges of words and of the allowed range.
func drawSet(t *rapid.T) (Set, model) {
	set, want := Set{}, model{}
	for range rapid.IntRange(0, 4).Draw(t, "runs") {
		index := rapid.SampledFrom([]int{0, 60, 120, 640, api.MaxArrayIndex - 70}).Draw(t, "near") + rapid.IntRange(0, 9).Draw(t, "offset")
		step := rapid.SampledFrom([]int{1, 1, 2, 3, 64, 65}).Draw(t, "step")
		run := Set{}
		for left := rapid.IntRange(1, 140).Draw(t, "length"); left > 0 && index <= api.MaxArrayIndex; left, index = left-1, index+step {
			run, want[index] = run.Union(Of(index)), true
		}
		set = set.Union(run)
	}
	return set, want
}

func expectSet(t *rapid.T, what string, set Set, want model) {
	t.Helper()
	sorted := want.sorted()
	if have := slices.Collect(set.All()); !slices.Equal(have, sorted) || set.Len() != len(want) || set.Empty() != (len(want) == 0) {
		t.Fatalf("%s: want %v, have %v with the length %d", what, sorted, have, set.Len())
	}
	if len(want) > 0 && set.First() != sorted[0] {
		t.Fatalf("%s: the first of %v is not %d", what, sorted, set.First())
	}
	for _, index := range sorted {
		for near := index - 1; near <= index+1; near++ {
			if set.Has(near) != want[near] {
				t.Fatalf("%s: Has(%d) is wrong of %v", what, near, sorted)
			}
		}
	}
}

func TestOperationsAgreeWithAMap(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		a, inA := drawSet(t)
		b, inB := drawSet(t)
		either, both, onlyA := maps.Clone(inB), model{}, model{}
		for index := range inA {
			if either[index] = true; inB[index] {
				both[index] = true
			} else {
				onlyA[index] = true
			}
		}
		expectSet(t, "union", a.Union(b), either)
		expectSet(t, "intersection", a.Intersect(b), both)
		expectSet(t, "difference", a.Minus(b), onlyA)
		expectSet(t, "the first operand afterwards", a, inA)
		expectSet(t, "the second operand afterwards", b, inB)
	})
}

func TestASetTakesMemoryOnlyForItsSpan(t *testing.T) {
	all, most := mustParse(t, "0-999999"), mustParse(t, "0-999998")
	if all.Bytes() != 125_000 || all.Minus(most).Bytes() != 8 || all.Minus(all).Bytes() != 0 {
		t.Errorf("all take %d bytes, the last alone %d, and none %d", all.Bytes(), all.Minus(most).Bytes(), all.Minus(all).Bytes())
	}
}

func TestALoopOverASetCanStop(t *testing.T) {
	var seen []int
	for index := range mustParse(t, "62-200").All() {
		if seen = append(seen, index); index == 64 {
			break
		}
	}
	if !slices.Equal(seen, []int{62, 63, 64}) {
		t.Errorf("have %v", seen)
	}
}
