package anchor

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

func TestStatusesComeByRank(t *testing.T) {
	t.Run("as this kernel needs", func(t *testing.T) { testStatuses(t, !proc.ZombiesShowTrueStatus()) })
	t.Run("as an old kernel needs", func(t *testing.T) { testStatuses(t, true) })
}

func testStatuses(t *testing.T, reapOnZero bool) {
	spec := script(t, 4, "case $STEPMGR_TASK_ID in 0) exec sleep 600;; 1) exit 0;; 2) exit 255;; 3) kill -USR1 $$;; esac")
	spec.Detach.ReapOnZero = reapOnZero
	a, tasks := startHeld(t, spec)
	must(t, Release(a.Process))
	for _, task := range tasks[1:] {
		must(t, task.Wait(patient(t)))
	}
	if statuses, err := Statuses(brief(t), a.Process, 4); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("while a task runs: %#x, %v", statuses, err)
	}
	must(t, tasks[0].Signal(unix.SIGKILL))
	for range 2 {
		want := []uint32{uint32(unix.SIGKILL), 0, 255 << 8, uint32(unix.SIGUSR1)}
		if statuses, err := Statuses(patient(t), a.Process, 4); !slices.Equal(statuses, want) || err != nil {
			t.Errorf("want %#x, have %#x, %v", want, statuses, err)
		}
	}
	if zombies := children(t, a.Process.PID()); len(zombies) < 3 || slices.Contains(zombies, tasks[1].PID()) == reapOnZero {
		t.Errorf("the anchor has the children %v", zombies)
	}
}

func TestStoppedAnchorAnswersOnceContinued(t *testing.T) {
	a, tasks := startHeld(t, script(t, 1, "exit 3"))
	must(t, a.Process.Signal(unix.SIGSTOP))
	eventually(t, "the anchor is stopped", func() bool { stat, _ := a.Process.Stat(); return stat.State == "T" })
	must(t, Release(a.Process))
	must(t, tasks[0].Wait(patient(t)))
	if statuses, err := Statuses(brief(t), a.Process, 1); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("from a stopped anchor: %#x, %v", statuses, err)
	}
	must(t, a.Process.Signal(unix.SIGCONT))
	if statuses, err := Statuses(patient(t), a.Process, 1); !slices.Equal(statuses, []uint32{3 << 8}) || err != nil {
		t.Errorf("have %#x, %v", statuses, err)
	}
}

func TestNoStatusesAreMadeUp(t *testing.T) {
	refuses := func(what string, anchor *proc.Handle) {
		t.Helper()
		if statuses, err := Statuses(patient(t), anchor, 1); !errors.Is(err, ErrNoStatuses) {
			t.Errorf("%s: %#x, %v", what, statuses, err)
		}
	}
	taskless, _ := startHeld(t, hold.Spec{})
	refuses("an anchor without the file, as in the released version", taskless.Process)

	dying, _ := startHeld(t, script(t, 1, "true"))
	context.AfterFunc(brief(t), func() { _ = dying.Process.Signal(unix.SIGKILL) })
	refuses("an anchor that dies during the wait", dying.Process)
	refuses("a dead anchor", dying.Process)
	must(t, Stop(patient(t), dying.Process))
	refuses("a reaped anchor", dying.Process)

	zeros, err := os.Create(t.TempDir() + "/zeros")
	must(t, err)
	defer zeros.Close()
	must(t, zeros.Truncate(4))
	other := exec.Command("sleep", "600")
	other.ExtraFiles = slices.Repeat([]*os.File{zeros}, hold.DoneFD)
	must(t, other.Start())
	handle, _, err := proc.Pin(other.Process.Pid)
	must(t, err)
	defer handle.Close()
	refuses("another file under the same number", handle)
	must(t, Stop(patient(t), handle))
}

// withoutDescriptors keeps the process from opening any file until end is called.
func withoutDescriptors(t *testing.T) (end func()) {
	t.Helper()
	var limit unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}))
	end = func() { _ = unix.Setrlimit(unix.RLIMIT_NOFILE, &limit) }
	t.Cleanup(end)
	return end
}

func TestShortageOfDescriptorsOnlyDelays(t *testing.T) {
	a, _ := startHeld(t, script(t, 1, "exit 3"))
	end := withoutDescriptors(t)
	if err := Release(a.Process); !proc.IsShortage(err) {
		t.Errorf("the release: %v", err)
	}
	if _, err := launcher.Start(patient(t), hold.Spec{}); !proc.IsShortage(err) {
		t.Errorf("a start: %v", err)
	}
	end()
	must(t, Release(a.Process))

	context.AfterFunc(brief(t), withoutDescriptors(t))
	if statuses, err := Statuses(patient(t), a.Process, 1); !slices.Equal(statuses, []uint32{3 << 8}) || err != nil {
		t.Errorf("have %#x, %v", statuses, err)
	}

	held, tasks := startHeld(t, script(t, 1, "true"))
	context.AfterFunc(brief(t), withoutDescriptors(t))
	later := proc.Open(held.Process.ID())
	defer later.Close()
	if must(t, Discard(patient(t), later)); !held.Process.Exited() || !tasks[0].Exited() {
		t.Error("the anchor or its task outlived Discard")
	}
}
