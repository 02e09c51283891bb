//go:build integration && cluster

package integration

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/stepmgr/stepmgr/api"
)

// workers leaves on each node a detached step and an attached one, which ignore SIGTERM.
const workers = `srun sh -c 'trap "" TERM; stepmgr run --detach --grace 1h -- sh -c "trap \"\" TERM; exec tail -f /dev/null"; stepmgr run --grace 1h -- sleep 1000'`

func (c cluster) startWorkers(flags string) string {
	c.t.Helper()
	job := c.submit("-N2 -n2 "+flags, workers+"; sleep 1000")
	c.awaitWorkers()
	return job
}

func (c cluster) awaitWorkers() {
	c.t.Helper()
	c.everywhere(until("pgrep -u alice -x tail && pgrep -u alice -x sleep"))
}

// expectEnds waits until a job of stepmgr has ended on both nodes, and compares its steps with a pattern.
func (c cluster) expectEnds(id, pattern string) {
	c.t.Helper()
	c.everywhere("timeout 150 stepmgr wait slurm-" + id)
	for node := range c.nodes {
		var ends []string
		for _, step := range c.record(node, id).Steps {
			ends = append(ends, fmt.Sprintf("%s:%s:%s", step.Step, step.State, step.Ending.Cause))
		}
		if all := strings.Join(ends, " "); !regexp.MustCompile("^" + pattern + "$").MatchString(all) {
			c.t.Errorf("node%d: want %s, have %s", node+1, pattern, all)
		}
	}
}

const endedWithSlurm = "main:completed:slurm-step-ended 0:cancelled:slurm-step-ended 1:cancelled:(slurm-step-ended|client-gone)"

// scriptEnds also has steps of Slurm follow each other, so that node2's job comes and goes.
func (c cluster) scriptEnds() {
	job := c.submit("-N2 -n2", `stepmgr run --detach -- sleep 1000
		for i in 1 2 3 4 5; do srun stepmgr run --detach -- sleep 1000 || exit; done
		stepmgr cancel slurm-$SLURM_JOB_ID-batch; stepmgr run --detach -- sleep 1000`)
	c.finish(job, "COMPLETED")
	c.expectEnds(job+"-4", "main:completed:slurm-step-ended 0:cancelled:slurm-step-ended")
}

func (c cluster) scancelOfSteps() {
	job := c.startWorkers("")
	c.run("scancel " + job)
	c.finish(job, "CANCELLED")
	c.expectEnds(job+"-0", endedWithSlurm)
}

func (c cluster) timeLimitOfSteps() {
	job := c.startWorkers("--time 1")
	c.finish(job, "TIMEOUT")
	c.expectEnds(job+"-0", endedWithSlurm)
}

func (c cluster) restartUnderSteps() {
	job := c.startWorkers("")
	c.on(0, "systemctl restart stepmgr")
	c.on(1, "systemctl kill -s KILL --kill-whom=main stepmgr; pkill -KILL -x stepmgr-guard")
	for node := range c.nodes {
		c.equal("after the restart", c.states(node, job+"-0"), "0:running 1:running")
		c.contains(c.on(node, asAlice+"stepmgr run --job slurm-"+job+"-0 --mem 1G -- true || true"), "that is what Slurm gives")
	}
	c.await(1, "pgrep -x stepmgr-guard")
	c.run("scancel " + job)
	c.finish(job, "CANCELLED")
	c.expectEnds(job+"-0", endedWithSlurm)
}

// managerDownUnderSteps has one manager stopped and the other hung.
func (c cluster) managerDownUnderSteps() {
	job := c.startWorkers("")
	c.on(0, "systemctl stop stepmgr.socket stepmgr")
	c.on(1, "systemctl kill -s STOP --kill-whom=main stepmgr")
	c.run("scancel " + job)
	c.finish(job, "CANCELLED")
	c.expectNothingLeft()
	c.on(0, "! systemctl is-active stepmgr; systemctl start stepmgr.socket stepmgr")
	c.on(1, "systemctl kill -s CONT --kill-whom=main stepmgr")
	c.expectEnds(job+"-0", "main:completed:slurm-step-ended 0:(lost:exit|cancelled:slurm-step-ended) 1:cancelled:(slurm-step-ended|client-gone)")
}

func (c cluster) suspendAndRequeueSteps() {
	const frozen = `grep -qx 'frozen %d' /sys/fs/cgroup$(cut -d: -f3 /proc/$(pgrep -x tail)/cgroup)/cgroup.events`
	job := c.startWorkers("--requeue")
	first := c.record(1, job+"-0").Key
	c.on(0, "systemctl stop stepmgr.socket stepmgr; scontrol suspend "+job)
	c.everywhere(until(fmt.Sprintf(frozen, 1)))
	c.on(0, "systemctl start stepmgr.socket stepmgr")
	c.everywhere(until(`[ "$(stepmgr list --state suspended | grep -c slurm-)" = 3 ]`))
	c.contains(c.on(1, "! "+"stepmgr resume slurm-"+job+"-0; ! stepmgr run --job slurm-"+job+"-0 -- true"), "still frozen", "Slurm has suspended the job")
	c.run("scontrol resume " + job)
	c.everywhere(until(fmt.Sprintf(frozen, 0) + ` && [ "$(stepmgr list --state running | grep -c slurm-)" = 3 ]`))

	c.run("scontrol requeue " + job)
	c.everywhere(until(`[ -z "$(` + remains + `)" ]`))
	c.await(0, `[ "$(squeue -ho %T)" = PENDING ]`)
	c.run("scontrol update JobId=" + job + " StartTime=now")
	c.awaitWorkers()
	if again := c.record(1, job+"-0"); again.Key == first || again.State != api.Running {
		c.t.Fatalf("the second run is %+v", again)
	}
	c.run("scontrol suspend " + job)
	c.everywhere(until(fmt.Sprintf(frozen, 1)))
	c.run("scancel " + job)
	c.expectEnds(job+"-0", endedWithSlurm)

	// No start fails because a suspension has come in between.
	job = c.submit("", "until [ -e enough ]; do stepmgr run -- true && stepmgr run --queue -- true && stepmgr run --detach -- true >/dev/null || exit; touch begun; done")
	for range 3 {
		c.await(0, "[ -e /home/alice/begun ]")
		c.run("scontrol suspend " + job)
		c.await(0, "stepmgr list --state suspended | grep -q slurm-")
		c.run("rm /home/alice/begun; scontrol resume " + job)
	}
	c.run("touch /home/alice/enough")
	c.finish(job, "COMPLETED")
}

func (c cluster) killedStepdOfSteps() {
	const ours = `[ -z "$(pgrep -u alice -r D,R,S,T -x 'tail|sleep'; find /sys/fs/cgroup -name 'stepmgr-*')" ]`
	job := c.startWorkers("")
	for node := range c.nodes {
		c.signalStepd(node, "KILL", job+".0")
	}
	c.await(1, ours)
	c.expectEnds(job+"-0", endedWithSlurm)
	c.run("scancel " + job)
	c.awaitIdle()
	c.everywhere(until(ours))
	c.removeSlurmsLeftovers(job)

	// Slurm leaves the same without stepmgr, and its tasks too.
	job = c.submit("-N2 -n2", "srun sleep 1000; sleep 1000")
	c.everywhere(until("pgrep -u alice -x sleep"))
	for node := range c.nodes {
		c.signalStepd(node, "KILL", job+".0")
	}
	c.run("scancel " + job)
	c.awaitIdle()
	c.everywhere("pkill -u alice -x sleep; " + until(ours))
	c.removeSlurmsLeftovers(job)
}

// removeSlurmsLeftovers expects the empty cgroups of step 0, whose slurmstepd was killed, and no others.
func (c cluster) removeSlurmsLeftovers(job string) {
	c.t.Helper()
	c.everywhere("cd /sys/fs/cgroup/system.slice/*slurmstepd.scope; " + until(`[ "$(find job_* -mindepth 1 -maxdepth 1 -type d)" = job_`+job+`/step_0 ]`) + "; find job_* -depth -type d -delete")
}
