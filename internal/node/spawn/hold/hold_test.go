package hold

import (
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startHere holds tasks in a new directory.
func startHere(t *testing.T, count int, env []string, argv ...string) *Tasks {
	t.Helper()
	t.Chdir(t.TempDir())
	tasks, err := Start(Spec{Tasks: count, Argv: argv, Env: env})
	check(t, err)
	t.Cleanup(tasks.Abandon)
	return tasks
}

// wait reaps the tasks, and returns their statuses.
func wait(t *testing.T, tasks *Tasks) (statuses []syscall.WaitStatus) {
	t.Helper()
	for len(tasks.PIDs) > 0 {
		var status syscall.WaitStatus
		if _, err := syscall.Wait4(tasks.PIDs[0], &status, 0, nil); !errors.Is(err, syscall.EINTR) {
			check(t, err)
			statuses, tasks.PIDs = append(statuses, status), tasks.PIDs[1:]
		}
	}
	return statuses
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}

func TestTasksGetTheirRankAndWhatIsAddedOnRelease(t *testing.T) {
	tasks := startHere(t, 3, []string{"A=early", "B=kept", "STEPMGR_TASK_ID=9"}, "sh", "-c", "cat /proc/$$/environ >env$STEPMGR_TASK_ID; exit $STEPMGR_TASK_ID")
	check(t, tasks.Release([]string{"A=late", "C=new"}))
	if failure, failed := tasks.Failure(); failed {
		t.Errorf("%+v", failure)
	}
	if got := wait(t, tasks); !slices.Equal(got, []syscall.WaitStatus{0, 1 << 8, 2 << 8}) {
		t.Errorf("the statuses are %#x", got)
	}
	if got := read(t, "env2"); got != "STEPMGR_TASK_ID=2\x00B=kept\x00A=late\x00C=new\x00" {
		t.Errorf("the environment is %q", got)
	}
}

func TestTasksRunNothingIfTheirGateClosesUnopened(t *testing.T) {
	tasks := startHere(t, 3, nil, "touch", "ran")
	if err := tasks.Release([]string{"BIG=" + strings.Repeat("x", extraEnvBytes)}); !errors.Is(err, syscall.E2BIG) {
		t.Errorf("a release that does not fit: %v", err)
	}
	// This is what the death of their parent does.
	check(t, syscall.Close(tasks.gate))
	tasks.gate = -1
	if got := wait(t, tasks); !slices.Equal(got, slices.Repeat([]syscall.WaitStatus{exitNotRun << 8}, 3)) {
		t.Errorf("the statuses are %#x", got)
	}
	if _, err := os.Stat("ran"); err == nil {
		t.Error("the command ran")
	}
}

func TestAbandonedTasksAreReaped(t *testing.T) {
	tasks, err := Start(Spec{Tasks: 2, Argv: []string{"sleep", "600"}})
	check(t, err)
	tasks.Abandon()
	for _, pid := range tasks.PIDs {
		if err := syscall.Kill(pid, 0); !errors.Is(err, syscall.ESRCH) {
			t.Errorf("process %d: %v", pid, err)
		}
	}
}

func TestCommandIsFoundAsByAShell(t *testing.T) {
	dir := t.TempDir()
	for name, mode := range map[string]os.FileMode{"plain/x": 0o644, "a-longer-name/x": 0o755} {
		check(t, os.MkdirAll(filepath.Join(dir, filepath.Dir(name)), 0o755))
		// Without "#!", it is a script for the shell.
		check(t, os.WriteFile(filepath.Join(dir, name), []byte("exit $1\n"), mode))
	}
	for _, c := range []struct {
		path, command string
		status        int
		errno         syscall.Errno
	}{
		{"D/no-such-directory-at-all:D/plain/x:D/plain:D/a-longer-name", "x", 7, 0},
		{"D/none", "D/a-longer-name/x", 7, 0},
		{"D/plain:D/none", "x", exitCannotExec, syscall.EACCES},
		{"D/none:D/plain/x", "x", exitNotFound, syscall.ENOENT},
		{"D", "", exitNotFound, syscall.ENOENT},
	} {
		inDir := strings.NewReplacer("D", dir).Replace
		tasks := startHere(t, 1, []string{"PATH=" + inDir(c.path)}, inDir(c.command), "7")
		check(t, tasks.Release(nil))
		failure, failed := tasks.Failure()
		if status := wait(t, tasks)[0]; status.ExitStatus() != c.status || failure.Errno != uint32(c.errno) || failed != (failure.Stage == StageExec) {
			t.Errorf("%+v: have %#x and %+v", c, status, failure)
		}
	}
}

func TestSignalToAHeldTaskActsOnRelease(t *testing.T) {
	// A handler of ours must not run in the task.
	handled := make(chan os.Signal, 1)
	signal.Notify(handled, syscall.SIGTERM)
	defer signal.Stop(handled)
	tasks := startHere(t, 1, nil, "touch", "ran")
	check(t, syscall.Kill(tasks.PIDs[0], syscall.SIGTERM))
	check(t, tasks.Release(nil))
	if status := wait(t, tasks)[0]; status.Signal() != syscall.SIGTERM {
		t.Errorf("the status is %#x", status)
	}
	if _, err := os.Stat("ran"); err == nil {
		t.Error("the command ran")
	}
}

func TestTaskKeepsWhatItsCallerIgnoresAndBlocks(t *testing.T) {
	signal.Ignore(syscall.SIGUSR2)
	defer signal.Reset(syscall.SIGUSR2)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	mask := uint64(1 << (syscall.SIGUSR1 - 1))
	swapSignalMask(&mask)
	defer swapSignalMask(&mask)

	tasks := startHere(t, 1, nil, "cp", "/proc/self/status", "status")
	check(t, tasks.Release(nil))
	wait(t, tasks)
	signals := func(path string) string {
		_, rest, _ := strings.Cut(read(t, path), "SigBlk:")
		blockedAndIgnored, _, _ := strings.Cut(rest, "SigCgt:")
		return blockedAndIgnored
	}
	if task, caller := signals("status"), signals("/proc/thread-self/status"); task != caller || !strings.HasPrefix(task, "\t0000000000000200\n") {
		t.Errorf("the task has %q, and its caller %q", task, caller)
	}
}
