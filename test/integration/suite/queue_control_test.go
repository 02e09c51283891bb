//go:build guest

package suite

import (
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

func TestPendingJobCanBeHeldDelayedAndUpdated(t *testing.T) {
	withQueue(t)
	held := submit(t, "--hold --mem 32M", "true")
	awaitPending(t, held, api.PendingHeld)
	ok(t, "update", held, "--mem", "48M", "--time", "1h")
	stepmgr("update", held, "--mem", "3G").expect(t, 125, "3G")
	stepmgr("suspend", held).expect(t, 125, "pending")
	ok(t, "release", held)
	ran := awaitEnd(t, held)
	equal(t, "state", ran.State, api.Completed)
	equal(t, "its limits", []*uint64{ran.Limits.MemoryBytes, ran.Limits.TimeUSec}, []*uint64{new(uint64(48 << 20)), new(uint64(3600e6))})
	stepmgr("hold", held).expect(t, 125, "not pending")

	late := submit(t, "--begin +1h", "true")
	awaitPending(t, late, api.PendingBegin)
	begin := time.Now().Add(time.Second)
	_, err := system.Amend(t.Context(), api.Target{ID: late}, api.Amendment{Begin: &begin})
	must(t, err)
	if r := awaitEnd(t, late); r.State != api.Completed || r.Started.Before(begin) {
		t.Fatalf("want it to run after %s, have %s", begin, asJSON(r))
	}
}

func TestSlowPriorityThenTurnsThenAge(t *testing.T) {
	withQueue(t)
	configure(t, oneLicence)
	her, him := alice.inGroup(t, "stepmgr"), bob.inGroup(t, "stepmgr")
	// A new manager without a spool remembers nobody's turn from other tests.
	mustSh(t, stopManager+"; rm -rf "+spoolDir+"; systemctl start stepmgr; install -m 666 /dev/null runs")
	holder, ids := ok(t, "job", "create", "--gres", "licence"), map[string]string{}
	for _, name := range []string{"a1", "a2", "a3", "a4", "b1", "b2", "b3"} {
		ids[name] = map[byte]user{'a': her, 'b': him}[name[0]].submit(t, "--gres licence", "echo "+name+" >>runs")
	}
	her.stepmgr("update", ids["a1"], "--priority", "-5").expect(t, 0)
	her.stepmgr("update", ids["a4"], "--priority", "1").expect(t, 125, "only root")
	her.stepmgr("submit", "--priority", "1", "true").expect(t, 125, "only root")
	him.stepmgr("update", ids["a2"], "--priority", "-9").expect(t, 125, "belongs to user 1001")
	ok(t, "update", ids["b3"], "--priority", "5")
	ok(t, "cancel", holder)
	expectEnd(t, api.Completed, ids["a1"])
	equal(t, "runs", linesOf("runs"), "b3,a2,b1,a3,b2,a4,a1")
}

func TestSlowRootsHoldAndPauseOutlastARestart(t *testing.T) {
	withQueue(t)
	member, other := alice.inGroup(t, "stepmgr"), bob.inGroup(t, "stepmgr")
	member.stepmgr("queue", "pause").expect(t, 125, "only root may pause or resume")
	equal(t, "the system's queue", queueState(t), api.Queue{})
	ok(t, "queue", "pause", "new driver")
	held, paused := member.submit(t, "", "echo held >>runs"), member.submit(t, "", "echo paused >>runs")
	ok(t, "hold", held)
	ok(t, "update", paused, "--priority", "-3")
	crashManager(t)

	equal(t, "the reason", awaitPending(t, paused, api.PendingPaused).Detail, "new driver")
	equal(t, "who holds it", awaitPending(t, held, api.PendingHeld).HeldBy, new(uint32(0)))
	// This comes first. If alice has a history of her own, the next commands can start her own
	// manager, whose queue she may resume.
	member.stepmgr("queue", "resume").expect(t, 125, "only root may pause or resume")
	member.stepmgr("hold", held).expect(t, 0)
	member.stepmgr("release", held).expect(t, 125, "held by root")
	member.stepmgr("update", paused, "--priority", "0").expect(t, 125, "only root")
	awaitPending(t, paused, api.PendingPaused)
	for _, command := range []string{"hold", "release", "cancel", "requeue"} {
		other.stepmgr(command, paused).expect(t, 125, "belongs to user 1001")
	}
	member.stepmgr("run", "true").expect(t, 0)

	ok(t, "queue", "resume")
	expectEnd(t, api.Completed, paused)
	crashManager(t)
	awaitPending(t, held, api.PendingHeld)
	ok(t, "release", held)
	expectEnd(t, api.Completed, held)
	equal(t, "runs", linesOf("runs"), "paused,held")
}
