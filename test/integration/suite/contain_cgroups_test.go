//go:build guest

package suite

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/placement"
)

// findPayload sets $payload in a script that a delegated step has just started.
const findPayload = "payload=/sys/fs/cgroup$(dirname $(cut -d: -f3 /proc/self/cgroup)); "

// moveBeside moves a script to a new cgroup beside its own, in each hierarchy of its step, as runc does.
const moveBeside = `grep stepmgr- /proc/self/cgroup >where
while IFS=: read -r n controllers path; do
	root=/sys/fs/cgroup/${controllers#name=}
	[ $n != 0 ] || [ ! -d /sys/fs/cgroup/unified ] || root=/sys/fs/cgroup/unified
	[ -d $root$path ] && [ $controllers/ != cpuset/ ] || continue
	mkdir -p $root${path%/*}/beside; echo $$ >$root${path%/*}/beside/cgroup.procs
done <where
`

func TestCoreWhatIsBesideThePayloadIsTheSteps(t *testing.T) {
	for _, placed := range []string{"systemd", "direct"} {
		t.Run(placed, func(t *testing.T) {
			withService(t)
			quietKernel(t)
			withGPUs(t, gpuPool)
			create := "stepmgr job create --gres gpu:1"
			if placed == "direct" {
				configure(t, gpuPool+"placement: direct\ndirect: {move_processes: true}")
				create = "systemd-run --quiet --scope --collect -p 'Delegate=cpu cpuacct cpuset io blkio memory devices pids' " + create
			}
			job := mustSh(t, create)
			t.Cleanup(func() { ok(t, "cancel", job) })

			g := newGate(t)
			step := startScript(t, job, megabytes(32), moveBeside+"echo $("+tryGPUs+") >gpus; "+g.wait+"; "+overrun+"; exit 0")
			equal(t, "the GPUs that it opens", awaitFile(t, "gpus"), "045")
			awaitSh(t, "grep -qx 33554432 "+memoryDir(strings.TrimSuffix(step.Cgroup, "/payload"))+"/memory.{max,limit_in_bytes} -s")
			mustSh(t, "systemctl daemon-reload")
			g.open()
			record := finalRecord(t, step.ID)
			equal(t, "its verdict", oomVerdict(record), "1 by step-limit of 32M")
			equal(t, "its memory was counted", lacks("memory.peak") || *record.Usage.MemoryPeakBytes > 24<<20, true)
			equal(t, "escapes", record.Escapes, 0)

			step = startScript(t, job, api.Limits{GraceUSec: new(uint64(200e3))}, moveBeside+"trap '' TERM; sleep 600 & echo $! >pid; wait")
			pid := awaitPID(t, "pid")
			crashManager(t)
			ok(t, "suspend", step.ID)
			// On a hybrid node the process has a path in the v1 freezer and another in v2.
			awaitSh(t, fmt.Sprintf(`for path in $(grep -E '^0:|freezer' /proc/%d/cgroup | cut -d: -f3); do
				cat /sys/fs/cgroup/{,unified,freezer}$path/{cgroup.events,freezer.state} 2>/dev/null
			done | grep -E '^(frozen 1|FROZEN)'`, pid))
			ok(t, "cancel", step.ID)
			equal(t, "alive after the cancel", alive(pid), false)
		})
	}
}

func TestCoreDelegatedJobStaysBeneathItsLimits(t *testing.T) {
	asRootAndMember(t, func(t *testing.T, u user) {
		if mode != "unified" {
			u.stepmgr("run", "--delegate", "true").expect(t, 125, "only cgroup v2")
			u.stepmgr("run", "--contain", "--report", "v1.json", "true").expect(t, 0)
			equal(t, "what --contain goes without", report(t, "v1.json").Unenforced, []string{"delegate"})
			return
		}
		quietKernel(t)
		withGPUs(t, gpuPool)
		// Each attempt prints its name if it succeeds.
		attempts := findPayload + `try() { if (echo $2 >$1) 2>/dev/null; then echo "$1"; fi; }
			for dir in $payload $payload/.. $payload/../..; do
				case $(stat -fc %T $dir) in cgroup2fs) ;; *) continue; esac
				for file in memory.max memory.swap.max pids.max cpu.max cgroup.max.depth cgroup.max.descendants; do try $dir/$file max; done
				try $dir/cgroup.freeze 0
			done
			for outside in $payload/../anchor /sys/fs/cgroup /sys/fs/cgroup/init.scope /proc/1/root/sys/fs/cgroup/init.scope /sys/fs/cgroup/user.slice/user-$(id -u).slice/user@*/init.scope; do
				try $outside/cgroup.procs $$
			done
			mkdir $payload/stepmgr-tasks/below && rmdir $payload/stepmgr-tasks/below || echo no cgroup below its own
			mkdir $payload/own; echo $$ >$payload/own/cgroup.procs; echo gpus $(` + tryGPUs + `)
			cd $payload/own; echo depth $(n=1; while mkdir d 2>/dev/null; do cd d; n=$((n+1)); done; echo $n)
			seq 2000 | xargs mkdir 2>/dev/null; echo cgroups $(find $payload -mindepth 1 -type d | wc -l)`
		must(t, os.WriteFile("attempts.sh", []byte(attempts), 0o644))
		for _, flag := range []string{"--delegate", "--contain"} {
			r := u.login(t, "stepmgr run "+flag+" --mem 300M --pids 50 --gres gpu:1 --report tried.json sh attempts.sh").expect(t, 0)
			equal(t, flag, r.out(), fmt.Sprintf("gpus 045\ndepth %d\ncgroups %d", placement.MaxDelegatedDepth, placement.MaxDelegatedCgroups))
			equal(t, "escaped", report(t, "tried.json").Escaped, []api.Escape{})
		}

		inner := findPayload + "mkdir $payload/worker; echo 16M >$payload/worker/memory.max; echo $$ >$payload/worker/cgroup.procs; exec " + overrun
		u.stepmgr("run", "--delegate", "--mem", "300M", "sh", "-ec", inner).expect(t, 137, "of 16M on a cgroup inside the step (inner-limit)")
		u.stepmgr("run", "--delegate", "--mem", "32M", "sh", "-ec", strings.Replace(inner, "16M", "1G", 1)).expect(t, 137, "the job's memory limit of 32M")

		// A job that freezes a part of itself is not suspended, and cannot keep that part from its end.
		u.stepmgr("run", "--delegate", "--time", "3s", "--grace", "100ms", "sh", "-ec",
			findPayload+"mkdir $payload/cold; echo 1 >$payload/cold/cgroup.freeze; echo $$ >$payload/cold/cgroup.procs").expect(t, 124)
	})
}

func TestSlowOwnerCannotKeepADelegatedCgroupFromGoing(t *testing.T) {
	requires(t, "user-limits")
	withService(t)
	step := status(t, alice.inGroup(t, "stepmgr").stepmgr("run", "--delegate", "--detach", "sleep", "600").expect(t, 0).out())
	maker := spawn(alice.command("sh", "-c", "cd /sys/fs/cgroup"+step.Cgroup+"; mkdir first; echo >$OLDPWD/making; while [ -e cgroup.procs ]; do seq 500 | xargs mkdir; done"))
	awaitFile(t, "making")
	ok(t, "cancel", step.ID)
	maker.wait()
	equal(t, "retries", sh(t, "journalctl -u stepmgr STEP_ID="+step.ID+" | grep cannot").out(), "")
}

func TestSlowUsersOwnManagerDelegates(t *testing.T) {
	requires(t, "user-limits")
	onDemand(t)
	quietKernel(t)
	must(t, os.WriteFile("inner.sh", []byte(findPayload+"mkdir $payload/worker; echo 16M >$payload/worker/memory.max; echo $$ >$payload/worker/cgroup.procs; exec "+overrun), 0o644))
	bob.login(t, "stepmgr run --delegate --mem 300M sh -e inner.sh").expect(t, 137, "inner-limit")
}
