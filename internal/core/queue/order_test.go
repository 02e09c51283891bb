package queue_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/queue"
	"github.com/stepmgr/stepmgr/internal/core/resources"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

var (
	nothing = api.Limits{}
	oneGPU  = amount{gpus: 1}.limits(0)
)

func cpus(count int, limit time.Duration) api.Limits { return amount{cpus: count}.limits(limit) }

func TestUsersTakeTurnsAcrossRestarts(t *testing.T) {
	w := newWorld(t, amount{8, 16, 1})
	for _, owner := range []uint32{alice, alice, alice, alice, bob, bob, carol} {
		w.submit(owner, oneGPU)
	}
	for len(w.running) > 0 {
		w.restart()
		w.end(w.running[0].JobID, api.Completed)
	}
	if have := strings.Join(w.started, " "); have != "1 5 7 2 6 3 4" {
		t.Errorf("they started in the order %s", have)
	}
}

func TestPriorityComesBeforeTurnsAndAge(t *testing.T) {
	w := newWorld(t, amount{1, 16, 0})
	w.submit(alice, nothing)
	w.submit(bob, nothing, priority(-1))
	w.submit(alice, nothing)
	w.submit(alice, nothing)
	must(t, w.amend(root, "4", api.Amendment{Priority: new(5)}))
	for len(w.running) > 0 {
		w.end(w.running[0].JobID, api.Completed)
	}
	if have := strings.Join(w.started, " "); have != "1 4 3 2" {
		t.Errorf("they started in the order %s", have)
	}
}

func TestAJobWithoutCPUsCountsAsOne(t *testing.T) {
	w := newWorld(t, amount{2, 16, 0})
	w.submit(alice, nothing, array("0-999"))
	w.runs("1_0 1_1")
	w.waits("1_2", "resources cpus 1_0 1_1")
}

func TestASmallJobPassesOnlyIfItEndsInTime(t *testing.T) {
	w := newWorld(t, amount{4, 16, 0})
	w.submit(alice, cpus(2, time.Hour))
	w.submit(bob, cpus(4, 0))
	w.submit(carol, cpus(1, 0))
	w.submit(carol, cpus(1, 2*time.Hour))
	w.submit(carol, cpus(1, time.Hour))
	w.runs("1 5")
	w.waits("2", "resources cpus 1 5")
	w.waits("3", "turn 2")
	if at := w.q.Forecast(w.now, w.find("2")); at == nil || at.Sub(w.now.Wall) != time.Hour+grace {
		t.Errorf("job 2 is to start at %v", at)
	} else if at := w.q.Forecast(w.now, w.find("3")); at != nil {
		t.Errorf("job 3 is to start at %v, behind a job without a time limit", at)
	}
}

func TestJobsForCPUsPassThoseThatWaitForAGPU(t *testing.T) {
	w := newWorld(t, amount{4, 16, 2})
	w.submit(alice, oneGPU, array("1-3"))
	w.submit(bob, nothing, array("1-3"))
	// The job that gives back a GPU gives back a CPU too, so none need be kept free.
	w.runs("1_1 1_2 2_1 2_2")
	w.end("1_1", api.Completed)
	w.runs("1_2 2_1 2_2 1_3")
}

func TestAUserAtTheirCeilingKeepsNothingIdle(t *testing.T) {
	w := newWorld(t, amount{8, 16, 4})
	w.policy.Ceilings.Gres = new("gpu:2")
	w.configure()
	w.submit(alice, oneGPU, array("1-3"))
	w.submit(bob, oneGPU, array("1-3"), priority(-1))
	w.runs("1_1 1_2 2_1 2_2")
	w.waits("1_3", "ceiling gres 1_1 1_2")
}

func TestALargeJobKeepsItsPlaceWhileItsOwnersSmallOneFillsTheCeiling(t *testing.T) {
	w := newWorld(t, amount{4, 16, 0})
	w.policy.Ceilings.CPUs = new(uint64(4))
	w.configure()
	w.submit(bob, cpus(2, time.Hour))
	w.submit(alice, cpus(4, 0))
	w.submit(alice, cpus(1, time.Minute))
	w.submit(bob, cpus(1, 0))
	w.runs("1 3")
	w.waits("4", "turn 2")
}

func TestWhatCouldNeverFitIsRefused(t *testing.T) {
	w := newWorld(t, amount{4, 16, 2})
	w.policy.Ceilings.Gres = new("gpu:1")
	w.configure()
	for words, asked := range map[string]amount{"only 4 online": {cpus: 5}, "only 16G": {mem: 17}, "ceiling has only gpu:1": {gpus: 2}} {
		refused(t, w.offer(w.newSubmission(alice, asked.limits(0))), api.InvalidArgument, words)
	}
}

func TestAJobThatNoLongerFitsHoldsNoOneBack(t *testing.T) {
	w := newWorld(t, amount{2, 16, 1})
	w.submit(alice, oneGPU, held)
	pool := w.node.Pool
	w.node.Pool.Resources = nil
	w.configure()
	must(t, w.amend(alice, "1", api.Amendment{Hold: new(false)}))
	w.submit(alice, cpus(2, 0))
	w.runs("2")
	if w.waits("1", "unavailable"); w.wakeAt == 0 {
		t.Error("the queue will not look for the GPU again")
	}
	w.node.Pool = pool
	w.configure()
	w.end("2", api.Completed)
	w.runs("1")
}

// unqueued is what the ledger is asked by a "stepmgr run" that has not queued.
func (w *world) unqueued(requester uint32, asked api.Limits) resources.Claim {
	request, err := resources.NewRequest(asked, resources.NewJob, requester == root, w.policy, w.node)
	must(w.t, err)
	return resources.Claim{Request: request, Holding: resources.Holding{
		Key: "run", JobKey: "run", Name: "run", Owner: requester, Requester: requester,
		Limits: limits.Merge(nothing, request.Limits), Booking: request.Book(resources.Booking{}),
	}}
}

func TestARunThatHasNotQueuedTakesNothingThatIsWaitedFor(t *testing.T) {
	w := newWorld(t, amount{8, 16, 2})
	w.submit(alice, oneGPU)
	w.submit(alice, amount{gpus: 2}.limits(0))
	refused(t, w.q.CheckUnqueued(w.unqueued(bob, oneGPU)), api.Taken, "job 2 waits")
	must(t, w.q.CheckUnqueued(w.unqueued(root, oneGPU)))
	must(t, w.q.CheckUnqueued(w.unqueued(bob, cpus(2, 0))))
	must(t, w.amend(alice, "2", api.Amendment{Priority: new(-1)}))
	must(t, w.q.CheckUnqueued(w.unqueued(bob, oneGPU)))
}

func TestMemoryIsReservedAgainstJobsThatHaveNotQueued(t *testing.T) {
	w := newWorld(t, amount{8, 16, 0})
	_, err := w.ledger.Reserve(w.unqueued(bob, amount{mem: 10}.limits(0)))
	must(t, err)
	w.submit(alice, amount{mem: 7}.limits(0))
	w.waits("1", "resources mem run")
}

func (w *world) queueStep(jobID, name, parent string, asked api.Limits) *queue.Submission {
	s := w.newSubmission(alice, asked)
	request, err := resources.NewRequest(asked, resources.NewStep, false, w.policy, w.node)
	s.ID, s.Key, s.Attached = jobID+"."+name, name, &queue.Attached{JobKey: w.find(jobID).StepKey(), Parent: parent, Request: request}
	must(w.t, err)
	must(w.t, w.offer(s))
	w.settle()
	return s
}

func TestStepsQueueForTheirJobsResourcesEvenInAPause(t *testing.T) {
	w := newWorld(t, amount{8, 16, 0})
	w.submit(alice, amount{cpus: 2, mem: 4}.limits(0))
	w.q.Paused = new(api.Pause)
	first := w.queueStep("1", "a", "", amount{mem: 3}.limits(0))
	w.queueStep("1", "b", "", amount{mem: 2}.limits(0))
	w.runs("1 1.a")
	w.waits("1.b", "resources mem 1.a")
	w.q.Leave(w.now, first)
	w.stop("1.a")
	w.settle()
	w.runs("1 1.b")
}

func TestARecursiveMakeDoesNotWaitForItself(t *testing.T) {
	w := newWorld(t, amount{8, 16, 0})
	w.submit(alice, cpus(1, 0))
	w.queueStep("1", "outer", "", nothing)
	w.queueStep("1", "other", "", nothing)
	w.queueStep("1", "inner", "outer", nothing)
	w.runs("1 1.outer 1.inner")
}

func TestAnUpdateTakesNothingThatIsWaitedFor(t *testing.T) {
	w := newWorld(t, amount{4, 16, 0})
	w.submit(alice, cpus(1, time.Hour))
	w.submit(alice, cpus(4, 0))
	w.submit(bob, cpus(1, time.Minute), priority(-1))
	w.runs("1 3")
	update := func(job int, byRoot bool, asked api.Limits) error {
		request, err := resources.NewRequest(asked, resources.JobUpdate, byRoot, w.policy, w.node)
		must(t, err)
		h := w.running[job].holding
		h.Attempted = new(limits.Merge(h.Limits, request.Limits))
		return w.q.CheckUnqueued(resources.Claim{Holding: h, Request: request})
	}
	refused(t, update(1, false, amount{}.limits(time.Hour)), api.Taken, "short --time")
	refused(t, update(0, false, cpus(2, 0)), api.Taken, "job 2 waits")
	must(t, update(1, true, amount{}.limits(time.Hour)))
	must(t, update(1, false, amount{mem: 1}.limits(time.Second)))
	must(t, update(0, false, amount{}.limits(2*time.Hour)))
}
