//go:build guest

package suite

import (
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

func TestQueuedJobsCountMemoryAndOneCPUEach(t *testing.T) {
	withQueue(t)
	// A guest has 2G, so it has room for one of these.
	const large = "--mem 1200M"
	unqueued, queued := newGate(t), newGate(t)
	holder := status(t, ok(t, scriptArgs("run --detach "+large, unqueued.wait)...)).Job
	waiting := submit(t, large, queued.wait)
	wait := awaitPending(t, waiting, api.PendingResources)
	equal(t, "what it lacks", wait.Resource, "mem")
	equal(t, "who holds it", wait.Jobs, []api.JobRef{{ID: holder}})
	stepmgr("submit", "--mem", "3G", "true").expect(t, 125, "3G")
	stepmgr("submit", "--cpus", "3", "true").expect(t, 125, "only 2")

	// The holder's end frees a CPU too, so this one delays nobody.
	passing := submit(t, "", queued.wait)
	awaitState(t, passing, api.Running)
	third := submit(t, "", "true")
	equal(t, "what a third job lacks", awaitPending(t, third, api.PendingResources).Resource, "cpus")
	unqueued.open()
	awaitState(t, waiting, api.Running)
	awaitPending(t, third, api.PendingResources)
	queued.open()
	expectEnd(t, api.Completed, waiting, passing, third)
}

func TestCeilingHoldsBackOnlyItsUser(t *testing.T) {
	withQueue(t)
	withGPUs(t, twoGPUs+"per_user: {gres: 'gpu:1'}")
	her, him, busy := alice.inGroup(t, "stepmgr"), bob.inGroup(t, "stepmgr"), newGate(t)
	first, second := her.submit(t, "--gres gpu", busy.wait), her.submit(t, "--gres gpu", "true")
	equal(t, "who holds it", awaitPending(t, second, api.PendingCeiling).Jobs, []api.JobRef{{ID: first, UID: alice.uid}})
	her.stepmgr("submit", "--gres", "gpu:2", "true").expect(t, 125, "gpu:1")
	expectEnd(t, api.Completed, him.submit(t, "--gres gpu", "true"))
	awaitPending(t, second, api.PendingCeiling)
	busy.open()
	expectEnd(t, api.Completed, first, second)
}

func TestOnlyAShortJobPassesALargeOne(t *testing.T) {
	withQueue(t)
	withGPUs(t, twoGPUs)
	member, busy := alice.inGroup(t, "stepmgr"), newGate(t)
	holder := awaitState(t, submit(t, "--gres gpu --time 1h", busy.wait), api.Running)
	large := submit(t, "--gres gpu:2", "echo large >>runs")
	expected := awaitPending(t, large, api.PendingResources).ExpectedStart
	if expected == nil || expected.Sub(holder.Started.Add(time.Hour)).Abs() > time.Minute {
		t.Fatalf("want a start an hour after %s, have %v", holder.Started, expected)
	}
	endless := submit(t, "--gres gpu", "echo endless >>runs")
	equal(t, "whom it may not pass", awaitPending(t, endless, api.PendingTurn).Jobs, []api.JobRef{{ID: large}})
	member.stepmgr("run", "--gres", "gpu", "touch", "ran").expect(t, 125, "job "+large+" waits in the queue", "run --queue")
	expectEnd(t, api.Completed, submit(t, "--gres gpu --time 10m", "echo short >>runs"))
	busy.open()
	expectEnd(t, api.Completed, large, endless)
	equal(t, "runs", linesOf("runs"), "short,large,endless")
}

func TestDependencyIsMetOrEndsTheJob(t *testing.T) {
	withQueue(t)
	busy := newGate(t)
	failing := submit(t, "", busy.wait+"; exit 1")
	broken := submit(t, "--after-ok "+failing, "echo broken >>runs")
	behindBroken := submit(t, "--after-ok "+broken, "echo behind >>runs")
	rescue := submit(t, "--after-fail "+failing, "echo rescue >>runs")
	last := submit(t, "--after "+broken+","+rescue, "echo last >>runs")
	equal(t, "what it depends on", awaitPending(t, rescue, api.PendingDependency).Jobs, []api.JobRef{{ID: failing}})
	stepmgr("submit", "--after", "absent", "true").expect(t, 125, "--after", "absent")

	busy.open()
	expectEnd(t, api.Completed, last)
	equal(t, "runs", linesOf("runs"), "rescue,last")
	for _, id := range []string{broken, behindBroken} {
		if r := awaitEnd(t, id); r.State != api.Cancelled || !r.NeverRan() || r.Ending.Cause != api.EndDependency {
			t.Fatalf("want an end by its dependency, have %s", asJSON(r))
		}
	}
	contains(t, ok(t, "why", broken), "--after-ok "+failing+", and "+failing+" has ended as failed")
	stepmgr("submit", "--after-ok", failing, "true").expect(t, 0, failing+" has ended as failed")
}

func TestSlowDependencyOnAJobThatWasNotSubmitted(t *testing.T) {
	withQueue(t)
	busy := newGate(t)
	outside := startScript(t, "", api.Limits{}, busy.wait)
	met, broken := submit(t, "--after-ok "+outside.Job, "echo met >>runs"), submit(t, "--after-fail "+outside.Job, "echo broken >>runs")
	awaitPending(t, met, api.PendingDependency)
	mustSh(t, stopManager)
	busy.open()
	awaitGone(t, outside.Pids[0])
	mustSh(t, "systemctl start stepmgr")
	expectEnd(t, api.Completed, met)
	expectEnd(t, api.Cancelled, broken)
	expectEnd(t, api.Completed, submit(t, "--after-ok "+outside.Job, "echo late >>runs"))
	equal(t, "runs", linesOf("runs"), "met,late")
}
