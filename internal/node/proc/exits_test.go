package proc

import (
	"context"
	"os/exec"
	"testing"
)

func pinnedSleeper(t *testing.T) (*exec.Cmd, *Handle) {
	child := exec.Command("sleep", "600")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = child.Process.Kill(), child.Wait() })
	h, _, err := Pin(child.Process.Pid)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(h.Close)
	return child, h
}

// There are more processes than one wait returns, and each third has no pidfd.
func TestAnExitWatcherTellsOfEachExitOnce(t *testing.T) {
	const processes = 60
	var watcher ExitWatcher
	exits := make(chan *Handle, 2*processes)
	_, survivor := pinnedSleeper(t)
	watcher.AfterExit(t.Context(), survivor, func() { exits <- survivor })
	ended, cancel := context.WithCancel(t.Context())
	unwanted, h := pinnedSleeper(t)
	watcher.AfterExit(ended, h, func() { exits <- h })
	cancel()
	_ = unwanted.Process.Kill()

	children := map[*Handle]*exec.Cmd{}
	for i := range processes {
		child, h := pinnedSleeper(t)
		if children[h] = child; i%3 == 0 {
			h.CloseIfScarce(0)
		}
		if i%4 == 0 { // This one has exited before it is watched.
			_ = child.Process.Kill()
			_ = h.Wait(t.Context())
		}
		watcher.AfterExit(t.Context(), h, func() { exits <- h })
	}
	for _, child := range children {
		_ = child.Process.Kill()
	}
	for range processes {
		h := <-exits
		if children[h] == nil || !h.Exited() {
			t.Fatalf("process %d is reported twice, unasked or alive", h.PID())
		}
		delete(children, h)
	}
}

func TestAPidfdIsGivenUpOnlyWhenDescriptorsAreScarce(t *testing.T) {
	_, h := pinnedSleeper(t)
	has := func() bool { return h.withPidfd(func(int) {}) }
	if !has() {
		t.Fatal("the process has no pidfd; the tests need Linux 5.3 or later")
	}
	if h.CloseIfScarce(75); !has() {
		t.Error("the pidfd was closed although most descriptors are free")
	}
	if h.CloseIfScarce(0); has() {
		t.Error("the pidfd was kept")
	}
}
