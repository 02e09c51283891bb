//go:build guest

package suite

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
)

const (
	// twoGPUs is a pool of as many stand-ins as a guest has CPUs.
	twoGPUs = "gres: [{name: gpu, files: '/dev/gpu[0-1]'}]\n"
	// oneLicence lets one job that asks for it run at a time, and needs no device.
	oneLicence = "gres: [{name: licence, count: 1}]\n"
	spoolDir   = "/var/lib/stepmgr/queue"
)

// withQueue is withService for a test that must leave no job pending.
func withQueue(t *testing.T) {
	t.Helper()
	withService(t)
	t.Cleanup(func() {
		if !t.Failed() {
			equal(t, "the queue that is left", queueState(t), api.Queue{})
		}
	})
}

func queueState(t testing.TB) api.Queue {
	t.Helper()
	state, err := system.Queue(context.Background()) // The test's own context has ended by the time cleanups run.
	must(t, err)
	return state
}

// scriptArgs is the command line of a command that takes flags and runs a shell script.
func scriptArgs(commandAndFlags, script string) []string {
	return append(strings.Fields(commandAndFlags), "--", "sh", "-c", script)
}

// submit queues a shell script, and returns the job's id.
func submit(t testing.TB, flags, script string) string {
	t.Helper()
	return ok(t, scriptArgs("submit "+flags, script)...)
}

func (u user) submit(t testing.TB, flags, script string) string {
	t.Helper()
	return u.stepmgr(scriptArgs("submit "+flags, script)...).expect(t, 0).out()
}

// A gate holds back the scripts that wait at it, until the test opens it.
type gate struct {
	// wait is a command for a script in the test's directory.
	wait string
	lock *os.File
}

func newGate(t testing.TB) gate {
	t.Helper()
	lock, err := os.CreateTemp(".", "gate")
	must(t, err)
	t.Cleanup(func() { lock.Close() })
	must(t, lock.Chmod(0o644))
	must(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	return gate{"flock -s " + lock.Name() + " true", lock}
}

func (g gate) open() { g.lock.Close() }

// awaitPending waits until a job is pending for a reason, and returns what it waits for.
func awaitPending(t testing.TB, id string, reason api.PendingReason) api.Wait {
	t.Helper()
	var record api.Record
	eventually(t, func() (err error) {
		record, err = system.Status(t.Context(), api.Target{ID: id})
		if err == nil && record.State.Final() {
			t.Fatalf("want it to wait for %q, have %s", reason, asJSON(record))
		} else if err == nil && (record.State != api.Pending || record.Pending.Reason != reason) {
			err = fmt.Errorf("want it to wait for %q, have %s", reason, asJSON(record))
		}
		return err
	})
	return *record.Pending
}

// expectEnd waits for jobs or arrays, which must all end in one state.
func expectEnd(t testing.TB, want api.State, ids ...string) {
	t.Helper()
	for _, id := range ids {
		if record := awaitEnd(t, id); record.State != want {
			t.Fatalf("want %s, have %s", want, asJSON(record))
		}
	}
}

// awaitEnd is finalRecord for a job that a fault could leave pending for ever.
func awaitEnd(t testing.TB, id string) api.Record {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	record, err := system.Wait(ctx, api.Target{ID: id}, nil)
	if err != nil {
		t.Fatalf("waiting for %s: %v\n%s", id, err, stepmgr("why", id))
	}
	return record
}

// attempts returns the history of a job's main step, oldest first.
func attempts(t testing.TB, id string) (records []api.Record) {
	t.Helper()
	must(t, system.History(t.Context(), api.Filter{Job: id + "." + api.MainStep}, func(r api.Record) error {
		records = append(records, r)
		return nil
	}))
	slices.Reverse(records)
	return records
}

// linesOf joins the lines of a file with commas. A file that is not there has none.
func linesOf(path string) string {
	text, _ := os.ReadFile(path)
	return strings.ReplaceAll(strings.TrimSpace(string(text)), "\n", ",")
}

func awaitLines(t testing.TB, path, want string) {
	t.Helper()
	eventually(t, func() error {
		if have := linesOf(path); have != want {
			return fmt.Errorf("want %q in %s, have %q", want, path, have)
		}
		return nil
	})
}

// crashManager kills the service's manager, and waits for the next.
func crashManager(t testing.TB) {
	t.Helper()
	old := managerPID(t)
	must(t, unix.Kill(old, unix.SIGKILL))
	awaitGone(t, old)
	queueState(t)
}

func TestCoreSubmittedJobStartsWhenItFits(t *testing.T) {
	withQueue(t)
	withGPUs(t, twoGPUs)
	member, busy := alice.inGroup(t, "stepmgr"), newGate(t)
	first := submit(t, "--gres gpu:2", busy.wait)
	t.Setenv("TYPED", "at the submission")
	second := member.submit(t, "--gres gpu --mem 64M", "echo $(id -un) $TYPED $("+tryGPUs+") >seen; exit 3")
	wait := awaitPending(t, second, api.PendingResources)
	equal(t, "what it lacks", wait.Resource, "gres")
	equal(t, "who holds it", wait.Jobs, []api.JobRef{{ID: first}})
	contains(t, ok(t, "why", second), "gpu", first)
	stepmgr("submit", "--gres", "gpu:3", "true").expect(t, 125, "more than the node can give")

	awaitState(t, first, api.Running)
	crashManager(t)
	awaitPending(t, second, api.PendingResources)
	busy.open()
	stepmgr("wait", first, second).expect(t, 3)
	equal(t, "what it saw", linesOf("seen"), "alice at the submission 02345")
	before, after := awaitEnd(t, first), awaitEnd(t, second)
	equal(t, "its limit", after.Limits.MemoryBytes, new(uint64(64<<20)))
	if after.Started.Before(*before.Ended) {
		t.Fatalf("%s started at %s, and %s ended only at %s", second, after.Started, first, before.Ended)
	}
}

func TestArrayRunsEachIndexOnceAndFewAtATime(t *testing.T) {
	withQueue(t)
	busy := newGate(t)
	array := submit(t, "--array 1-7:2%1 -o out-%A-%a",
		"echo $STEPMGR_JOB_ID $STEPMGR_ARRAY_ID $STEPMGR_ARRAY_INDEX $STEPMGR_ATTEMPT $STEPMGR_TASK_COUNT; echo $STEPMGR_ARRAY_INDEX >>runs; "+
			busy.wait+"; exit $((STEPMGR_ARRAY_INDEX == 3 ? 4 : 0))")
	awaitLines(t, "runs", "1")
	awaitPending(t, array+"_3", api.PendingArrayLimit)
	listed := decode[[]api.Record](t, ok(t, "list", "--json", "--state", "pending"))
	equal(t, "lines for the pending jobs", len(listed), 1)
	equal(t, "their count", listed[0].Array.Count, 3)
	ok(t, "cancel", array+"_5")

	busy.open()
	stepmgr("wait", array).expect(t, 143)
	equal(t, "runs", linesOf("runs"), "1,3,7")
	equal(t, "the variables", linesOf("out-"+array+"-7"), array+"_7 "+array+" 7 1 1")
	equal(t, "the states", awaitEnd(t, array).Array.States, map[api.State]int{api.Completed: 2, api.StateFailed: 1, api.Cancelled: 1})
}

func TestFinishedHookHearsOfJobsThatRanAndThatDidNot(t *testing.T) {
	withQueue(t)
	log, err := filepath.Abs("hooks.log")
	must(t, err)
	configure(t, fmt.Sprintf(`hooks: {finished: [/bin/sh, -c, 'echo $STEPMGR_JOB_ID $STEPMGR_JOB_NAME $STEPMGR_ATTEMPT $STEPMGR_STATE $STEPMGR_EXIT_STATUS >>"$0"', %s]}`, log))
	failing := submit(t, "--name failing", "stepmgr run true; exit 3")
	awaitLines(t, log, failing+" failing 1 failed 3")
	held := submit(t, "--name held --hold", "true")
	ok(t, "cancel", held)
	awaitLines(t, log, failing+" failing 1 failed 3,"+held+" held 1 cancelled 143")
}
