package limits

import (
	"encoding/json"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/test/seeded"
)

const mib = 1 << 20

func n(value uint64) *uint64 { return &value }

func show(l api.Limits) string {
	document, _ := json.Marshal(l)
	return string(document)
}

// A refusal has no phrase if the limits are to be accepted.
type refusal struct {
	limits api.Limits
	phrase string
}

func checkRefusals(t *testing.T, check func(api.Limits) error, cases []refusal) {
	t.Helper()
	for _, c := range cases {
		err := check(c.limits)
		if (err == nil) != (c.phrase == "") || err != nil && (api.CodeOf(err) != api.InvalidArgument || !strings.Contains(err.Error(), c.phrase)) {
			t.Errorf("%s: want %q, have %v", show(c.limits), c.phrase, err)
		}
	}
}

func TestCheck(t *testing.T) {
	checkRefusals(t, func(l api.Limits) error { return Check(l, cgroup.CPUSet{0, 1}) }, []refusal{
		{api.Limits{MemoryBytes: n(0), Pids: n(0), GraceUSec: n(0)}, ""},
		{api.Limits{MemoryBytes: n(mib), SwapBytes: n(api.UnlimitedSwap), Pids: n(MaxPids), CPUSet: new("0-1")}, ""},
		{api.Limits{MemoryBytes: n(mib - 1)}, "--mem"},
		{api.Limits{MemoryBytes: n(1 << 61)}, "--mem"},
		{api.Limits{SwapBytes: n(1 << 61)}, "--swap"},
		{api.Limits{CPUQuotaPercent: n(1 << 40)}, "--cpu-quota"},
		{api.Limits{Pids: n(MaxPids + 1)}, "--pids"},
		{api.Limits{GraceUSec: n(1 << 63)}, "20 years"},
		{api.Limits{StuckAfterUSec: n(0)}, "--stuck-after"},
		{api.Limits{CPUSet: new("")}, "empty"},
		{api.Limits{CPUSet: new("x")}, "--cpuset"},
		{api.Limits{CPUSet: new("1-3")}, "no CPU 2-3 online"},
	})
}

func TestWithin(t *testing.T) {
	job := api.Limits{MemoryBytes: n(64 * mib), CPUSet: new("0-1"), TimeUSec: n(60e6)}
	checkRefusals(t, func(l api.Limits) error { return Within(l, job) }, []refusal{
		{job, ""},
		{api.Limits{MemoryBytes: n(0), Pids: n(1000)}, ""},
		{api.Limits{MemoryBytes: n(65 * mib)}, "--mem 65M is more than the job's 64M"},
		{api.Limits{SwapBytes: n(mib)}, "--swap 1M"},
		{api.Limits{SwapBytes: n(api.UnlimitedSwap)}, "--swap unlimited"},
		{api.Limits{TimeUSec: n(90e6)}, "--time 1m30s"},
		{api.Limits{CPUSet: new("1-2")}, "CPU 2 is not among"},
	})
}

func TestConsistent(t *testing.T) {
	checkRefusals(t, func(l api.Limits) error { return Consistent(l, 4) }, []refusal{
		{api.Limits{Pids: n(4), MemoryBytes: n(mib), SwapBytes: n(mib)}, ""},
		{api.Limits{Pids: n(3)}, "4 tasks"},
		{api.Limits{SwapBytes: n(mib)}, "give --mem"},
	})
}

func TestMergeAndEffective(t *testing.T) {
	for name, c := range map[string]struct{ got, want api.Limits }{
		"0 lifts a ceiling, and means none of swap": {
			Merge(api.Limits{MemoryBytes: n(mib), Pids: n(5), SwapBytes: n(mib)}, api.Limits{Pids: n(0), SwapBytes: n(0), CPUSet: new("1,0")}),
			api.Limits{MemoryBytes: n(mib), SwapBytes: n(0), CPUSet: new("0-1")},
		},
		"memory implies no swap": {
			Effective(api.Limits{MemoryBytes: n(mib)}, api.Limits{}),
			api.Limits{MemoryBytes: n(mib), SwapBytes: n(0)},
		},
		"unlimited swap": {
			Effective(api.Limits{MemoryBytes: n(mib), SwapBytes: n(api.UnlimitedSwap)}, api.Limits{}),
			api.Limits{MemoryBytes: n(mib)},
		},
		"all comes from the job but its time": {
			Effective(api.Limits{Pids: n(9), GraceUSec: n(0)}, api.Limits{Pids: n(5), TimeUSec: n(1), GraceUSec: n(7), CPUSet: new("1")}),
			api.Limits{Pids: n(5), GraceUSec: n(0), CPUSet: new("1")},
		},
	} {
		if show(c.got) != show(c.want) {
			t.Errorf("%s: want %s, have %s", name, show(c.want), show(c.got))
		}
	}
}

func TestOwnsMemoryLimit(t *testing.T) {
	job := api.Limits{MemoryBytes: n(2)}
	for own, want := range map[*uint64]bool{nil: false, n(1): true, n(2): true, n(3): false} {
		if l := (api.Limits{MemoryBytes: own}); OwnsMemoryLimit(l, job) != want {
			t.Errorf("%s: want %t", show(l), want)
		}
	}
}

func TestCPUPercent(t *testing.T) {
	for want, l := range map[uint64]api.Limits{
		50:  {CPUQuotaPercent: n(50)},
		150: {CPUQuotaPercent: n(150), CPUSet: new("0-3")},
		200: {CPUQuotaPercent: n(800), CPUSet: new("0,2")},
		300: {CPUSet: new("1-3")},
	} {
		if got := CPUPercent(l); got == nil || *got != want {
			t.Errorf("%s: want %d", show(l), want)
		}
	}
	if got := CPUPercent(api.Limits{}); got != nil {
		t.Errorf("without a limit: %d", *got)
	}
}

func TestRaised(t *testing.T) {
	old := api.Limits{MemoryBytes: n(2 * mib), CPUSet: new("0-1"), TimeUSec: n(9), GraceUSec: n(9), StuckAfterUSec: n(9), OOMKillStep: new(true)}
	for want, request := range map[string]api.Limits{
		"":                {MemoryBytes: n(mib), CPUSet: new("1"), Pids: n(5), GraceUSec: n(0)},
		"mem":             {MemoryBytes: n(3 * mib)},
		"swap":            {SwapBytes: n(api.UnlimitedSwap)},
		"time":            {TimeUSec: n(0)},
		"cpuset":          {CPUSet: new("1-2")},
		"grace":           {GraceUSec: n(10)},
		"stuck-after":     {StuckAfterUSec: n(10)},
		"oom-kill-step":   {OOMKillStep: new(false)},
		"wait-stragglers": {WaitStragglersUSec: n(31e6)},
	} {
		if got := Raised(old, Merge(old, request)); got != want {
			t.Errorf("want %q, have %q", want, got)
		}
	}
}

func TestAStepNeverHasMoreThanItsJob(t *testing.T) {
	ceiling := rapid.Ptr(rapid.Uint64Range(0, 4), true)
	requests := rapid.Custom(func(t *rapid.T) api.Limits {
		return Merge(api.Limits{}, api.Limits{
			MemoryBytes:     ceiling.Draw(t, "mem"),
			SwapBytes:       rapid.OneOf(ceiling, rapid.Just(n(api.UnlimitedSwap))).Draw(t, "swap"),
			CPUQuotaPercent: ceiling.Draw(t, "cpu-quota"),
			Pids:            ceiling.Draw(t, "pids"),
		})
	})
	seeded.Check(t, func(t *rapid.T) {
		own, job := requests.Draw(t, "own"), requests.Draw(t, "job")
		step, whole := Effective(own, job), Effective(job, job)
		for _, c := range ceilings() {
			// A record has no way to say "unlimited" but nil, which swap would take for "implied".
			has, most := c.value(step), c.value(whole)
			if c.flag == "swap" {
				has, most = step.SwapBytes, whole.SwapBytes
			}
			if most != nil && (has == nil || *has > *most) {
				t.Fatalf("--%s: %s in the job %s", c.flag, show(step), show(whole))
			}
		}
	})
}
