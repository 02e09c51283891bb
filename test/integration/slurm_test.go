//go:build integration

package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/internal/cli/doctor"
	"github.com/stepmgr/stepmgr/internal/slurm/inspect"
	"github.com/stepmgr/stepmgr/oomd"
	"github.com/stepmgr/stepmgr/test/integration/vm"
)

const startSlurm = `set -e
cat >/etc/slurm/slurm.conf <<END
ClusterName=test
SlurmctldHost=guest(127.0.0.1)
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
SlurmctldLogFile=/var/log/slurm/slurmctld.log
SlurmdLogFile=/var/log/slurm/slurmd.log
MpiDefault=none
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
PrologFlags=Contain
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
DefMemPerNode=128
KillWait=1
UnkillableStepTimeout=15
UnkillableStepProgram=/opt/hooks/unkillable-step
NodeName=guest NodeAddr=127.0.0.1 CPUs=2 RealMemory=1500
PartitionName=all Nodes=guest Default=YES OverSubscribe=FORCE:8
END
printf 'ConstrainRAMSpace=yes\nConstrainSwapSpace=yes\n' >/etc/slurm/cgroup.conf
systemctl start slurmctld slurmd`

// A slurmNode is a guest that is a whole cluster.
type slurmNode struct {
	t *testing.T
	m *vm.Machine
}

func (n slurmNode) run(command string) string {
	n.t.Helper()
	return mustRun(n.t, n.m, command)
}

// await waits until a shell command succeeds.
func (n slurmNode) await(condition string) {
	n.t.Helper()
	n.run("timeout 60 sh -c " + vm.Quote("until "+condition+"; do sleep 0.3; done"))
}

// submit starts a batch job of alice's and returns its id.
func (n slurmNode) submit(flags, script string) string {
	n.t.Helper()
	return n.run("cd /tmp && runuser -u alice -- sbatch --parsable -o /dev/null " + flags + " --wrap " + vm.Quote(script))
}

func (n slurmNode) stepd(id string) string {
	n.t.Helper()
	find := "pgrep -of " + vm.Quote(`^slurmstepd: \[`+id+`\]`)
	n.await(find)
	return n.run(find)
}

// doctor returns the findings about Slurm.
func (n slurmNode) doctor(healthy bool) []doctor.Finding {
	n.t.Helper()
	out, err := n.m.Run(n.t.Context(), "stepmgr doctor --json --skip test-job")
	var report doctor.Report
	if json.Unmarshal([]byte(out), &report) != nil || report.Healthy != healthy || (err == nil) != healthy {
		n.t.Fatalf("want healthy to be %v, have %v and\n%s", healthy, err, out)
	}
	return slices.DeleteFunc(report.Findings, func(f doctor.Finding) bool { return f.Check != "slurm" })
}

func (n slurmNode) expect(findings []doctor.Finding, code doctor.Code, phrases ...string) doctor.Finding {
	n.t.Helper()
	for _, f := range findings {
		if f.Code == code && !slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(f.Message, p) }) {
			n.t.Logf("%s: %s", f.Code, f.Message)
			return f
		}
	}
	n.t.Fatalf("want %s about %q, have %+v", code, phrases, findings)
	return doctor.Finding{}
}

func (n slurmNode) why(id string) []inspect.Step {
	n.t.Helper()
	var answer struct{ Steps []inspect.Step }
	if err := json.Unmarshal([]byte(n.run("stepmgr why --json --slurm "+id)), &answer); err != nil {
		n.t.Fatal(err)
	}
	return answer.Steps
}

func TestSlowSlurm(t *testing.T) {
	for _, g := range []vm.Guest{vm.SlurmUnified, vm.SlurmLegacy} {
		t.Run(string(g.Mode), func(t *testing.T) {
			t.Parallel()
			n := slurmNode{t, startGuest(t, g)}
			if err := n.m.Copy(t.Context(), "../../packaging/slurm", "/opt/hooks"); err != nil {
				t.Fatal(err)
			}
			t.Cleanup(n.showLogs)
			n.run(startSlurm)
			n.await(`[ "$(sinfo -ho %t)" = idle ]`)
			part := func(name string, test func(slurmNode)) {
				t.Run(name, func(t *testing.T) {
					mustRun(t, n.m, "scancel --user alice") // What a part that failed has left.
					test(slurmNode{t, n.m})
				})
			}
			part("healthy and busy", slurmNode.healthyAndBusy)
			part("real OOM", slurmNode.realOOM)
			part("run inside a job", slurmNode.runInside)
			part("stopped slurmstepd", slurmNode.stoppedStepd)
			part("outliving slurmstepd", slurmNode.outlivingStepd)
			part("lost slurmstepd", slurmNode.lostStepd)
			part("unkillable task", slurmNode.unkillableTask) // Last, since it drains the node.
		})
	}
}

// runInside has no service, so only root gets a manager that can make steps in Slurm's job.
func (n slurmNode) runInside() {
	expect := func(command string, phrases ...string) {
		n.t.Helper()
		output := n.run("cd /tmp; " + command + " 2>&1; echo status $?")
		n.t.Log(output)
		if slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(output, phrase) }) {
			n.t.Errorf("want %q", phrases)
		}
	}
	expect("runuser -u alice -- srun stepmgr run --best-effort --time 1s -- sleep 100", "time limit of 1s", "status 124")
	const overrun = "srun sh -c 'stepmgr run --mem 32M -- dd if=/dev/zero of=/dev/null bs=100M count=1; true'"
	if n.m.Guest.Mode == vm.Unified {
		expect(overrun, "step slurm-", "memory limit of 32M", "status 0")
	} else {
		expect(overrun, "need cgroup v2", "--best-effort")
	}
	n.await(`[ -z "$(squeue -h; find /sys/fs/cgroup -name 'stepmgr-*.s[lc]*' -o -name 'job_*')" ]`)
}

func (n slurmNode) showLogs() {
	if n.t.Failed() {
		// The test's own context has ended by the time cleanups run.
		ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
		defer cancel()
		out, _ := n.m.Run(ctx, "tail -n 30 /var/log/slurm/*.log; ps -eo pid,stat,args | grep slurm; find /sys/fs/cgroup -type d -path '*job_*'")
		n.t.Log("\n" + out)
	}
}

func (n slurmNode) cancel(job string) {
	n.t.Helper()
	n.run("scancel " + job)
	n.await(`[ -z "$(squeue -h)" ]`)
}

func (n slurmNode) healthyAndBusy() {
	job := n.submit("--mem 512", "while :; do srun true; touch /tmp/busy; done")
	n.await("[ -e /tmp/busy ]")
	for range 4 {
		if findings := n.doctor(true); len(findings) > 0 {
			n.t.Fatalf("on a healthy node: %+v", findings)
		}
	}
	if steps := n.why(job + ".4294967291"); len(steps) != 1 || steps[0].Step != "batch" || steps[0].Stepd == nil || len(steps[0].Pids) == 0 || steps[0].OOM.Kills != 0 {
		n.t.Fatalf("the batch step is %+v", steps)
	}
	n.cancel(job)
}

func (n slurmNode) realOOM() {
	job := n.submit("--mem 512", "srun --mem 64 sh -c 'dd if=/dev/zero of=/dev/null bs=200M count=1; touch /tmp/killed; sleep 1000'")
	n.await("[ -e /tmp/killed ]")
	n.expect(n.doctor(true), doctor.SlurmOOM, "step "+job+".0")
	for _, step := range n.why(job) {
		if killed := step.OOM != nil && step.OOM.Kills > 0; killed != (step.Step == "0") {
			n.t.Fatalf("step %s has the verdict %+v", step.ID, step.OOM)
		} else if killed && n.m.Guest.Mode == vm.Unified && (*step.OOM.Cause != oomd.StepLimit || *step.OOM.LimitBytes != 64<<20) {
			n.t.Fatalf("the cause is %s", *step.OOM.Cause)
		}
	}
	n.t.Log("\n" + n.run("stepmgr why --slurm "+job))
	n.cancel(job)
}

func (n slurmNode) stoppedStepd() {
	job := n.submit("", "touch /tmp/started; sleep 1000")
	n.await("[ -e /tmp/started ]")
	pid := n.stepd(job + ".batch")
	n.run(fmt.Sprintf("kill -STOP %s && scancel %s", pid, job))
	if out, err := n.m.Run(n.t.Context(), "timeout 30 scontrol show slurmd"); err == nil || !strings.Contains(out, "timed out") {
		n.t.Fatalf("want scontrol to time out, have %v and %s", err, out)
	}
	finding := n.expect(n.doctor(false), doctor.SlurmStepdStopped, "step "+job+".batch", "process "+pid+",")
	n.run("! /opt/hooks/health-check && sinfo -ho %E | grep 'stepmgr doctor: slurm-stepd-stopped'")
	n.run(finding.Fix)
	n.await(`[ -z "$(squeue -h)" ]`)
	n.run(`/opt/hooks/health-check && [ "$(sinfo -ho %E)" = none ]`)
}

// outlivingStepd keeps a slurmstepd waiting to deliver output to a stopped srun.
func (n slurmNode) outlivingStepd() {
	job := n.submit("", "srun sh -c 'touch /tmp/waiting; until [ -e /tmp/go ]; do sleep 0.2; done; timeout 5 cat /dev/zero; touch /tmp/ended'")
	n.await("[ -e /tmp/waiting ]")
	pid := n.stepd(job + ".0")
	n.run("pkill -STOP -u alice -x srun && touch /tmp/go")
	n.await("[ -e /tmp/ended ]")
	n.await("stepmgr why --slurm " + job + ".0 | grep -q 'has 0 processes'")
	n.expect(n.doctor(true), doctor.SlurmStepdOutlived, "step "+job+".0", "process "+pid+",")
	n.cancel(job)
}

// lostStepd follows doctor's advice until nothing is left of the step.
func (n slurmNode) lostStepd() {
	job := n.submit("", "srun sh -c 'setsid sleep 1000 & touch /tmp/forked; wait' & sleep 1000")
	n.await("[ -e /tmp/forked ]")
	n.run("kill -KILL " + n.stepd(job+".0"))
	n.run(n.expect(n.doctor(true), doctor.SlurmStepdMissing, "step "+job+".0").Fix + " || true")
	n.run(n.expect(n.doctor(true), doctor.SlurmLeaked, "step "+job+".0").Fix)
	if findings := n.doctor(true); len(findings) > 0 {
		n.t.Fatalf("after the fixes: %+v", findings)
	}
	n.cancel(job)
}

func (n slurmNode) unkillableTask() {
	n.run("truncate -s 16M /root/disk && mkfs.ext4 -q /root/disk && mount -o loop /root/disk /mnt && chmod 777 /mnt && fsfreeze -f /mnt")
	job := n.submit("", "exec touch /mnt/file") // For a mere child, Slurm may give up before it runs the hook.
	n.await("pgrep -r D -x touch")
	pid := n.run("pgrep -x touch")
	if findings := n.doctor(true); len(findings) > 0 {
		n.t.Fatalf("a task that merely waits: %+v", findings)
	}
	n.run("scancel " + job)
	n.await("journalctl -t stepmgr-unkillable | grep '" + pid + " (touch) survives SIGKILL'")
	n.t.Log("\n" + n.run("journalctl -o cat -t stepmgr-unkillable"))
	n.expect(n.doctor(false), doctor.SlurmUnkillable, "step "+job+".batch", "process "+pid+" (touch)")
}
