//go:build guest

package suite

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
)

// outcomes lists how each attempt of a job has ended, with its limit on memory.
func outcomes(t *testing.T, id string) (all []string) {
	t.Helper()
	for _, r := range attempts(t, id) {
		all = append(all, fmt.Sprintf("%d %s %dM", r.Attempt, r.State, *r.Limits.MemoryBytes>>20))
	}
	return all
}

func TestOnlyAnOverrunGrowsTheMemoryOfARetry(t *testing.T) {
	withQueue(t)
	quietKernel(t)
	job := submit(t, "--mem 16M --retry 5 --retry-mem 4", "[ $STEPMGR_ATTEMPT != 1 ] || exit 137; dd if=/dev/zero of=/dev/null bs=30M count=1")
	stepmgr("wait", job).expect(t, 0)
	equal(t, "attempts", outcomes(t, job), []string{"1 failed 16M", "2 out-of-memory 16M", "3 completed 64M"})
}

func TestSlowRetriesEndAndStayBelowTheCeiling(t *testing.T) {
	withQueue(t)
	quietKernel(t)
	configure(t, "per_user: {mem: 40M}")
	member := alice.inGroup(t, "stepmgr")
	greedy := member.submit(t, "--mem 16M --retry 2 --retry-mem 2", overrun)
	next := submit(t, "--after-fail "+greedy, "true")
	stepmgr("wait", greedy).expect(t, 137)
	equal(t, "attempts", outcomes(t, greedy), []string{"1 out-of-memory 16M", "2 out-of-memory 32M", "3 out-of-memory 40M"})
	if started, ended := awaitEnd(t, next).Started, awaitEnd(t, greedy).Ended; started.Before(*ended) {
		t.Fatalf("its dependent started at %s, before the last attempt ended at %s", started, ended)
	}

	cancelled := member.submit(t, "--mem 16M --retry 2", "exec sleep 600")
	awaitState(t, cancelled, api.Running)
	ok(t, "cancel", cancelled)
	expectEnd(t, api.Cancelled, cancelled)
	equal(t, "attempts of a cancelled job", outcomes(t, cancelled), []string{"1 cancelled 16M"})
}

func TestRequeueOfARunningJob(t *testing.T) {
	withQueue(t)
	job := submit(t, "--mem 16M", "echo $STEPMGR_ATTEMPT >>runs; [ $STEPMGR_ATTEMPT = 2 ] || exec sleep 600")
	awaitLines(t, "runs", "1")
	equal(t, "what it prints", ok(t, "requeue", job, "--mem", "32M"), job)
	expectEnd(t, api.Completed, job)
	equal(t, "attempts", outcomes(t, job), []string{"1 cancelled 16M", "2 completed 32M"})
}

func TestSlowRequeueOfAllThatFailed(t *testing.T) {
	withQueue(t)
	her, him := alice.inGroup(t, "stepmgr"), bob.inGroup(t, "stepmgr")
	const name = "--name requeued-together"
	array := her.submit(t, name+" --array 0-2", "echo $STEPMGR_ARRAY_INDEX:$STEPMGR_ATTEMPT >>runs.hers; [ -e fixed ] || [ $STEPMGR_ARRAY_INDEX = 1 ]")
	his := him.submit(t, name, "echo $STEPMGR_ATTEMPT >>runs.his; [ -e fixed ]")
	expectEnd(t, api.StateFailed, array, his)
	crashManager(t)
	mustSh(t, "touch fixed")
	her.stepmgr(strings.Fields("requeue --state failed "+name)...).expect(t, 0)
	expectEnd(t, api.Completed, array)
	equal(t, "her runs", mustSh(t, "sort runs.hers | xargs"), "0:1 0:2 1:1 2:1 2:2")
	expectEnd(t, api.StateFailed, his)
	equal(t, "what root requeues", ok(t, strings.Fields("requeue "+name)...), his)
	expectEnd(t, api.Completed, his)
	equal(t, "his runs", linesOf("runs.his"), "1,2")

	unqueued := startScript(t, "", api.Limits{}, "false").Job
	expectEnd(t, api.StateFailed, unqueued)
	stepmgr("requeue", unqueued).expect(t, 125, "only a submitted job")
}

func TestWarningReachesOnlyTheTasksAndOnce(t *testing.T) {
	withQueue(t)
	// The child dies of the signal if it gets it. The task goes on until the child has gone.
	job := submit(t, "--time 1h --signal USR1@10m", "trap 'echo warned >>signals' USR1; trap 'echo flushed >>signals' USR2; sleep 600 & echo $! >child; while kill -0 $!; do wait; done")
	child := awaitPID(t, "child")
	task := awaitState(t, job+".main", api.Running).Pids[0]
	equal(t, "signals long before the limit", linesOf("signals"), "")
	ok(t, "update", job, "--time", "601s")
	awaitLines(t, "signals", "warned")
	crashManager(t)
	equal(t, "the child is alive", alive(child), true)
	// A shell runs its traps in the order of the signals' numbers, so a second warning would come first.
	must(t, unix.Kill(task, unix.SIGUSR2))
	awaitLines(t, "signals", "warned,flushed")
	ok(t, "cancel", job)
}

func TestOnOOMTermLetsTheRestSaveItsWork(t *testing.T) {
	withQueue(t)
	quietKernel(t)
	job := submit(t, "--mem 16M --on-oom term --grace 1h", "trap 'echo saved >checkpoint; exit 0' TERM; sleep 600 & "+overrun+"; wait")
	record := awaitEnd(t, job)
	equal(t, "state", record.State, api.OutOfMemory)
	equal(t, "the cause", record.Ending.Cause, api.EndOOMTerm)
	equal(t, "the checkpoint", linesOf("checkpoint"), "saved")
}
