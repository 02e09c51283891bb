package queue_test

import (
	"errors"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/queue"
	"github.com/stepmgr/stepmgr/oomd"
)

func killedBy(cause oomd.Cause) api.Record {
	return api.Record{State: api.OutOfMemory, OOM: &api.OOM{Kills: 1, Cause: &cause}}
}

func TestOnlyAnOverrunGrowsTheLimitAndOnlyUpToTheCeiling(t *testing.T) {
	w := newWorld(t, amount{2, 16, 0})
	w.policy.Ceilings.MemoryBytes = new(uint64(10 * gibibyte))
	w.configure()
	w.submit(alice, amount{mem: 2}.limits(0), retry(6, 2))
	var limits []uint64
	for _, record := range []api.Record{
		{State: api.StateFailed}, killedBy(oomd.Node), killedBy(oomd.JobLimit), {State: api.StateFailed, StepHitJobLimit: true},
		killedBy(oomd.JobLimit), killedBy(oomd.JobLimit), killedBy(oomd.JobLimit),
	} {
		limits = append(limits, *w.running[0].holding.Limits.MemoryBytes/gibibyte)
		w.endWith("1", record)
	}
	if w.is("1", api.OutOfMemory); !slices.Equal(limits, []uint64{2, 2, 2, 4, 8, 10, 10}) {
		t.Errorf("the attempts had %v GiB", limits)
	}
}

func TestACancelIsNeverRetried(t *testing.T) {
	w := newWorld(t, amount{2, 16, 0})
	w.submit(alice, nothing, retry(3, 0))
	// The job fails by itself just as it is cancelled.
	_, err := w.q.Cancel(w.now, asUser(alice), w.find("1"))
	must(t, err)
	w.save()
	w.restart()
	w.end("1", api.StateFailed)
	w.is("1", api.StateFailed)
}

func TestAPowerCutLosesWhatRanUnlessItAskedForARetry(t *testing.T) {
	w := newWorld(t, amount{2, 16, 0})
	w.submit(alice, nothing)
	w.submit(alice, nothing, retry(1, 0))
	w.submit(alice, nothing)
	w.cutPower()
	w.runs("2 3")
	if w.is("1", api.Lost); w.records[0].NeverRan() || w.running[0].Attempt != 2 {
		t.Errorf("the record is %+v, and job 2 is at attempt %d", w.records[0], w.running[0].Attempt)
	}
}

func TestDependenciesFollowTheLastAttemptAndTheWholeArray(t *testing.T) {
	w := newWorld(t, amount{8, 16, 0})
	w.submit(alice, nothing, array("1-2"), retry(1, 0))
	w.submit(alice, nothing, after(queue.AfterOK, "1_1"))
	w.submit(alice, nothing, after(queue.AfterOK, "1"))
	w.submit(alice, nothing, after(queue.AfterFail, "1"))
	w.submit(alice, nothing, after(queue.AfterOK, "3"))
	w.end("1_1", api.StateFailed)
	w.waits("2", "dependency 1_1")
	w.end("1_1", api.Completed)
	w.runs("1_2 2")
	w.end("1_2", api.Timeout)
	w.end("1_2", api.Timeout)
	w.runs("2 4")
	w.is("5", api.Cancelled)
	at := slices.IndexFunc(w.records, func(r api.Record) bool { return r.Job == "3" })
	if r := w.records[at]; !r.NeverRan() || r.Ending.Cause != api.EndDependency || *r.Error != "it was submitted with --after-ok 1, and 1 has ended as timeout" {
		t.Errorf("job 3 has ended as %+v, with %q", r.Ending, *r.Error)
	}

	_, err := w.requeue(alice, api.Filter{Job: "3"}, nothing)
	refused(t, err, api.WrongState, "requeue that job first")
	done, err := w.requeue(alice, api.Filter{}, nothing)
	if must(t, err); !slices.Equal(done.IDs, []string{"1_2", "3", "5"}) {
		t.Errorf("%v were requeued", done.IDs)
	}
	w.waits("3", "dependency 1")
}

func TestAfterStartWaitsForEveryJobToStartOrToBeCancelled(t *testing.T) {
	w := newWorld(t, amount{8, 16, 0})
	w.onStart = func(r *run) { w.q.Running(r.Start) }
	w.submit(alice, nothing, array("1-2%1"))
	w.submit(alice, nothing, held)
	w.submit(alice, nothing, after(queue.AfterStart, "1_1"))
	w.submit(alice, nothing, after(queue.AfterStart, "1"))
	w.submit(alice, nothing, after(queue.AfterStart, "2"))
	w.runs("1_1 3")
	w.restart()
	w.waits("4", "dependency 1")
	w.end("1_1", api.StateFailed)
	w.runs("3 1_2 4")
	must(t, w.cancel(alice, "2"))
	w.runs("3 1_2 4 5")
}

func TestAListOfOneJobHasOnlyThatJobsSubmission(t *testing.T) {
	w := newWorld(t, amount{8, 16, 0})
	for range 10 {
		w.submit(alice, nothing, array("1-2"), held)
	}
	for _, id := range []string{"10", "10_2", "10.main", "10_2.main"} {
		if keys := w.q.Unfinished(api.Filter{Job: id}); !slices.Equal(keys, []string{w.find("10").Key}) {
			t.Errorf("%s selects %v", id, keys)
		}
	}
	if keys := w.q.Unfinished(api.Filter{Job: "10", UID: new(uint32(bob))}); len(keys) > 0 {
		t.Errorf("another user's filter selects %v", keys)
	}
}

func TestADependencyOutlastsTheOtherJobsTimeInTheQueue(t *testing.T) {
	w := newWorld(t, amount{8, 16, 0})
	w.submit(alice, nothing)
	w.submit(alice, nothing, after(queue.AfterOK, "1"), held)
	w.end("1", api.Completed)
	w.pass(w.rules.KeepCompleted)
	w.settle()
	w.restart()
	// Somebody else's request may have the id by now.
	other := w.newSubmission(bob, nothing)
	other.ID, other.Attached = "1", new(queue.Attached)
	must(t, w.offer(other))
	w.q.Leave(w.now, other)
	must(t, w.amend(alice, "2", api.Amendment{Hold: new(false)}))
	w.runs("2")
}

func TestAJobMayDependOnOneThatWasNotSubmitted(t *testing.T) {
	w := newWorld(t, amount{8, 16, 0})
	w.submit(alice, nothing, after(queue.AfterFail, "build"), func(s *queue.Submission) { s.After[0].Key = "other" })
	w.restart()
	if keys := w.find("1").Outside(); !slices.Equal(keys, []string{"other"}) {
		t.Fatalf("it waits for %v", keys)
	}
	w.q.OutsideEnded(w.now, "other", api.OutOfMemory)
	w.settle()
	w.runs("1")
}

func TestAStartIsTriedAgainOnlyIfItsFailureMayPass(t *testing.T) {
	w := newWorld(t, amount{1, 16, 0})
	fail := func(id string, err error) {
		w.q.StartFailed(w.now, w.stop(id).Start, err)
		w.settle()
	}
	w.submit(alice, nothing, array("1-5"))
	began := w.now.Mono
	for fail("1_1", errors.New("systemd is away")); !w.q.Idle(); fail("1_1", errors.New("systemd is away")) {
		w.waits("1_1", "start-failed")
		w.pass(w.wakeAt - w.now.Mono)
		w.settle()
	}
	if w.is("1", api.StateFailed); len(w.started) != 11 || w.now.Mono-began < 5*time.Minute {
		t.Errorf("it was tried %d times in %v", len(w.started), w.now.Mono-began)
	}
	w.submit(alice, nothing)
	fail("2", api.Errorf(api.Unenforceable, "no controller"))
	if r := w.records[len(w.records)-1]; r.Job != "2" || r.ExitStatus() != api.ExitFailure || *r.Error != "no controller" {
		t.Errorf("the record is %+v", r)
	}
}

func TestNothingStartsWhileTheQueueCannotBeSaved(t *testing.T) {
	w := newWorld(t, amount{1, 16, 0})
	w.q.Trouble = errors.New("the disk is full")
	w.submit(alice, nothing)
	w.waits("1", "start-failed")
	w.q.Trouble = nil
	w.settle()
	w.runs("1")
}

func TestAHugeArrayIsCancelledWithOneRecordAndSummedUp(t *testing.T) {
	w := newWorld(t, amount{2, 16, 0})
	w.submit(alice, nothing, array("0-999999"))
	w.end("1_0", api.StateFailed)
	must(t, w.cancel(alice, "1"))
	many, whole := w.records[0], w.records[1]
	if len(w.records) != 2 || many.Array.Indices != "3-999999" || !many.NeverRan() || len(w.disk["1"]) > 2000 {
		t.Errorf("there are %d records, the first for %s, and the state has %d bytes", len(w.records), many.Array.Indices, len(w.disk["1"]))
	}
	if !maps.Equal(whole.Array.States, map[api.State]int{api.Cancelled: 999999, api.StateFailed: 1}) || whole.ExitStatus() != api.ExitCancelled {
		t.Errorf("the array has ended with %v and status %d", whole.Array.States, whole.ExitStatus())
	}
}

func TestWhatCanNoLongerBeRequeuedIsDeleted(t *testing.T) {
	w := newWorld(t, amount{2, 16, 0})
	w.submit(alice, nothing)
	w.submit(alice, nothing)
	w.end("1", api.Completed)
	w.end("2", api.StateFailed)
	for _, left := range []int{1, 0} {
		w.pass(w.wakeAt - w.now.Mono)
		if w.settle(); len(w.disk) != left {
			t.Fatalf("%d are stored after %v", len(w.disk), w.now.Mono-time.Hour)
		}
	}
	if w.now.Mono-time.Hour != w.rules.KeepFailed {
		t.Errorf("the failed job was kept for %v", w.now.Mono-time.Hour)
	}
	_, err := w.requeue(alice, api.Filter{Job: "2"}, nothing)
	refused(t, err, api.WrongState, "submit it again")
}
