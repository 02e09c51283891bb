package unmanaged_test

import (
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/proc"
)

func TestTasksHaveTheirVariablesAndStatuses(t *testing.T) {
	r := command(t, "-n 3 --id fit --name label", `echo $STEPMGR_JOB_ID $STEPMGR_STEP_ID $STEPMGR_TASK_ID/$STEPMGR_TASK_COUNT $CUDA_VISIBLE_DEVICES; exit $STEPMGR_TASK_ID`)
	r.Env = append(r.Env, "CUDA_VISIBLE_DEVICES=5", "STEPMGR_JOB_ID=outer")
	r.start()
	lines := []string{r.line(), r.line(), r.line()}
	if slices.Sort(lines); !slices.Equal(lines, []string{"fit fit.main 0/3 5", "fit fit.main 1/3 5", "fit fit.main 2/3 5"}) {
		t.Errorf("the tasks said %q", lines)
	}
	if record, _ := r.finish(2); record.State != api.StateFailed || record.FailedTasks != 2 || record.FailedTaskSample[1].PID != record.Pids[2] || record.Name != "label" {
		t.Errorf("have %+v", record)
	}
}

func TestTasksInheritOnlyTheCallersDescriptors(t *testing.T) {
	const list = `ls /proc/$$/fd; true`
	r := command(t, "", list).after(`exec 3</dev/null; sh -c '` + list + `'; echo run`).start()
	_, rest := r.finish(0)
	if want, have, _ := strings.Cut(rest, "run\n"); have != want || !strings.Contains(have, "\n3\n") {
		t.Errorf("want the descriptors %q, have %q", want, have)
	}
}

func TestADaemonIsEndedAsAStraggler(t *testing.T) {
	for _, flags := range []string{"", "--wait-stragglers 0", "--wait-stragglers 100ms"} {
		r := start(t, "--grace 100ms "+flags, `(trap "" TERM; setsid sleep 1000 & echo $!); read _; exit 3`)
		daemon := r.process()
		await(t, "the daemon runs", func() bool { return proc.Comm(daemon.PID()) == "sleep" })
		r.proceed()
		record, rest := r.finish(3)
		if !daemon.Exited() || record.Stragglers != 1 || record.StragglerSample[0] != (api.Process{PID: daemon.PID(), Comm: "sleep"}) || !strings.Contains(rest, "ended 1 straggler") {
			t.Errorf("with %q: have %+v after %q", flags, record, rest)
		}
	}
}

func TestStragglersThatKeepForkingAreEnded(t *testing.T) {
	r := start(t, "--wait-stragglers 0 --grace 0", `trap "" TERM; (for i in $(seq 300); do setsid sleep 100 & [ $i != 10 ] || echo many; done) & read _`)
	r.expect("many")
	r.proceed()
	if record, _ := r.finish(0); record.Stragglers < 10 || len(record.StragglerSample) > 8 {
		t.Errorf("have %d stragglers: %v", record.Stragglers, record.StragglerSample)
	}
}

func TestAStragglerMayFinish(t *testing.T) {
	r := start(t, "--wait-stragglers 1h", `exec 3<&0; (read _ <&3; echo finished) & echo $$; exec sleep 1000`)
	task := r.process()
	must(t, task.Signal(syscall.SIGKILL))
	awaitReaped(t, task)
	r.proceed()
	if record, rest := r.finish(128 + 9); rest != "finished\n" || record.Stragglers != 0 || record.Ending.Cause != api.EndExit {
		t.Errorf("have %+v after %q", record, rest)
	}
}

func TestAnOrphanIsReapedAtOnceAndCounted(t *testing.T) {
	const burn = `until read -r _ _ _ _ _ _ _ _ _ _ _ _ _ user system _ </proc/$$/stat; [ $((user + system)) -ge 10 ]; do :; done`
	r := start(t, "", `(sh -c 'echo $$; `+burn+`; exec sleep 1000' &); read _`)
	orphan := r.process()
	await(t, "it has used 100 ms", func() bool { return proc.Comm(orphan.PID()) == "sleep" })
	must(t, orphan.Signal(syscall.SIGKILL))
	awaitReaped(t, orphan)
	r.proceed()
	record, _ := r.finish(0)
	used := record.Usage
	if *used.CPUUSec < 100_000 || *used.CPUUSec != *used.CPUUserUSec+*used.CPUSystemUSec || record.Stragglers != 0 {
		t.Errorf("have %d µs, and %d stragglers", *used.CPUUSec, record.Stragglers)
	}
	if used.WallUSec, used.CPUUSec, used.CPUUserUSec, used.CPUSystemUSec = nil, nil, nil, nil; used != (api.Usage{}) || record.OOM != nil || record.PidsLimitHits != nil {
		t.Errorf("the record claims what cannot be known: %+v", record)
	}
}

func TestAChildFromBeforeTheStepIsLeftAlone(t *testing.T) {
	r := command(t, "--wait-stragglers 0", "true").after(`sleep 1000 >/dev/null 2>&1 & echo $!; read _`).start()
	earlier := r.process()
	r.proceed()
	if record, _ := r.finish(0); earlier.Exited() || record.Stragglers != 0 {
		t.Errorf("it was taken for a straggler: %v", record.StragglerSample)
	}
}

func TestANestedRunEndsOnlyItsOwnProcesses(t *testing.T) {
	r := start(t, "--wait-stragglers 0", `(sleep 1000 & echo $!); read _
		stepmgr run --best-effort --wait-stragglers 0 --report inner.json -- sh -c 'sleep 1000 & sleep 1000 & exit 4'`)
	outer := r.process()
	r.proceed()
	record, _ := r.finish(4)
	if inner := r.record("inner.json"); inner.Stragglers != 2 || inner.ID == record.ID || record.Stragglers != 1 || record.StragglerSample[0].PID != outer.PID() {
		t.Errorf("%s has ended %v, and %s has ended %v", inner.ID, inner.StragglerSample, record.ID, record.StragglerSample)
	}
}

// A tracer that never waits keeps a killed process from its parent, as a hung filesystem would.
func TestRunGivesUpOnAProcessThatDoesNotGo(t *testing.T) {
	r := start(t, "--grace 0 --stuck-after 1s", "echo $$; exec sleep 1000")
	task := r.process()
	runtime.LockOSThread() // The tracer is this thread, and lets go when it ends with the test.
	must(t, unix.PtraceSeize(task.PID()))
	must(t, r.Process.Signal(syscall.SIGTERM))
	record, rest := r.finish(api.ExitFailure)
	if record.State != api.Stuck || !record.StuckItself() || record.Ended != nil || record.Signal != nil || record.Usage.CPUUSec != nil {
		t.Errorf("have %+v", record)
	}
	if !strings.Contains(rest, "what is left stays in the Slurm job") || strings.Contains(rest, "stepmgr why") {
		t.Errorf("run said %q", rest)
	}
}
