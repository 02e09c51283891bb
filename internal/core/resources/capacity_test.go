package resources

import (
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
)

func TestALimitBeyondTheNodeGetsAWarning(t *testing.T) {
	b := newBench(t)
	b.node.Swap, b.node.MaxThreads = gibibyte, 1000
	b.policy.Defaults = memory(100)
	swap := func(bytes uint64) api.Limits { return api.Limits{SwapBytes: &bytes} }
	for _, c := range []struct {
		asked api.Limits
		want  string
	}{
		{api.Limits{}, ""},
		{memory(0), ""},
		{memory(17), ""},
		{memory(4 << 20), "--mem 4P cannot be reached: this node has only 16G of memory; check its unit"},
		{swap(4 * gibibyte), ""},
		{swap(api.UnlimitedSwap), ""},
		{swap(1 << 40), "--swap 1T cannot be reached: this node has only 1G of swap; check its unit"},
		{api.Limits{CPUQuotaPercent: new(uint64(800)), Pids: new(uint64(1000))}, ""},
		{api.Limits{CPUQuotaPercent: new(uint64(50000))}, "--cpu-quota 50000% cannot be reached: this node has only 8 CPUs; 100 is one CPU"},
		{api.Limits{Pids: new(uint64(1001))}, "--pids 1001 cannot be reached: this node has only room for 1000 threads; ask for fewer"},
	} {
		for _, purpose := range []Purpose{NewJob, NewStep, JobUpdate, StepUpdate} {
			request, err := NewRequest(c.asked, purpose, false, b.policy, b.node)
			if have := strings.Join(request.Shortfalls(nil), "\n"); err != nil || have != c.want {
				t.Errorf("want %q, have %q, %v", c.want, have, err)
			}
		}
	}
}

func TestALimitBeyondBothTheNodeAndACgroupGetsOneWarning(t *testing.T) {
	b := newBench(t)
	request, err := NewRequest(memory(100), NewJob, false, b.policy, b.node)
	have := request.Shortfalls([]cgroup.Bound{{Dir: "/outer", Resource: cgroup.Memory, Most: gibibyte}})
	if err != nil || len(have) != 1 || !strings.Contains(have[0], "/outer") {
		t.Errorf("have %q, %v", have, err)
	}
}
