//go:build guest

package suite

import (
	"os"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

const inheritedState = `cat /proc/self/limits /proc/self/personality /proc/self/coredump_filter
id; nice; chrt -p $$ | cut -d: -f2; ionice; head -1 /proc/self/numa_maps | cut -d' ' -f2
grep -E '^(Umask|Cpus_allowed_list|NoNewPrivs|CapBnd|CapEff|SigIgn|THP_enabled)' /proc/self/status
`

// bothWays prints the state of an attached task, a line of dashes, and that of a detached one.
const bothWays = `stepmgr run sh probe; echo ---; rm -f out; stepmgr wait $(stepmgr run --detach -o out sh probe); cat out`

const restrictions = `umask 027; ulimit -t 500 -n 300 -u 400; ulimit -Sn 200; echo 7 >/proc/self/coredump_filter; trap '' HUP
	exec nice -n 7 chrt -b 0 ionice -c 3 taskset -c 1 setarch -R setpriv --no-new-privs `

func sameBothWays(t *testing.T, r result, phrases ...string) {
	t.Helper()
	attached, detached, _ := strings.Cut(r.expect(t, 0).stdout, "---\n")
	equal(t, "the detached task", strings.Split(detached, "\n"), strings.Split(attached, "\n"))
	contains(t, detached, phrases...)
	if strings.Contains(r.stderr, "the caller's") {
		t.Fatal(r)
	}
}

func writeProbe(t *testing.T, more string) {
	must(t, os.WriteFile("probe", []byte(inheritedState+more), 0o644))
	must(t, os.WriteFile("both", []byte(bothWays), 0o644))
}

func TestCoreDetachedTaskStartsAsAnAttachedOne(t *testing.T) {
	withService(t)
	writeProbe(t, "cat /proc/self/oom_score_adj /proc/self/timerslack_ns")
	// Children inherit these from this thread, which ends with the test.
	runtime.LockOSThread()
	firstNode := uint64(1)
	if _, _, errno := unix.Syscall(unix.SYS_SET_MEMPOLICY, unix.MPOL_INTERLEAVE, uintptr(unsafe.Pointer(&firstNode)), 64); errno != 0 {
		t.Fatal(errno)
	}
	must(t, unix.Prctl(unix.PR_SET_TIMERSLACK, 123456, 0, 0, 0))
	must(t, unix.Prctl(unix.PR_SET_THP_DISABLE, 1, 0, 0, 0))
	sameBothWays(t, sh(t, "echo 300 >/proc/self/oom_score_adj; "+restrictions+"--bounding-set -net_raw --reuid alice --regid bob --groups stepmgr,disk env HOME=/home/alice sh both"),
		"gid=1002", "(disk)", "SCHED_BATCH", "interleave:0", "NoNewPrivs:\t1", "THP_enabled:\t0", "\n300\n123456\n")
	sameBothWays(t, sh(t, "echo -300 >/proc/self/oom_score_adj; ulimit -l unlimited; exec nice -n -5 ionice -c 1 setpriv --bounding-set -setuid,-setgid sh both"),
		"\n-5\n", "realtime", "\n-300\n")
}

func TestDetachedTaskInheritsOverTheBus(t *testing.T) {
	withService(t)
	writeProbe(t, "")
	t.Setenv("JOB", newJob(t, "--owner", "alice"))
	must(t, os.WriteFile("both", []byte(`stepmgr run --job $JOB sh probe; echo ---; stepmgr wait $(busctl call org.stepmgr1 /org/stepmgr1 org.stepmgr1.Manager \
		StartStep 'sasa{sv}' $JOB 2 sh probe 2 WorkingDirectory s $PWD StandardOutput s out | cut -d'"' -f2); cat out`), 0o644))
	sameBothWays(t, sh(t, restrictions+"--reuid alice --regid alice --groups disk env HOME=/home/alice sh both"), "SCHED_BATCH", "Umask:\t0027", "(disk)")
}

func TestSlowDetachedTaskInheritsInAUsersOwnManager(t *testing.T) {
	onDemand(t)
	writeProbe(t, "")
	// A user's systemd has lower hard limits than a login, and its manager cannot raise them.
	const lower = "keeper=$(stepmgr job create); ulimit -l 64 -i 100 -q 1000 -c 0; "
	sameBothWays(t, bob.login(t, lower+"("+restrictions+"sh both); stepmgr cancel $keeper"), "SCHED_BATCH", "NoNewPrivs:\t1")

	// The manager may not give a better priority than its own.
	bob.login(t, `keeper=$(stepmgr job create); for pid in $(pgrep -u bob -x stepmgr-launch); do renice -n 9 $pid; done
		stepmgr wait $(stepmgr run --job $keeper --detach true); stepmgr cancel $keeper`).expect(t, 0, "caller's nice value")
}

func TestRootsPrivilegesStayOutOfAUsersJob(t *testing.T) {
	withService(t)
	job := newJob(t, "--owner", "alice")
	seen := func(prefix string) string {
		return mustSh(t, prefix+` sh -c 'stepmgr wait $(stepmgr run --job `+job+` --detach -o out sh probe); cat out'`)
	}
	must(t, os.WriteFile("probe", []byte("id -G; nice; chrt -p $$ | head -2 | cut -d: -f2; ionice | cut -d: -f1; cat /proc/self/oom_score_adj; [ $(ulimit -Hl) = unlimited ] || ulimit -Ht"), 0o644))
	equal(t, "with privileges", strings.Fields(seen("echo -500 >/proc/self/oom_score_adj; ulimit -l unlimited; nice -n -5 ionice -c 1 setpriv --groups disk")),
		[]string{"1001", "0", "SCHED_OTHER", "0", "none", "0", "unlimited"})
	equal(t, "with restrictions", strings.Fields(seen("echo 500 >/proc/self/oom_score_adj; ulimit -t 500; nice -n 5 ionice -c 3 chrt -b 0")),
		[]string{"1001", "5", "SCHED_BATCH", "0", "idle", "500", "500"})
}

func TestDetachWarnsOfConfinementThatItLeaves(t *testing.T) {
	withService(t)
	sh(t, "stepmgr wait $(unshare --net --mount stepmgr run --detach true)").expect(t, 0, "warning", "mount namespace, network namespace")
	sh(t, "stepmgr wait $(systemd-run -qP -p SystemCallFilter=~@swap stepmgr run --detach true)").expect(t, 0, "warning", "seccomp filter")
}

func TestExecFailureNamesItsCause(t *testing.T) {
	withService(t)
	mustSh(t, `mkdir mount && mount -t tmpfs -o noexec none mount && cp /bin/true mount
		printf '#!/opt/gone/python\n' | tee moved >secret; chmod 755 moved; chmod 700 secret`)
	defer mustSh(t, "umount mount")
	stepmgr("run", "mount/true").expect(t, 126, "mounted noexec")
	stepmgr("run", "./moved").expect(t, 127, `interpreter "/opt/gone/python"`)
	job := newJob(t, "--owner", "alice")
	stepmgr("run", "--job", job, "--detach", "mount/true").expect(t, 126, "mounted noexec")
	stepmgr("run", "--job", job, "--detach", "./secret").expect(t, 126, "only by other users")
	step := stepmgr("run", "--job", job, "--detach", "./moved").expect(t, 127, `interpreter "/opt/gone/python"`).out()
	contains(t, *status(t, step).Error, `interpreter "/opt/gone/python"`)
}
