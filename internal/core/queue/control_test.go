package queue_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/access"
)

func asUser(uid uint32) access.Caller { return access.Caller{UID: uid} }

func TestAUserCannotUndoWhatRootHasDecided(t *testing.T) {
	w := newWorld(t, amount{1, 16, 0})
	w.submit(alice, nothing)
	w.submit(alice, nothing)
	refused(t, w.amend(bob, "2", api.Amendment{Hold: new(true)}), api.AccessDenied, "belongs to user 1001")
	refused(t, w.cancel(bob, "2"), api.AccessDenied, "belongs to user 1001")
	refused(t, w.amend(alice, "2", api.Amendment{Priority: new(1)}), api.AccessDenied, "only root")
	must(t, w.amend(root, "2", api.Amendment{Hold: new(true), Priority: new(-5)}))
	must(t, w.amend(alice, "2", api.Amendment{Hold: new(true)}))
	refused(t, w.amend(alice, "2", api.Amendment{Hold: new(false)}), api.AccessDenied, "held by root")
	refused(t, w.amend(alice, "2", api.Amendment{Priority: new(0)}), api.AccessDenied, "above -5")
	refused(t, w.amend(alice, "1", api.Amendment{Hold: new(true)}), api.WrongState, "1 is not pending")
}

func TestAChangeIsMadeInAllOrInNothing(t *testing.T) {
	w := newWorld(t, amount{2, 16, 0})
	w.submit(alice, cpus(1, 0), array("1-4"), held)
	refused(t, w.amend(alice, "1", api.Amendment{Hold: new(false), Priority: new(-1), Limits: amount{mem: 99}.limits(0)}), api.InvalidArgument, "never start")
	refused(t, w.amend(alice, "1_2", api.Amendment{Priority: new(-1)}), api.InvalidArgument, "whole array")
	if w.runs(""); w.record("1").Priority != 0 {
		t.Error("the priority has changed")
	}
	must(t, w.amend(alice, "1_3", api.Amendment{Hold: new(false), Limits: cpus(2, 0)}))
	if w.runs("1_3"); *w.running[0].holding.Limits.CPUs != 2 || *w.record("1_4").Limits.CPUs != 1 {
		t.Error("the new limits are not those of the one job")
	}
	if want := []string{"JobQueued 1", "JobChanged 1_3"}; !slices.Equal(w.events, want) {
		t.Errorf("the events were %q", w.events)
	}
}

func TestBeginHasTheQueueLookAgain(t *testing.T) {
	w := newWorld(t, amount{2, 16, 0})
	w.submit(alice, nothing, held)
	begin := w.now.Wall.Add(100 * time.Second)
	must(t, w.amend(alice, "1", api.Amendment{Hold: new(false), Begin: &begin}))
	for len(w.running) == 0 {
		w.waits("1", "begin")
		w.pass(w.wakeAt - w.now.Mono)
		w.settle()
	}
	if !w.now.Wall.Equal(begin) {
		t.Errorf("it has started at %v", w.now.Wall)
	}
}

func TestRequeueTakesOneJobInAnyStateAndOfManyOnlyTheUnsuccessful(t *testing.T) {
	w := newWorld(t, amount{4, 16, 0})
	w.submit(alice, nothing, array("1-4"))
	w.end("1_1", api.Completed)
	w.end("1_2", api.StateFailed)
	w.end("1_3", api.Timeout)
	if done, err := w.requeue(bob, api.Filter{}, nothing); done.Count != 0 || err != nil {
		t.Errorf("bob has requeued %v, %v", done.IDs, err)
	}
	for _, c := range []struct {
		filter api.Filter
		want   string
	}{{api.Filter{Job: "1"}, "1_[2-3]"}, {api.Filter{Job: "1_1"}, "1_1"}, {api.Filter{Job: "1_4"}, "1_4"}} {
		if done, err := w.requeue(alice, c.filter, amount{mem: 2}.limits(0)); err != nil || !slices.Equal(done.IDs, []string{c.want}) {
			t.Errorf("%+v has requeued %v, %v", c.filter, done.IDs, err)
		}
	}
	w.runs("1_2 1_3 1_1 1_4")
	for _, r := range w.running {
		if r.Attempt != 2 || *r.holding.Limits.MemoryBytes != 2*gibibyte {
			t.Errorf("%s is at attempt %d with %v", r.JobID, r.Attempt, r.holding.Limits)
		}
	}
}

func TestEachUsersSubmissionsAreBounded(t *testing.T) {
	w := newWorld(t, amount{1, 16, 0})
	w.rules.MaxUnfinished, w.rules.MaxBytes = 2, 3500
	w.configure()
	w.submit(alice, nothing)
	w.submit(alice, nothing, array("0-99999"), held)
	refused(t, w.offer(w.newSubmission(alice, nothing)), api.TooMany, "per_user.pending allows")
	w.submit(bob, nothing, held)
	w.end("1", api.StateFailed)

	large := w.newSubmission(alice, nothing)
	large.Bytes = 2501
	if refused(t, w.offer(large), api.TooMany, "per_user.pending_bytes"); w.q.ByKey("key1") == nil {
		t.Error("a finished job has made room in vain")
	}
	large.Bytes = 2500
	must(t, w.offer(large))
	if w.settle(); w.disk["1"] != nil {
		t.Error("the finished job has not made room")
	}
}

func TestRootsHoldOutlastsACancelAndARequeue(t *testing.T) {
	w := newWorld(t, amount{1, 16, 0})
	w.submit(alice, nothing, held)
	must(t, w.amend(root, "1", api.Amendment{Hold: new(true)}))
	must(t, w.cancel(alice, "1"))
	_, err := w.requeue(alice, api.Filter{Job: "1"}, nothing)
	must(t, err)
	refused(t, w.amend(alice, "1", api.Amendment{Hold: new(false)}), api.AccessDenied, "held by root")
}

func TestTheKeyOfASubmissionsRequestNamesNoJob(t *testing.T) {
	w := newWorld(t, amount{1, 16, 0})
	w.submit(alice, nothing)
	if _, found := w.q.Find(api.Target{Key: "key1"}); found {
		t.Error("a step that has that key would be taken for the submission")
	}
}
