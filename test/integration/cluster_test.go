//go:build integration && cluster

package integration

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/test/integration/vm"
)

// TestCluster runs a real Slurm on two nodes, with stepmgr in place of its cgroups.
func TestCluster(t *testing.T) {
	part := parts(t, manual(t, "Setting up"))
	part("mpi", cluster.mpi)
	part("cores", cluster.cores)
	part("gpus", cluster.gpus)
	part("interactive", cluster.interactive)
	part("oom-of-a-rank", cluster.oomOfARank)
	part("hidden-oom", cluster.hiddenOOM)
	part("oom-kill-step", cluster.oomKillStep)
	part("empty-extern", cluster.emptyExtern)
	part("scancel", cluster.scancel)
	part("signals", cluster.signals)
	part("time-limit", cluster.timeLimit)
	part("killed-stepd", cluster.killedStepd)
	part("stopped-stepd", cluster.stoppedStepd)
	part("restart", cluster.restart)
	part("suspend-and-requeue", cluster.suspendAndRequeue)
	part("stuck", cluster.stuck)
	part("manager-down", cluster.managerDown)
	part("drain", cluster.drain)
	part("no-drain", cluster.noDrain)
	part("dropped-privileges", cluster.droppedPrivileges)
	part("hundred-jobs", cluster.hundredJobs)
	part("cpu-bind", cluster.cpuBind)
	part("gpu-order", cluster.gpuOrder)
	part("going-back", cluster.goingBack) // Last, since it undoes the setup.
}

const overrun = "dd if=/dev/zero of=/dev/null bs=200M count=1"

func payloadOf(job, step string) string {
	return fmt.Sprintf(`/stepmgr.slice/stepmgr-slurm\x2d%s.slice/stepmgr-slurm\x2d%[1]s-%s.scope/payload`, job, step)
}

func (c cluster) mpi() {
	job := c.submit("-N2 -n4 --mem 600", `whereami script; cat /proc/$(pgrep -xf 'sleep 100000000')/cgroup; srun --mpi=pmix --mem 400 ranks`)
	output := c.finish(job, "COMPLETED")
	c.contains(output, "script node1 "+payloadOf(job, "batch")+" 600M 0-1", "0::"+payloadOf(job, "extern"))
	for rank := range 4 {
		c.contains(output, fmt.Sprintf("rank%d-sum6 node%d %s 400M 0-1", rank, 1+rank/2, payloadOf(job, "0")))
	}
	c.equal("node1", c.states(0, job), "batch:completed 0:completed")
	c.equal("node2", c.states(1, job), "0:completed")
	c.equal("the job", string(c.record(1, job).State), "completed")
}

// cores has two steps that wait for each other, and so cannot have the same core.
func (c cluster) cores() {
	job := c.submit("-n2 -N1 --mem 300", `
		step() { srun -n1 --exact --mem 100 sh -c "whereami $1; touch $1; until [ -e $2 ]; do sleep 0.2; done"; }
		step a b & until [ -e a ]; do sleep 0.2; done
		srun --overlap -n1 -c2 whereami overlap
		stepmgr run -- whereami own
		stepmgr run --id escape -- true
		step b a; wait; exit 3`)
	c.contains(c.finish(job, "FAILED"),
		"a node1 "+payloadOf(job, "0")+" 100M 0\n",
		"overlap node1 "+payloadOf(job, "1")+" 300M 0-1\n",
		"own node1 "+payloadOf(job, "run0")+" 300M 0-1\n",
		"a new job would escape its limits",
		"b node1 "+payloadOf(job, "2")+" 100M 1")
	c.equal("the job's exit status", fmt.Sprint(c.record(0, job).ExitStatus()), "3")
}

func (c cluster) gpus() {
	const probe = `sh -c 'echo $0 $(for n in 0 1; do head -c0 /dev/nvidia$n 2>&1 | grep -q permitted || echo nvidia$n; done) cuda=$CUDA_VISIBLE_DEVICES$ROCR_VISIBLE_DEVICES$HIP_VISIBLE_DEVICES.' `
	first := c.submit("--gres gpu:1", probe+"first; until [ -e release ]; do sleep 0.5; done")
	c.await(0, "grep -qs first /home/alice/slurm-"+first+".out")
	second := c.submit("--gres gpu:1", probe+"script; srun "+probe+"step; srun --gres none "+probe+"without")
	c.contains(c.finish(second, "COMPLETED"), "script nvidia1 cuda=0.", "step nvidia1 cuda=0.", "without cuda=.")
	c.contains(c.run(asAlice+"env SLURM_JOB_GPUS=1 SLURM_STEP_GPUS=1 HIP_VISIBLE_DEVICES=1 srun -w node1 "+probe+"claimed"), "claimed cuda=.")
	c.run("touch /home/alice/release")
	c.contains(c.finish(first, "COMPLETED"), "first nvidia0 cuda=0.")
}

func (c cluster) interactive() {
	job, output, _ := strings.Cut(c.run(asAlice+`salloc -Q -w node2 --mem 200 sh -c 'echo $SLURM_JOB_ID; srun --interactive whereami shell'`), "\n")
	c.contains(output, "shell node2 "+payloadOf(job, "interactive")+" 200M")
}

func (c cluster) oomOfARank() {
	job := c.submit("-N2 -n2 --mem 400", `srun true; srun --mem 64 sh -c '[ $SLURM_PROCID = 0 ] || exec `+overrun+`'; status=$?; srun true; exit $status`)
	output := c.finish(job, "FAILED")
	c.contains(output, "step "+job+".1 on node2: out of memory: a process was OOM-killed by the step's memory limit of 64M")
	c.equal("verdicts", fmt.Sprint(strings.Count(output, "out of memory")), "1")
	c.equal("node1", c.states(0, job), "batch:failed 0:completed 1:completed 2:completed")
	c.equal("node2", c.states(1, job), "0:completed 1:out-of-memory 2:completed")
	for node := range c.nodes {
		c.equal("extern", string(c.record(node, job+".extern").State), "completed")
	}
}

// hiddenOOM has commands that exit with 0 after they have lost a child.
func (c cluster) hiddenOOM() {
	job := c.submit("--mem 64", overrun+"; exit 0")
	c.contains(c.finish(job, "OUT_OF_MEMORY"), "step "+job+".batch on node1: out of memory: a process was OOM-killed by the job's memory limit of 64M")
	job = c.submit("-N2 --mem 400", "srun -N1 -w node2 --mem 64 sh -c '"+overrun+"; exit 0'; exit 0")
	c.contains(c.finish(job, "OUT_OF_MEMORY"), "step "+job+".0 on node2: out of memory")
}

func (c cluster) oomKillStep() {
	const survive = overrun + "; echo survived"
	killsStep := func(node int, step string) string {
		return fmt.Sprint(*c.record(node, step).Limits.OOMKillStep)
	}
	job := c.submit("--mem 64 --oom-kill-step=1", survive)
	output := c.finish(job, "OUT_OF_MEMORY")
	c.equal("survivors", fmt.Sprint(strings.Count(output, "survived")), "0")
	c.equal("the script's setting", killsStep(0, job+".batch"), "true")

	// sbatch does not read the variable, and only passes it on.
	job = c.submit("--mem 64 --export ALL,SLURM_OOM_KILL_STEP=1", survive)
	c.contains(c.finish(job, "OUT_OF_MEMORY"), "survived")

	job = c.submit("-n2 -N1 --oom-kill-step=1", "srun true; srun --oom-kill-step=0 true; unset SLURM_OOM_KILL_STEP; srun --export ALL,SLURM_OOM_KILL_STEP=1 true")
	c.finish(job, "COMPLETED")
	for step, want := range []string{"true", "false", "false"} {
		c.equal(fmt.Sprint("the setting of step ", step), killsStep(0, fmt.Sprint(job, ".", step)), want)
	}

	// Only the kill on node2 can end the task on node1.
	job = c.submit("-N2 -n2 --mem 400", `srun --oom-kill-step=1 --mem 64 sh -c '[ $SLURM_PROCID = 0 ] || `+overrun+`; exec sleep 1000'; echo status $?`)
	c.contains(c.finish(job, "COMPLETED"), "step "+job+".0 on node2: out of memory", "status 137")
	c.equal("node2", c.states(1, job), "0:out-of-memory")
}

// emptyExtern makes the plugin's calls for an extern step without a sleep, as Slurm has it from 25.05.
func (c cluster) emptyExtern() {
	const job = "900000"
	stepd := c.run("setsid tail -f /dev/null >/dev/null 2>&1 & echo $!")
	c.run("stepmgr spank prolog " + job + "; stepmgr spank place " + job + ".extern --uid $(id -u alice) --job-mem 100 --stepd " + stepd)
	c.run("setsid sleep 1000 >/dev/null 2>&1 & stepmgr adopt --user alice $!; grep -F " + vm.Quote(payloadOf(job, "extern")) + " /proc/$!/cgroup")
	c.equal("the step", string(c.record(0, job+".extern").State), "running")
	c.run("stepmgr spank extern-exit " + job + ".extern; kill " + stepd + "; stepmgr spank epilog " + job)
	c.equal("the step", string(c.record(0, job+".extern").State), "completed")
	c.equal("the job", string(c.record(0, job).State), "completed")
}

// lingering is a step whose tasks each leave a daemon that ignores SIGTERM.
const lingering = `srun sh -c '(trap "" TERM; setsid tail -f /dev/null >/dev/null 2>&1 &); exec sleep 1000'`

func (c cluster) startLingering(flags string) string {
	c.t.Helper()
	job := c.submit("-N2 -n2 "+flags, lingering+"; sleep 1000")
	c.everywhere(until("pgrep -u alice -x tail"))
	return job
}

func (c cluster) signalStepd(node int, signal, step string) {
	c.t.Helper()
	c.on(node, "pkill -"+signal+" -f "+vm.Quote(`^slurmstepd: \[`+step+`\]`))
}

func (c cluster) scancel() {
	job := c.startLingering("")
	c.run("scancel " + job)
	c.finish(job, "CANCELLED")
	c.equal("stragglers", fmt.Sprint(c.record(1, job+".0").Stragglers), "1")
}

// signals has a job that outlives a SIGTERM to its steps by more than KillWait,
// and then takes its time over the one that ends it. Slurm may signal the script's child
// first, and the loop keeps the script from exiting before its own signal has come.
func (c cluster) signals() {
	job := c.submit("", `trap 'sleep 1; echo cleaned up; exit' TERM; srun sh -c 'touch signalled; exec sleep 1000'; while :; do sleep 1000 & wait; done`)
	c.await(0, "[ -e /home/alice/signalled ]")
	c.run("scancel --signal TERM " + job)
	c.await(0, `! pgrep -f '^slurmstepd: .*extern'`)
	c.equal("steps", c.states(0, job), "batch:running 0:failed")
	c.run("setsid sleep 1000 >/dev/null 2>&1 & stepmgr adopt --user alice $!; scancel " + job)
	c.contains(c.finish(job, "CANCELLED"), "cleaned up")
}

func (c cluster) timeLimit() {
	c.contains(c.finish(c.startLingering("--time 1"), "TIMEOUT"), "DUE TO TIME LIMIT")
}

func (c cluster) killedStepd() {
	job := c.startLingering("")
	c.signalStepd(1, "KILL", job+".0")
	c.await(1, "! pgrep -u alice -r D,R,S,T")
	c.await(1, "stepmgr status --json slurm-"+job+".0 | grep -q '\"cancelled\"'")
	c.equal("the cause", string(c.record(1, job+".0").Ending.Cause), string(api.EndClientGone))
	c.everywhere("stepmgr cancel --grace 1s slurm-" + job + `; [ -z "$(` + remains + `)" ]`)
	c.run("scancel " + job)
}

func (c cluster) stoppedStepd() {
	job := c.startLingering("")
	for node := range c.nodes {
		c.signalStepd(node, "STOP", job+".0")
	}
	c.run("scancel " + job)
	c.everywhere("pgrep -u alice -x tail; stepmgr cancel --grace 1s slurm-" + job + `; [ -z "$(` + remains + `)" ]`)
	for node := range c.nodes {
		c.signalStepd(node, "CONT", job+".0")
	}
	c.finish(job, "CANCELLED")
}

func (c cluster) restart() {
	job := c.submit("-N2 -n2 --mem 300", `srun sh -c 'touch started; until [ -e restarted ]; do sleep 0.2; done; whereami old' && srun --mem 100 whereami new`)
	c.everywhere(until("[ -e /home/alice/started ]"))
	c.on(0, "systemctl restart stepmgr; touch /home/alice/restarted")
	c.on(1, "systemctl kill -s KILL --kill-whom=main stepmgr; touch /home/alice/restarted")
	output := c.finish(job, "COMPLETED")
	for _, node := range []string{" node1 ", " node2 "} {
		c.contains(output, "old"+node+payloadOf(job, "0")+" 300M", "new"+node+payloadOf(job, "1")+" 100M")
	}
	c.equal("node1", c.states(0, job), "batch:completed 0:completed 1:completed")
	c.equal("node2", c.states(1, job), "0:completed 1:completed")
}

func (c cluster) suspendAndRequeue() {
	job := c.startLingering("--requeue")
	first := c.record(1, job).Key
	c.run("scontrol suspend " + job)
	c.everywhere(until("pgrep -u alice -r T -x tail && ! pgrep -u alice -r R,S"))
	c.run("scontrol resume " + job)
	c.everywhere(until("! pgrep -u alice -r T"))
	c.run("scontrol requeue " + job)
	c.everywhere(until(`[ -z "$(` + remains + `)" ]`))
	c.await(0, `[ "$(squeue -ho %T)" = PENDING ]`)
	c.run("scontrol update JobId=" + job + " StartTime=now")
	c.everywhere(until("pgrep -u alice -x tail"))
	if again := c.record(1, job); again.Key == first || again.State != api.Running {
		c.t.Fatalf("the second run is %+v", again)
	}
	c.run("scancel " + job)
}

func (c cluster) stuck() {
	const reason = `"$(sinfo -hn node1 -o %E)"`
	c.run("truncate -s 16M /root/disk; mkfs.ext4 -q /root/disk; mount -o loop /root/disk /mnt; chmod 777 /mnt")
	wedge := func() (job, pid string) {
		c.run("fsfreeze -f /mnt")
		job = c.submit("", "exec touch /mnt/file")
		c.await(0, "pgrep -r D -x touch")
		return job, c.run("pgrep -x touch; scancel " + job)
	}
	hooksRun := func(kind string, count int) {
		c.await(0, fmt.Sprintf(`[ "$(journalctl -u stepmgr | grep -c 'hook %s has run')" = %d ]`, kind, count))
	}

	job, pid := wedge()
	hooksRun("stuck", 1)
	drained := c.run("echo " + reason)
	c.t.Log(drained)
	c.contains(drained, "slurm-"+job+".batch", pid, "touch", "/mnt")
	c.run("fsfreeze -u /mnt")
	c.awaitIdle()

	wedge()
	c.run("scontrol update NodeName=node1 State=DRAIN Reason='bad fan'")
	hooksRun("stuck", 2)
	c.run("fsfreeze -u /mnt")
	hooksRun("recovered", 2)
	c.equal("an operator's reason", c.run("echo "+reason), "bad fan")
	c.run("scontrol update NodeName=node1 State=RESUME")
}

// refused expects a job's task to fail with these words, before it has run.
func (c cluster) refused(phrase string) {
	c.t.Helper()
	c.contains(c.finish(c.submit("--no-requeue", "touch ran"), "FAILED"), "the task was not started", phrase)
	c.run("[ ! -e /home/alice/ran ]")
}

const plugstack = "/etc/slurm/plugstack.conf.d/stepmgr.conf"

// drainReason is empty for a node that is not drained, whatever reason Slurm has kept.
func (c cluster) drainReason() string {
	c.t.Helper()
	return c.run("sinfo -hn node1 -t drain -o %E")
}

// managerDown has jobs that cannot be requeued, and so must hear what is wrong.
func (c cluster) managerDown() {
	orphan := c.startLingering("")
	c.run("systemctl stop stepmgr.socket stepmgr; scancel " + orphan)
	c.finish(orphan, "CANCELLED")
	c.run("sed -i.good s/timeout=30/timeout=10/ " + plugstack)
	c.refused("systemctl start stepmgr")
	c.contains(c.drainReason(), "stepmgr is down:")
	c.run("scontrol update NodeName=node1 State=RESUME")
	c.contains(c.run(asAlice+"srun -w node1 touch ran || echo status $?"), "the task was not started", "status 1")
	c.contains(c.drainReason(), "stepmgr is down:")
	c.run("systemctl start stepmgr.socket stepmgr; scontrol update NodeName=node1 State=RESUME")

	c.run("sed -i s/timeout=10/timeout=3/ " + plugstack + "; systemctl kill -s STOP stepmgr")
	c.refused("has not answered within 3s")
	c.run("systemctl kill -s CONT stepmgr")
	c.equal("the reason after a hang, which is the watchdog's to mend", c.drainReason(), "")

	c.run(`printf '#!/bin/sh\nexec sleep 1000\n' >/root/hang; chmod +x /root/hang; sed -i s,/usr/bin/stepmgr,/root/hang, ` + plugstack)
	c.refused("/root/hang has not answered within 5 s")

	// Slurm's signals can hit a call. This job's epilog also makes up for those that failed.
	c.run(`printf '#!/bin/sh\n/bin/mkdir /root/$2$3 2>&- && kill -KILL $$\nkill -STOP $$\nexec /usr/bin/stepmgr "$@"\n' >/root/hang; sed -i s/timeout=3/timeout=30/ ` + plugstack)
	c.contains(c.finish(c.submit("--mem 64", overrun), "OUT_OF_MEMORY"), "memory limit of 64M")
	c.run("mv " + plugstack + ".good " + plugstack)
}

func (c cluster) drain() {
	const healthCheck = "/usr/share/stepmgr/slurm/health-check || true"
	c.run("sed -i.good s/timeout=30/timeout=10/ " + plugstack)
	defer c.run("mv " + plugstack + ".good " + plugstack)

	// The array's last task has the array's own number. Its other task must not be requeued with it.
	c.run("scontrol update NodeName=node1 State=DRAIN Reason=later; systemctl stop stepmgr.socket stepmgr")
	array := c.run(asAlice + "sbatch --parsable --array 1-2 --exclusive -o /dev/null --wrap 'echo $SLURM_ARRAY_TASK_ID >>tasks; until [ -e drained ]; do sleep 0.5; done'")
	c.await(1, "[ -e /home/alice/tasks ]")
	c.run("scontrol update NodeName=node1 State=RESUME")
	c.await(0, `[ "$(sinfo -hn node1 -o %t)" = drain ]`)
	c.contains(c.drainReason(), "stepmgr is down:", "systemctl status stepmgr")
	c.on(1, "touch /home/alice/drained")
	c.await(0, `[ -z "$(squeue -hj `+array+`)" ]`)
	c.equal("the tasks that node2 ran", c.on(1, "cat /home/alice/tasks"), "1\n2")
	c.equal("their states", c.run("squeue -hrt all -o %T -j "+array), "COMPLETED\nCOMPLETED")

	c.run(healthCheck)
	c.contains(c.drainReason(), "stepmgr is down:")
	c.run("systemctl start stepmgr.socket; " + healthCheck)
	c.equal("the reason once the manager answers", c.drainReason(), "")

	// A manager that cannot start is active for systemd while it tells its clients so.
	c.run("cp /etc/stepmgr/stepmgr.yaml /root/good.yaml; systemctl stop stepmgr; echo 'nonsense: [' >>/etc/stepmgr/stepmgr.yaml")
	job := c.submit("", "true")
	c.await(0, `[ "$(sinfo -hn node1 -o %t)" = drain ]`)
	c.contains(c.drainReason(), "stepmgr is down:")
	c.run(healthCheck)
	c.contains(c.drainReason(), "stepmgr is down:")
	c.run("cp /root/good.yaml /etc/stepmgr/stepmgr.yaml; " + healthCheck)
	c.finish(job, "COMPLETED")

	// Without the program, only Slurm can drain the node.
	c.run("sed -i s,/usr/bin/stepmgr,/root/absent, " + plugstack)
	job = c.submit("--no-requeue", "true")
	c.await(0, `[ "$(sinfo -hn node1 -o %t)" = drain ] && [ -z "$(squeue -hj `+job+`)" ]`)
	c.run("journalctl -u slurmd | grep '/root/absent does not exist'; scontrol update NodeName=node1 State=RESUME")
}

func (c cluster) noDrain() {
	// The prolog waits for a manager that comes back.
	c.run("systemctl stop stepmgr.socket stepmgr")
	job := c.submit("", "echo restarts=${SLURM_RESTART_COUNT:-0}")
	c.await(0, "pgrep -f 'spank [c]heck-manager'")
	c.run("systemctl start stepmgr.socket stepmgr")
	c.contains(c.finish(job, "COMPLETED"), "restarts=0")

	// The manager refuses a step of a job that its owner has cancelled behind Slurm's back.
	output := c.run(asAlice + `salloc -Q -w node1 sh -c 'srun true; stepmgr cancel slurm-$SLURM_JOB_ID; srun touch ran' 2>&1 || true`)
	c.contains(output, "the task was not started")
	c.equal("the reason", c.drainReason(), "")
}

// droppedPrivileges forces what one job in a hundred meets by chance: the extern step's
// slurmstepd calls the plugin while another of its threads acts as the job's owner.
func (c cluster) droppedPrivileges() {
	const library, plugstack = "/usr/local/lib/hold_drop.so", "/etc/slurm/plugstack.conf.d/hold_drop.conf" // It sorts before stepmgr.conf.
	c.run("gcc -Wall -Werror -fPIC -shared -o " + library + " /usr/local/bin/hold_drop.c; echo required " + library + " >" + plugstack)
	c.run("echo LD_PRELOAD=" + library + " >>/etc/default/slurmd; systemctl restart slurmd")
	defer c.run("rm " + plugstack + "; sed -i /^LD_PRELOAD=/d /etc/default/slurmd; systemctl restart slurmd")

	job := c.submit("", "true")
	c.finish(job, "COMPLETED")
	c.equal("the user of slurmstepd when the plugin forked", c.run("stat -c %U /tmp/forked-"+job), "alice")
	if extern := c.record(0, job+".extern"); extern.State != api.Completed || extern.Ending.Cause != api.EndExit {
		c.t.Errorf("%s is %s", extern.ID, describeEnd(extern))
	}
}

func describeEnd(record api.Record) string {
	ending, _ := json.Marshal(record.Ending)
	oom, _ := json.Marshal(record.OOM)
	return fmt.Sprintf("%s, with the status %d, the ending %s and the verdict %s", record.State, record.ExitStatus(), ending, oom)
}

func (c cluster) hundredJobs() {
	since := c.run("date -u +%FT%TZ")
	array := c.run(asAlice + "sbatch --parsable --array 1-100 -o /dev/null --wrap 'setsid sleep 1000 & [ $((SLURM_ARRAY_TASK_ID % 4)) != 0 ] || srun true'")
	for left := 80; left >= 0; left -= 20 {
		c.await(0, fmt.Sprintf(`sleep 2; [ "$(squeue -hr | wc -l)" -le %d ]`, left))
	}
	c.equal("completed jobs", c.run("squeue -hrt COMPLETED -j "+array+" | wc -l"), "100")
	counts := map[string]int{}
	for node := range c.nodes {
		var records []api.Record
		if err := json.Unmarshal([]byte(c.on(node, "stepmgr history --json --since "+since)), &records); err != nil {
			c.t.Fatal(err)
		}
		for _, record := range records {
			if counts[record.Step]++; record.State != api.Completed || record.OOM == nil || record.OOM.Kills > 0 {
				c.t.Errorf("%s is %s", record.ID, describeEnd(record))
				c.t.Log(c.on(node, "journalctl --no-pager -o cat -u slurmd -u stepmgr | grep -wF "+strings.TrimPrefix(record.Job, "slurm-")+" | tail -n 30"))
			}
		}
	}
	c.equal("steps", fmt.Sprint(counts), "map[0:25 batch:100 extern:100 main:100]")
}

func (c cluster) cpuBind() {
	c.everywhere("sed -i s,task/none,task/affinity, /etc/slurm/slurm.conf; systemctl restart slurmd")
	c.restartController()
	job := c.submit("-N1 -n2", `srun --cpu-bind map_cpu:1,0 sh -c 'whereami rank$SLURM_PROCID'`)
	c.contains(c.finish(job, "COMPLETED"), "rank0 node1 "+payloadOf(job, "0")+" 128M 1", "rank1 node1 "+payloadOf(job, "0")+" 128M 0")
}

// gpuOrder has slurm.conf name the types in another order than gres.conf.
func (c cluster) gpuOrder() {
	c.everywhere(`printf 'Name=gpu Type=%s File=/dev/nvidia%d\n' a100 0 t4 1 >/etc/slurm/gres.conf
		sed -i s/Gres=gpu:2/Gres=gpu:t4:1,gpu:a100:1/ /etc/slurm/slurm.conf; systemctl restart slurmd`)
	c.restartController()
	c.contains(c.run("! stepmgr doctor --skip test-job"), "error slurm-gpu-order: Slurm's GPU 0 is /dev/nvidia1")
	c.run("stepmgr migrate import /etc/slurm/slurm.conf /etc/slurm/gres.conf >/etc/stepmgr/stepmgr.yaml; systemctl reload stepmgr; stepmgr doctor --skip test-job")
	for kind, device := range map[string]string{"a100": "nvidia0", "t4": "nvidia1"} {
		c.equal("the output", c.finish(c.submit("--gres gpu:"+kind+":1", openGPUs+kind), "COMPLETED"), kind+" "+device+" cuda=0.")
	}
}

func (c cluster) goingBack() {
	c.everywhere("cp /root/site/* /etc/slurm; systemctl restart slurmd")
	c.restartController()
	c.refused("Slurm's own cgroup plugins are on")

	c.everywhere(manual(c.t, "Going back"))
	job := c.submit("", "cat /proc/self/cgroup")
	c.contains(c.finish(job, "COMPLETED"), "slurmstepd.scope/job_"+job+"/step_batch/")

	// A slurmstepd that waits for a stopped srun to take its output has a deadline, and is not wedged.
	job = c.submit("", `srun sh -c 'touch waiting; until [ -e go ]; do sleep 0.2; done; timeout 5 cat /dev/zero; touch ended' >/dev/null`)
	c.await(0, "[ -e /home/alice/waiting ]")
	c.run("pkill -STOP -u alice -x srun; touch /home/alice/go")
	c.await(0, "[ -e /home/alice/ended ] && stepmgr why --slurm "+job+".0 | grep -q 'has 0 processes'")
	c.contains(c.run("stepmgr why --slurm "+job+".0"), "has 0 processes, under slurmstepd", "Nothing is wrong with it")
	c.run("pkill -CONT -u alice -x srun")
	c.finish(job, "COMPLETED")
}
