package resources

import (
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
)

func TestCPUsAreChosenWithinTheCpusetAboveTheJob(t *testing.T) {
	b := newBench(t)
	b.node.ForbiddenCPUs, b.node.ReservedCPUs = cgroup.CPUSet{0, 1, 2, 3}, cgroup.CPUSet{0, 4}
	if have := b.Describe(b.node).CPUs; have.Free != "5-7" || have.Forbidden != "0-3" {
		t.Errorf("the node has %+v", have)
	}
	b.grantsCPUs("shared", api.Limits{}, "5-7")
	b.grantsCPUs("a", cpus(2), "6-7")
	b.refuses("b", cpus(2), api.Taken, "1 of 3 free")
	b.grantsCPUs("shared.0", cpus(1), "5")
	b.refuses("b", cpuset("0"), api.InvalidArgument, "reserved for the system")
}

// The kernel's refusal then decides, so that --best-effort can run without the limit.
func TestARequestBeyondTheCpusetAboveTheJobIsLeftToTheKernel(t *testing.T) {
	b := newBench(t)
	b.node.ForbiddenCPUs = cgroup.CPUSet{0, 1, 2, 3, 4, 5}
	b.grantsCPUs("a", cpuset("0"), "0")
	b.grantsCPUs("b", cpus(7), "1-7")
}

func TestALowerLimitAboveTheJobIsWarnedOf(t *testing.T) {
	above := []cgroup.Bound{
		{Dir: "/inner", Resource: cgroup.Memory, Most: 4*gibibyte - 4096}, {Dir: "/inner", Resource: cgroup.Pids, Most: 90},
		{Dir: "/outer", Resource: cgroup.Pids, Most: 50}, {Dir: "/outer", Resource: cgroup.CPUQuota, Most: 150},
	}
	b := newBench(t)
	b.policy.Defaults = memory(8)
	for want, asked := range map[string]api.Limits{
		"":                           {Pids: new(uint64(50)), CPUQuotaPercent: new(uint64(0))},
		"--mem 5G cannot be reached": memory(5),
		"--pids 100 cannot be reached: /outer, above the job, allows only 50": {Pids: new(uint64(100))},
		"allows only 150%": {CPUQuotaPercent: new(uint64(200))},
	} {
		request, err := NewRequest(asked, NewJob, false, b.policy, b.node)
		if err != nil {
			t.Fatal(err)
		}
		have := request.Shortfalls(above)
		if len(have) != min(len(want), 1) || !strings.Contains(strings.Join(have, ""), want) {
			t.Errorf("want %q, have %q", want, have)
		}
	}
}
