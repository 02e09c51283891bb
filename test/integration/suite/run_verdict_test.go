//go:build guest

package suite

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

// ownCgroup is a script that sets $v1 and $c, the step's cgroup in the hierarchy of memory.
const ownCgroup = `v1=$(sed -nE 's/^[0-9]+:([^:]*,)?memory(,[^:]*)?://p' /proc/self/cgroup)
c=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup); [ -z "$v1" ] || c=/sys/fs/cgroup/memory$v1
`

func TestCoreLimitInsideAStepIsNotBlamedOnTheNode(t *testing.T) {
	onDemand(t)
	quietKernel(t)
	inner := ownCgroup + `mkdir $c/box; echo $$ >$c/box/cgroup.procs
if [ "$v1" ]; then echo 20M >$c/box/memory.limit_in_bytes; else echo +memory >$c/cgroup.subtree_control; echo 20M >$c/box/memory.max; fi
` + overrun
	stepmgr("run", "--id", "box", "--mem", "1G", "bash", "-c", inner).expect(t, api.ExitOutOfMemory)
	if os.Getenv("STEPMGR_TEST_MODE") != "unified" {
		equal(t, "verdict", oomVerdict(status(t, "box")), "1 by unknown")
		return
	}
	equal(t, "verdict", oomVerdict(status(t, "box")), "1 by inner-limit of 20M")
	contains(t, ok(t, "why", "box"), "on a cgroup inside the step", "More --mem will not help")
}

func TestCoreCgroupsDeeperThanAnyPathAreEmptiedAndRemoved(t *testing.T) {
	onDemand(t)
	r := stepmgr("run", "--report", "r.json", "bash", "-c", ownCgroup+`cd $c; name=$(printf 'x%.0s' {1..250})
for i in {1..20}; do mkdir $name; cd $name; done
sleep 600 & echo $! >cgroup.procs`)
	r.expect(t, 0, "1 straggler")
	equal(t, "state", report(t, "r.json").State, api.Completed)
}

// forkTooOften starts processes until a fork fails, at which dash exits with 2.
const forkTooOften = "for i in 1 2 3 4 5 6 7 8; do sleep 600 & done"

func TestCoreHitOfPidsIsNamed(t *testing.T) {
	onDemand(t)
	stepmgr("run", "--id", "own", "--pids", "3", "--wait-stragglers", "0", "sh", "-c", forkTooOften).expect(t, 2, "refused it 1 fork", "--pids 3")
	equal(t, "hits", status(t, "own").PidsLimitHits, new(uint64(1)))
	contains(t, ok(t, "why", "own"), "--pids 3", "Raise --pids")

	// Some kernels count a hit of the job's limit in the step, and others in the job.
	job := newJob(t, "--pids", "6", "--wait-stragglers", "0")
	startScript(t, job, api.Limits{}, "sleep 600 & sleep 600 & echo >ready; exec sleep 600")
	awaitFile(t, "ready")
	stepmgr("run", "--job", job, "sh", "-c", forkTooOften).expect(t, 2, "1 fork at a limit on processes", "--pids")
	if r := stepmgr("run", "--job", job, "false").expect(t, 1); r.stderr != "" {
		t.Errorf("an earlier hit is held against a later step: %s", r)
	}
	ok(t, "cancel", job)
}

func TestFailedTasksAreNamed(t *testing.T) {
	onDemand(t)
	const script, said = `case $STEPMGR_TASK_ID in 1) exit 3;; 2) kill -SEGV $$;; esac`, "2 of its 4 tasks failed: task 1 with exit code 3, task 2 with signal SIGSEGV"
	stepmgr("run", "-n", "4", "sh", "-c", script).expect(t, 139, said)
	id := ok(t, "run", "--detach", "-n", "4", "sh", "-c", script)
	stepmgr("wait", id).expect(t, 139, said)
	contains(t, ok(t, "why", id), said)
}

// overrunOnCue waits for the file go, as one process with no children.
const overrunOnCue = "echo >ready; read x <go; exec " + overrun

// growForever touches its memory itself. Within a system call, an immune process would get an error.
const growForever = `BEGIN { s = "x"; while (1) s = s s }`

func TestCoreImmuneProcessGetsAVerdict(t *testing.T) {
	onDemand(t)
	quietKernel(t)
	stepmgr("run", "--mem", "16M", "choom", "-n", "-1000", "--", "awk", growForever).expect(t, api.ExitOutOfMemory, "limit of 16M")

	// This one may be killed, or get a short read and exit. After a short read it may also fill the limit
	// so exactly that it thrashes on its own code, which only a time limit ends. Each way it hears of the limit.
	contains(t, stepmgr("run", "--time", "45s", "--mem", "16M", "choom", "-n", "-1000", "--", "sh", "-c", "exec "+overrun).stderr, "memory limit")

	// Here only the job's limit is hit, since a file holds part of it.
	job := newJob(t, "--mem", "48M")
	t.Cleanup(func() { os.Remove("/dev/shm/ballast") }) //nolint:errcheck // The leak check follows.
	ok(t, "run", "--job", job, "dd", "if=/dev/zero", "of=/dev/shm/ballast", "bs=1M", "count=30", "status=none")
	stepmgr("run", "--job", job, "choom", "-n", "-1000", "--", "awk", growForever).expect(t, api.ExitOutOfMemory, "job's memory limit")
	contains(t, stepmgr("run", "--time", "45s", "--job", job, "choom", "-n", "-1000", "--", "sh", "-c", "exec "+overrun).stderr, "memory limit")
	ok(t, "cancel", job)
}

func TestImmunityEndsUnderALimitAboveTheJob(t *testing.T) {
	withService(t)
	const score = "choom -n -1000 -- stepmgr run cat /proc/self/oom_score_adj"
	equal(t, "without any limit", mustSh(t, score), "-1000")
	t.Cleanup(func() {
		mustSh(t, "systemctl set-property --runtime stepmgr.slice MemoryMax=infinity; systemctl revert stepmgr.slice")
	})
	mustSh(t, "systemctl set-property --runtime stepmgr.slice MemoryMax=1G")
	equal(t, "under the slice's limit", mustSh(t, score), "0")
}

func TestImmunityEndsForAnAdoptedProcessAndAfterAnUpdate(t *testing.T) {
	onDemand(t)
	quietKernel(t)
	mustSh(t, "mkfifo go")
	job := newJob(t, "--mem", "16M")
	adopted := spawn(exec.Command("choom", "-n", "-1000", "--", "sh", "-c", overrunOnCue))
	eventually(t, func() error { return os.Remove("ready") })
	ok(t, "adopt", job, strconv.Itoa(adopted.Process.Pid))
	equal(t, "its score", strings.TrimSpace(awaitFile(t, "/proc/"+strconv.Itoa(adopted.Process.Pid)+"/oom_score_adj")), "0")
	mustSh(t, "echo >go")
	adopted.wait()
	ok(t, "cancel", job)
	equal(t, "verdict", oomVerdict(status(t, job+".extern")), "1 by job-limit of 16M")

	run := background("run", "--id", "later", "choom", "-n", "-1000", "--", "sh", "-c", overrunOnCue)
	eventually(t, func() error { return os.Remove("ready") })
	ok(t, "update", "later", "--mem", "16M")
	eventually(t, func() error {
		return execShell("grep -qx 0 /proc/" + strconv.Itoa(status(t, "later").Pids[0]) + "/oom_score_adj").Run()
	})
	mustSh(t, "echo >go")
	run.wait().expect(t, api.ExitOutOfMemory)
}

func TestAnIDNamesTheCallersOwnJobFirst(t *testing.T) {
	withService(t)
	mustSh(t, "usermod -aG stepmgr alice")
	t.Cleanup(func() { mustSh(t, "gpasswd -d alice stepmgr") })
	alice.login(t, "stepmgr run --id train false").expect(t, 1)
	ok(t, "run", "--id", "train", "--detach", "sleep", "600")

	// An object on the bus is the live job for everyone, since lists and signals name it.
	ask := func(call string) string {
		return spawn(alice.command("busctl", strings.Fields(call)...)).wait().expect(t, 0).out()
	}
	equal(t, "the object", ask("get-property org.stepmgr1 /org/stepmgr1/job/train org.stepmgr1.Job State"), `s "running"`)
	contains(t, ask("call org.stepmgr1 /org/stepmgr1/job/train org.stepmgr1.Job GetRecord"), `state\":\"running`, "steps")
	contains(t, ask("call org.stepmgr1 /org/stepmgr1 org.stepmgr1.Manager GetRecord s train"), `state\":\"failed`)

	for _, ofRoot := range []string{"running", "cancelled"} {
		if r := alice.stepmgr("wait", "train").expect(t, 1); r.stderr != "" {
			t.Errorf("alice is told of another job: %s", r)
		}
		contains(t, alice.stepmgr("why", "train.main").expect(t, 0).stdout, "Job train failed")
		contains(t, bob.stepmgr("why", "train").expect(t, 0).stdout, ofRoot, "Job train belongs to user root.")
		ok(t, "cancel", "train")
	}
	bob.stepmgr("wait", "train").expect(t, api.ExitCancelled, "job train belongs to user root")

	// bob's own manager has his job, and the system's a live one of root's.
	ok(t, "run", "--id", "train", "--detach", "sleep", "600")
	bob.login(t, "stepmgr run --id train sh -c 'exit 7'; stepmgr wait train").expect(t, 7)
	ok(t, "cancel", "train")
}

func TestShortStuckAfterRunsNoHookForAUser(t *testing.T) {
	withService(t)
	expectHooks := recordHooks(t)
	mustSh(t, `truncate -s 8M disk && mke2fs -q -t ext4 disk && mkdir ice && mount -o loop disk ice && chmod 777 ice && fsfreeze -f ice`)
	t.Cleanup(func() { sh(t, "fsfreeze -u ice; umount ice") })
	job := newJob(t, "--owner", "alice", "--stuck-after", "1ms", "--grace", "0")
	alice.stepmgr("run", "--job", job, "--time", "1s", "dd", "if=/dev/zero", "of=/dev/null", "bs=100M").expect(t, api.ExitTimeout)

	id := alice.stepmgr("run", "--job", job, "--detach", "touch", "ice/new").expect(t, 0).out()
	whySays(t, id, "is blocked in openat")
	alice.stepmgr("cancel", id).expect(t, api.ExitFailure, "stuck")
	mustSh(t, "fsfreeze -u ice")
	awaitState(t, id, api.Cancelled)
	ok(t, "cancel", job)
	awaitClean(t)
	expectHooks()
}
