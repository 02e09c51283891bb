package resources

import (
	"reflect"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
)

func TestOnlyANewJobGetsTheDefaults(t *testing.T) {
	b := newBench(t)
	b.policy.Defaults = api.Limits{MemoryBytes: new(uint64(gibibyte)), CPUs: new(uint64(1)), Pids: new(uint64(50))}
	b.policy.Ceilings = api.Limits{Pids: new(uint64(100)), TimeUSec: quantity.USec(time.Hour)}
	ofJob := b.policy.Defaults
	ofJob.TimeUSec, ofJob.GraceUSec, ofJob.StuckAfterUSec, ofJob.OOMKillStep = b.policy.Ceilings.TimeUSec, quantity.USec(10*time.Second), quantity.USec(time.Minute), new(false)
	for purpose, want := range map[Purpose]api.Limits{NewJob: ofJob, NewStep: {}, JobUpdate: {}, StepUpdate: {}} {
		if request, err := NewRequest(api.Limits{}, purpose, false, b.policy, b.node); err != nil || !reflect.DeepEqual(request.Limits, want) {
			t.Errorf("purpose %d: have %+v, %v", purpose, request.Limits, err)
		}
	}
	b.grantsCPUs("named", cpuset("6-7"), "6-7")
	b.refuses("none", cpus(0), api.InvalidArgument, "every job has CPUs of its own")
	b.requester = root
	if grant := b.grants("none", cpus(0)); grant.Limits.TimeUSec != nil || grant.Limits.CPUSet != nil {
		t.Errorf("root's request has become %+v", grant.Limits)
	}
}

func TestARequestThatTheNodeCannotMeetIsRefused(t *testing.T) {
	b := newBench(t)
	b.refuses("a", cpus(9), api.InvalidArgument, "only 8 online")
	b.node.ReservedMemory = 2 * gibibyte
	b.refuses("a", memory(15), api.InvalidArgument, "the node has 14G for jobs")
	b.grants("a", memory(14))
	b.node.ReservedMemory = 20 * gibibyte
	b.refuses("b", api.Limits{}, api.InvalidArgument, "reserved.memory")
}

func TestTheSwapThatTheRuleAddsNeedNotFitInTheJob(t *testing.T) {
	b := newBench(t)
	b.policy.Memory.SwapPercent = 50
	request, err := NewRequest(memory(2), NewStep, false, b.policy, b.node)
	if err != nil || *request.Limits.SwapBytes != gibibyte || request.Asked.SwapBytes != nil {
		t.Errorf("have %+v, %v", request, err)
	}
}
