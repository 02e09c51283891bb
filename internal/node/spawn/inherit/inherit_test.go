package inherit

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/spawn/anchor"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The probe shows only the last digit of SigIgn, which has SIGHUP and SIGINT. Whatever
// started the test may ignore other signals, as make does with one of glibc's own.
const probe = `cat /proc/self/limits /proc/self/oom_score_adj /proc/self/personality /proc/self/coredump_filter
	nice; chrt -p $$ | cut -d: -f2; ionice; grep -E '^(Umask|Cpus_allowed|NoNewPrivs|CapBnd)' /proc/self/status
	grep -oP '^SigIgn.*\K.' /proc/self/status`

// startCaller runs the probe under a prefix. It returns the shell, which stays, and what the probe printed.
func startCaller(t *testing.T, prefix string) (*proc.Handle, string) {
	t.Helper()
	shell := exec.Command("bash", "-c", prefix+` sh -c "$0"`, probe+"; printf '\\0'; read x")
	input, err := shell.StdinPipe()
	must(t, err)
	output, err := shell.StdoutPipe()
	must(t, err)
	must(t, shell.Start())
	t.Cleanup(func() { input.Close(); _ = shell.Wait() })
	printed, err := bufio.NewReader(output).ReadString(0)
	must(t, err)
	caller, _, err := proc.Pin(shell.Process.Pid)
	must(t, err)
	t.Cleanup(caller.Close)
	return caller, strings.TrimSuffix(printed, "\x00")
}

// probeDetached runs the probe as a manager runs a detached task.
func probeDetached(t *testing.T, launcher *anchor.Launcher, in Inheritance) (printed string, warnings []string) {
	t.Helper()
	attributes, err := in.Attributes()
	must(t, err)
	detach := &hold.Detach{Dir: t.TempDir(), Files: []hold.Files{{Stdout: "out"}}, Umask: in.Umask, Attributes: attributes}
	a, err := launcher.Start(t.Context(), hold.Spec{Tasks: 1, Argv: []string{"sh", "-c", probe}, Env: os.Environ(), Detach: detach})
	must(t, err)
	defer func() { a.Close(); must(t, anchor.Stop(t.Context(), a.Process)) }()
	must(t, a.Stay())
	tasks, err := a.Fork(t.Context())
	must(t, err)
	warnings, err = in.Apply(t.Context(), tasks)
	must(t, errors.Join(err, anchor.Release(a.Process), tasks[0].Wait(t.Context())))
	output, err := os.ReadFile(filepath.Join(detach.Dir, "out"))
	must(t, err)
	return string(output), warnings
}

func TestADetachedTaskStartsAsItsCallersChildWould(t *testing.T) {
	var launcher anchor.Launcher
	// The plain caller comes last, to show that nothing sticks to the launcher.
	for _, prefix := range []string{
		`umask 027; ulimit -t 50 -n 200 -v 4000000 -s 4096; ulimit -Sn 100; echo 700 >/proc/self/oom_score_adj; echo 7 >/proc/self/coredump_filter
		 trap '' HUP; exec nice -n 7 chrt -b 0 ionice -c 3 taskset -c $(grep -oP 'Cpus_allowed_list:\s*\K\d+' /proc/self/status) setpriv --no-new-privs`,
		"exec chrt -i 0 ionice -c 2 -n 6",
		"exec",
	} {
		caller, want := startCaller(t, prefix)
		state, err := Read(t.Context(), caller)
		must(t, err)
		uid := uint32(os.Getuid())
		if got, warnings := probeDetached(t, &launcher, state.For(uid, uid)); got != want || warnings != nil {
			t.Errorf("under %s\nwant %s\nhave %s\nwith %q", prefix, want, got, warnings)
		}
	}
}

func TestACallerThatHasExitedIsNotRead(t *testing.T) {
	caller, _ := startCaller(t, "exec")
	must(t, errors.Join(caller.Signal(unix.SIGKILL), caller.Wait(t.Context())))
	if _, err := Read(t.Context(), caller); !errors.Is(err, proc.ErrGone) {
		t.Errorf("have %v", err)
	}
}

func TestPrivilegesGoOnlyToTheCallersOwnTasks(t *testing.T) {
	const alice = 1001
	privileged := func(uid, gid uint32, dumpable bool) State {
		s := State{
			GID: alice, uids: []uint32{alice, uid, uid}, gids: []uint32{alice, gid, gid}, dumpable: dumpable,
			nice: -5, policy: unix.SCHED_FIFO, priority: 9, ioPriority: ioRealtime << ioClassShift, oomScoreAdj: "-1000", noNewPrivs: true,
		}
		s.rlimits[unix.RLIMIT_MEMLOCK], s.rlimits[unix.RLIMIT_CPU] = unix.Rlimit{Cur: 900, Max: 900}, unix.Rlimit{Cur: 5, Max: 6}
		return s
	}
	managers := unix.Rlimit{Cur: 10, Max: 20}
	if own := privileged(alice, alice, true).For(alice, alice); !own.Whole || own.nice != -5 || own.rlimitFor(unix.RLIMIT_MEMLOCK, managers).Max != 900 {
		t.Errorf("her own tasks get %+v", own)
	}
	for name, in := range map[string]Inheritance{
		"root":         privileged(0, 0, true).For(0, alice),
		"setuid":       privileged(0, alice, true).For(alice, alice),
		"setgid":       privileged(alice, 42, true).For(alice, alice),
		"not dumpable": privileged(alice, alice, false).For(alice, alice),
	} {
		if in.Whole || in.nice != 0 || in.policy != unix.SCHED_NORMAL || in.ioPriority != 0 || in.oomScoreAdj != "0" || in.rlimitFor(unix.RLIMIT_MEMLOCK, managers) != managers {
			t.Errorf("%s hands down privileges: %+v", name, in)
		}
		if !in.noNewPrivs || in.rlimitFor(unix.RLIMIT_CPU, managers) != (unix.Rlimit{Cur: 5, Max: 6}) {
			t.Errorf("%s hands down no restrictions: %+v", name, in)
		}
	}
}

func TestWhatATaskLacksIsNamed(t *testing.T) {
	task := State{uids: []uint32{1001}, boundingSet: 3, nice: 5}
	caller := State{Groups: []uint32{7}, boundingSet: 1, seccompFilters: 1, securityLabel: "web (enforce)"}
	caller.surroundings[1], caller.rlimits[unix.RLIMIT_STACK].Cur, caller.rlimits[unix.RLIMIT_CORE].Max = "net:[1]", 1, 1
	warnings := Inheritance{caller, true}.missingFrom(task)
	want := []string{"caller's seccomp filter, security label, network namespace,", "caller's RLIMIT_STACK, nice value, capability bounding set, groups;"}
	if !slices.EqualFunc(warnings, want, strings.Contains) {
		t.Errorf("have %q", warnings)
	}
}

func TestMemoryPolicyIsParsed(t *testing.T) {
	for line, want := range map[string]hold.MemoryPolicy{
		"":                                    {},
		"400000 default file=/bind:1":         {},
		"400000 local\n":                      {Mode: unix.MPOL_LOCAL},
		"400000 prefer:1 file=/x":             {Mode: unix.MPOL_PREFERRED, Nodes: [16]uint64{2}},
		"400000 prefer (many):0-1,64 anon=1":  {Mode: unix.MPOL_PREFERRED_MANY, Nodes: [16]uint64{3, 1}},
		"400000 weighted interleave:0 anon=1": {Mode: unix.MPOL_WEIGHTED_INTERLEAVE, Nodes: [16]uint64{1}},
		"400000 bind=static|balancing:2\n":    {Mode: unix.MPOL_BIND | unix.MPOL_F_STATIC_NODES | unix.MPOL_F_NUMA_BALANCING, Nodes: [16]uint64{4}},
	} {
		if got := parseMemoryPolicy(line); got != want {
			t.Errorf("%q: have %+v", line, got)
		}
	}
}
