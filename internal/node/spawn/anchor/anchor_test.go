package anchor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

// awaitRest waits until an anchor has closed its socket, which is the last part of its start.
func awaitRest(t *testing.T, a *Anchor) {
	t.Helper()
	eventually(t, "the anchor is at rest", func() bool {
		files, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", a.Process.PID()))
		stat, _ := a.Process.Stat()
		return (len(files) == 3 || len(files) == 8) && stat.State == "S"
	})
}

func TestAnchorOutlivesItsManagerOnlyAfterStay(t *testing.T) {
	unsaved := start(t, script(t, 2, "true"))
	unsaved.Close()
	must(t, unsaved.Process.Wait(patient(t)))

	saved := start(t, script(t, 2, "true"))
	must(t, saved.Stay())
	saved.Close()
	awaitRest(t, saved)
	if forked := children(t, saved.Process.PID()); len(forked) > 0 {
		t.Errorf("it forked %v unasked", forked)
	}
}

func TestAnchorIsSmallAndDeaf(t *testing.T) {
	spec := script(t, 1, "true")
	spec.Env = []string{"BIG=" + strings.Repeat("x", 100<<10)}
	a, _ := startHeld(t, spec)
	awaitRest(t, a)
	for _, sig := range []unix.Signal{unix.SIGTERM, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGSEGV} {
		must(t, a.Process.Signal(sig))
	}
	must(t, Release(a.Process))
	_, err := Statuses(patient(t), a.Process, 1)
	must(t, err)
	rollup, err := proc.Read(a.Process.PID(), "smaps_rollup")
	must(t, err)
	var kilobytes int
	_, after, _ := strings.Cut(rollup, "Anonymous:")
	_, err = fmt.Sscan(after, &kilobytes)
	must(t, err)
	if pages := kilobytes << 10 / os.Getpagesize(); pages > 16 {
		t.Errorf("the anchor keeps %d pages", pages)
	}
}

func TestDiscardNeedsNoListOfTasks(t *testing.T) {
	spec := script(t, 3, "true")
	a, tasks := startHeld(t, spec)
	_, neighbours := startHeld(t, script(t, 1, "true"))
	// A stopped task does not notice that its gate has closed.
	for _, task := range tasks {
		must(t, task.Signal(unix.SIGSTOP))
	}
	// The first manager may have died after it had killed the anchor.
	must(t, kill(patient(t), a.Process))
	for range 2 {
		must(t, Discard(patient(t), proc.Open(a.Process.ID())))
	}
	for rank, task := range tasks {
		if !task.Exited() {
			t.Errorf("task %d lives", rank)
		}
	}
	if stat, err := a.Process.Stat(); !stat.Dead() || err != nil {
		t.Errorf("want the anchor unreaped, have %+v, %v", stat, err)
	}
	if files, _ := os.ReadDir(spec.Detach.Dir); len(files) > 0 || neighbours[0].Exited() {
		t.Errorf("the tasks made %v, or another anchor's task has died", files)
	}
}

func TestDiscardSparesAnAnchorThatReusesThePid(t *testing.T) {
	a, tasks := startHeld(t, script(t, 1, "true"))
	must(t, Discard(patient(t), proc.Open(proc.ID{PID: a.Process.PID(), Start: a.Process.ID().Start - 1})))
	must(t, Discard(patient(t), proc.Open(proc.ID{})))
	if a.Process.Exited() || tasks[0].Exited() {
		t.Error("the anchor or its task has died")
	}
}

func TestForkThatFailsLeavesNoTask(t *testing.T) {
	a := start(t, script(t, 5, "true"))
	must(t, a.Stay())
	// The forks fit within this, and the anchor's own descriptors do not.
	must(t, unix.Prlimit(a.Process.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: hold.GateFD, Max: hold.GateFD}, nil))
	if tasks, err := a.Fork(patient(t)); err == nil {
		t.Errorf("have the tasks %v", tasks)
	}
	if left := children(t, a.Process.PID()); len(left) > 0 || a.Process.Exited() {
		t.Errorf("%v are left, or the anchor is not", left)
	}
}

func TestPlanThatDoesNotFitIsALackOfMemory(t *testing.T) {
	a := start(t, script(t, 1, "true"))
	must(t, unix.Prlimit(a.Process.PID(), unix.RLIMIT_AS, &unix.Rlimit{}, nil))
	must(t, a.Stay())
	if tasks, err := a.Fork(patient(t)); !errors.Is(err, ErrNoMemory) {
		t.Errorf("have %v, %v", tasks, err)
	}
}

func TestForkGivesUpOnAnAnchorThatHangs(t *testing.T) {
	a := start(t, script(t, 1, "true"))
	must(t, a.Process.Signal(unix.SIGSTOP))
	must(t, a.Stay())
	if tasks, err := a.Fork(brief(t)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("have %v, %v", tasks, err)
	}
}

func TestForkRestoresTheOOMScore(t *testing.T) {
	a := start(t, script(t, 1, "true"))
	must(t, proc.SetOOMScoreAdj(a.Process.PID(), 900))
	must(t, a.Stay())
	tasks, err := a.Fork(patient(t))
	must(t, err)
	for _, process := range append(tasks, a.Process) {
		if score, err := proc.Read(process.PID(), "oom_score_adj"); score != "900\n" {
			t.Errorf("process %d has %q, %v", process.PID(), score, err)
		}
	}
}

func TestLauncherThatDiesIsReplaced(t *testing.T) {
	earlier, _ := startHeld(t, script(t, 1, "exit 3"))
	first, _, err := proc.Pin(launcher.helper.pid)
	must(t, err)
	defer first.Close()
	must(t, kill(patient(t), first))
	if statuses, _ := run(t, script(t, 1, "exit 4")); statuses[0] != 4<<8 {
		t.Errorf("a later step has %#x", statuses)
	}
	must(t, Release(earlier.Process))
	if statuses, err := Statuses(patient(t), earlier.Process, 1); err != nil || statuses[0] != 3<<8 {
		t.Errorf("an earlier step has %#x, %v", statuses, err)
	}
	eventually(t, "the launcher is reaped", func() bool { _, err := first.Stat(); return errors.Is(err, proc.ErrGone) })
}
