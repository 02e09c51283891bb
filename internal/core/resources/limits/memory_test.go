package limits

import (
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

func TestMemoryRule(t *testing.T) {
	const none = api.UnlimitedSwap
	slurm := func(edit func(*MemoryRule)) MemoryRule {
		r := MemoryRule{true, true, 100, 0, new(float32(100)), new(float32(100)), 30 * mib, 8192 * mib}
		edit(&r)
		return r
	}
	defaults := slurm(func(*MemoryRule) {})
	for name, c := range map[string]struct {
		rule      MemoryRule
		ask       api.Limits
		mem, swap uint64
	}{
		"exact":           {ExactMemory(), api.Limits{MemoryBytes: n(1<<59 + 1)}, 1<<59 + 1, 0},
		"exact, no limit": {ExactMemory(), api.Limits{MemoryBytes: n(0)}, none, none},
		"floor":           {defaults, api.Limits{MemoryBytes: n(10 * mib)}, 30 * mib, 0},
		"cap":             {defaults, api.Limits{MemoryBytes: n(9000 * mib)}, 8192 * mib, 0},
		"all of the node": {slurm(func(r *MemoryRule) { *r.MaxRAMPercent, r.SwapPercent = 90, 25 }), api.Limits{MemoryBytes: n(0)}, 7730941132, 2048 * mib},
		"swap as RAM":     {slurm(func(r *MemoryRule) { r.ConstrainRAM, r.SwapPercent = false, 50 }), api.Limits{MemoryBytes: n(1024 * mib)}, 1536 * mib, 0},
		"swap left alone": {slurm(func(r *MemoryRule) { r.ConstrainSwap = false }), api.Limits{MemoryBytes: n(1024 * mib)}, 1024 * mib, none},
		"given swap":      {slurm(func(r *MemoryRule) { r.SwapPercent = 50 }), api.Limits{MemoryBytes: n(64 * mib), SwapBytes: n(mib)}, 64 * mib, mib},
		"given swap, cap": {defaults, api.Limits{MemoryBytes: n(64 * mib), SwapBytes: n(none)}, 64 * mib, 8192 * mib},
	} {
		own := Merge(api.Limits{}, c.rule.Apply(c.ask, true))
		got := Effective(own, own)
		or := func(value *uint64) uint64 {
			if value == nil {
				return none
			}
			return *value
		}
		if or(got.MemoryBytes) != c.mem || or(got.SwapBytes) != c.swap {
			t.Errorf("%s: want %d and %d, have %s", name, c.mem, c.swap, show(got))
		}
	}
	if step := defaults.Apply(api.Limits{MemoryBytes: n(0)}, false); *step.MemoryBytes != 0 {
		t.Errorf("a step without a limit of its own got %s", show(step))
	}
}
