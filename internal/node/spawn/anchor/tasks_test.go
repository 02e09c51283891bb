package anchor

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

func TestHeldTasksRunOnceAndOnlyAfterRelease(t *testing.T) {
	spec := script(t, 3, "echo $STEPMGR_TASK_ID $$")
	a, tasks := startHeld(t, spec)
	var want []string
	for rank, task := range tasks {
		eventually(t, "the task sleeps", func() bool { stat, _ := task.Stat(); return stat.State == "S" })
		if stat, _ := task.Stat(); stat.Comm != hold.AnchorName || stat.Threads != 1 || stat.Parent != a.Process.PID() {
			t.Errorf("a held task is %+v", stat)
		}
		want = append(want, fmt.Sprintln(rank, task.PID()))
	}
	if files, _ := os.ReadDir(spec.Detach.Dir); len(files) > 0 {
		t.Fatalf("held tasks made %v", files)
	}
	// A later manager has only the anchor's id, and releases once more.
	a.Close()
	later := proc.Open(a.Process.ID())
	defer later.Close()
	must(t, Release(a.Process))
	must(t, Release(later))
	_, err := Statuses(patient(t), later, 3)
	must(t, err)
	if got := slices.Sorted(strings.Lines(read(t, spec, "out"))); !slices.Equal(got, want) {
		t.Errorf("want %q, have %q", want, got)
	}
}

func TestArgumentsAndEnvironmentArriveWhole(t *testing.T) {
	long := strings.Repeat("\xff y\n", 25000)
	spec := script(t, 1, "")
	spec.Argv = []string{"printf", "[%s]", "", long, long, long, "z"}
	run(t, spec)
	if got := read(t, spec, "out"); got != "[]"+strings.Repeat("["+long+"]", 3)+"[z]" {
		t.Errorf("have %d bytes: %.50q", len(got), got)
	}
	spec.Argv, spec.Env = []string{"env"}, []string{"A=1 2", "", "STEPMGR_TASK_ID=9", "B="}
	run(t, spec)
	if got := read(t, spec, "out"); got != "STEPMGR_TASK_ID=0\nA=1 2\nB=\n" {
		t.Errorf("the environment is %q", got)
	}
}

func TestTaskInheritsNothingOfTheManager(t *testing.T) {
	spec := script(t, 1, "")
	spec.Argv, spec.Detach.Umask = []string{"grep", "-E", "^(Umask|SigBlk|SigIgn)", "/proc/self/status"}, 0o027
	run(t, spec)
	if got := read(t, spec, "out"); got != "Umask:\t0027\nSigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n" {
		t.Errorf("have %q", got)
	}
	spec = script(t, 1, `ls /proc/$$/fd; readlink /proc/$$/fd/0; [ $(cut -d' ' -f6 /proc/$$/stat) = $$ ] && echo leader`)
	run(t, spec)
	if got := read(t, spec, "out"); got != "0\n1\n2\n/dev/null\nleader\n" {
		t.Errorf("descriptors and session: %q", got)
	}
}

func TestOutputFilesAreOverwrittenOnce(t *testing.T) {
	spec := script(t, 3, "echo o; echo e >&2")
	run(t, spec)
	if got := read(t, spec, "out"); strings.Count(got, "o\n") != 3 || strings.Count(got, "e\n") != 3 {
		t.Errorf("one file for both has %q", got)
	}
	spec.Detach.Files[0].Stderr = "err"
	run(t, spec)
	if out, err := read(t, spec, "out"), read(t, spec, "err"); out != "o\no\no\n" || err != "e\ne\ne\n" {
		t.Errorf("two files have %q and %q", out, err)
	}
}

func TestEachTaskCanHaveItsOwnFile(t *testing.T) {
	spec := script(t, 2, "echo $STEPMGR_TASK_ID; echo e >&2")
	spec.Detach.Files = []hold.Files{{Stdout: "out0", Stderr: "err"}, {Stdout: "out1", Stderr: "err"}}
	for _, appends := range []bool{false, false, true} {
		spec.Detach.Append = appends
		run(t, spec)
	}
	if got := read(t, spec, "out0") + read(t, spec, "out1") + read(t, spec, "err"); got != "0\n0\n1\n1\ne\ne\ne\ne\n" {
		t.Errorf("the files have %q", got)
	}
	spec.Detach.Files[1].Stdout = "none/out1"
	if _, failure := run(t, spec); failure != (hold.Failure{Stage: hold.StageStdout, Errno: uint32(unix.ENOENT), Rank: 1}) {
		t.Errorf("the failure is %+v", failure)
	}
}

func TestOnlyRootsTasksChangeTheirIdentity(t *testing.T) {
	spec := script(t, 1, `[ "$(id -u) $(id -G)" = "65534 65533 7 8" ]`)
	spec.Detach = &hold.Detach{SetIDs: true, UID: 65534, GID: 65533, Groups: []uint32{7, 8}, Dir: "/", Files: []hold.Files{{Stdout: os.DevNull}}}
	wantStatus, wantFailure := uint32(0), hold.Failure{}
	if os.Geteuid() != 0 {
		wantStatus, wantFailure = 125<<8, hold.Failure{Stage: hold.StageIdentity, Errno: uint32(unix.EPERM)}
	}
	if statuses, failure := run(t, spec); statuses[0] != wantStatus || failure != wantFailure {
		t.Errorf("have %#x and %+v", statuses, failure)
	}
}

func TestFailuresNameTheirStage(t *testing.T) {
	for _, c := range []struct {
		spoil  func(*hold.Spec)
		status uint32
		stage  hold.Stage
		errno  unix.Errno
	}{
		{func(s *hold.Spec) { s.Detach.Dir += "/none" }, 125, hold.StageDir, unix.ENOENT},
		{func(s *hold.Spec) { s.Detach.Files[0].Stdout = "none/out" }, 125, hold.StageStdout, unix.ENOENT},
		{func(s *hold.Spec) { s.Detach.Files[0].Stderr = "." }, 125, hold.StageStderr, unix.EISDIR},
		{func(s *hold.Spec) { s.Argv[0] = "no-such-command" }, 127, hold.StageExec, unix.ENOENT},
		{func(s *hold.Spec) { s.Argv[0] = "./plain" }, 126, hold.StageExec, unix.EACCES},
		{func(s *hold.Spec) { s.Argv[0] = strings.Repeat("x", 5000) }, 126, hold.StageExec, unix.ENAMETOOLONG},
	} {
		spec := script(t, 2, "true")
		must(t, os.WriteFile(filepath.Join(spec.Detach.Dir, "plain"), nil, 0o644))
		c.spoil(&spec)
		statuses, failure := run(t, spec)
		if !slices.Equal(statuses, []uint32{c.status << 8, c.status << 8}) || failure != (hold.Failure{Stage: c.stage, Errno: uint32(c.errno)}) {
			t.Errorf("want %q in stage %d, have %#x and %+v", c.errno, c.stage, statuses, failure)
		}
	}
}
