package anchor

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

// launcher serves all tests. It is the test binary, in which package hold branches off.
var launcher Launcher

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// patient returns a context that ends only if the test hangs.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// brief returns a context for a call that is expected to block.
func brief(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, what string, is func() bool) {
	t.Helper()
	for ctx := patient(t); !is(); time.Sleep(time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatal("it never came about that", what)
		}
	}
}

// script describes tasks that run a shell script in a new directory, with their output in "out".
func script(t *testing.T, tasks int, text string) hold.Spec {
	return hold.Spec{Tasks: tasks, Argv: []string{"sh", "-c", text}, Detach: &hold.Detach{Dir: t.TempDir(), Files: []hold.Files{{Stdout: "out"}}, Umask: 0o022}}
}

func read(t *testing.T, spec hold.Spec, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(spec.Detach.Dir, name))
	must(t, err)
	return string(text)
}

func start(t *testing.T, spec hold.Spec) *Anchor {
	t.Helper()
	a, err := launcher.Start(patient(t), spec)
	must(t, err)
	t.Cleanup(func() {
		a.Close()
		must(t, errors.Join(Discard(patient(t), a.Process), Stop(patient(t), a.Process)))
		a.Process.Close()
	})
	return a
}

// startHeld takes a step as far as held tasks.
func startHeld(t *testing.T, spec hold.Spec) (*Anchor, []*proc.Handle) {
	t.Helper()
	a := start(t, spec)
	must(t, a.Stay())
	tasks, err := a.Fork(patient(t))
	must(t, err)
	t.Cleanup(func() {
		for _, task := range tasks {
			must(t, kill(patient(t), task))
			task.Close()
		}
	})
	return a, tasks
}

// run takes a step to its end.
func run(t *testing.T, spec hold.Spec) ([]uint32, hold.Failure) {
	t.Helper()
	a, _ := startHeld(t, spec)
	must(t, Release(a.Process))
	failure, _ := a.Failure(patient(t))
	statuses, err := Statuses(patient(t), a.Process, spec.Tasks)
	must(t, err)
	return statuses, failure
}

// children lists the children of a process, zombies included.
func children(t *testing.T, parent int) (pids []int) {
	t.Helper()
	entries, err := os.ReadDir("/proc")
	must(t, err)
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if stat, _ := proc.ReadStat(pid); stat.Parent == parent {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}
