//go:build integration && cluster

package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/test/integration/vm"
)

// slurmsCgroups switches on all of Slurm's own cgroup plugins. stepmgr is only installed.
const slurmsCgroups = `
printf '%s=yes\n' ConstrainCores ConstrainRAMSpace ConstrainSwapSpace ConstrainDevices >/etc/slurm/cgroup.conf
sed -i s,task/cgroup,task/cgroup\\,task/affinity, /etc/slurm/slurm.conf
echo JobAcctGatherType=jobacct_gather/cgroup >>/etc/slurm/slurm.conf
gpasswd -M '' stepmgr
systemctl restart slurmd
`

// TestClusterWithSlurmsCgroups runs steps inside the jobs of a Slurm that knows nothing of stepmgr.
func TestClusterWithSlurmsCgroups(t *testing.T) {
	part := parts(t, slurmsCgroups)
	part("steps-pilot", cluster.pilot)
	part("steps-memory", cluster.memoryOfSteps)
	part("steps-cpus", cluster.cpusOfSteps)
	part("steps-gpus", cluster.gpusOfSteps)
	part("steps-of-others", cluster.jobsOfOthers)
	part("steps-script-ends", cluster.scriptEnds)
	part("steps-scancel", cluster.scancelOfSteps)
	part("steps-time-limit", cluster.timeLimitOfSteps)
	part("steps-restart", cluster.restartUnderSteps)
	part("steps-manager-down", cluster.managerDownUnderSteps)
	part("steps-suspend-and-requeue", cluster.suspendAndRequeueSteps)
	part("steps-killed-stepd", cluster.killedStepdOfSteps)
	part("steps-without-service", cluster.withoutService)
	part("steps-other-site", cluster.otherSite) // Last, since it changes Slurm's settings.
}

// guideFiles turns the first three blocks of the guide into a script that alice runs.
func guideFiles(t *testing.T) string {
	page, err := os.ReadFile("../../docs/guides/slurm-pilot.md")
	if err != nil {
		t.Fatal(err)
	}
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(page), 3)
	script := fmt.Sprintf("%s printf %%s %s >worker.sh; printf %%s %s >pilot.sh", blocks[0][1], vm.Quote(blocks[1][1]), vm.Quote(blocks[2][1]))
	return asAlice + "sh -ec " + vm.Quote(script)
}

func (c cluster) history(node int, job string) (records []api.Record) {
	c.t.Helper()
	if err := json.Unmarshal([]byte(c.on(node, "stepmgr history --json --job slurm-"+job)), &records); err != nil {
		c.t.Fatal(err)
	}
	return records
}

func (c cluster) pilot() {
	c.everywhere(guideFiles(c.t))
	c.equal("alice's groups", c.run("id -Gn alice"), "alice")
	job := c.run(asAlice + "sbatch --parsable pilot.sh")
	c.await(0, "stepmgr list --state pending | grep -q slurm-"+job+"-0")
	c.contains(c.run(asAlice+"srun --jobid "+job+" --overlap stepmgr list"), "slurm-"+job+"-0.main")
	for _, task := range []int{24, 49, 74, 99} {
		c.everywhere(until(fmt.Sprintf("sleep 3; stepmgr status slurm-%s-0.%d >/dev/null 2>&1", job, task)))
	}
	output := c.finish(job, "COMPLETED")
	c.equal("verdicts in the output", fmt.Sprint(strings.Count(output, "OOM-killed by the step's memory limit of 64M (step-limit)")), "20")
	c.equal("rows in the workers' tables", fmt.Sprint(strings.Count(output, " out-of-memory ")), "20")

	states, counts := map[int]api.State{}, map[api.State]int{}
	for node := range c.nodes {
		c.await(node, "stepmgr status slurm-"+job+"-0.main | grep -q completed")
		for _, record := range c.history(node, job+"-0") {
			if record.Step != api.MainStep {
				_, number, _ := strings.Cut(record.Command[2], "# ")
				task, _ := strconv.Atoi(number)
				states[task] = record.State
				counts[record.State]++
			}
		}
	}
	c.equal("the tasks", fmt.Sprint(counts), "map[completed:180 out-of-memory:20]")
	for task := 1; task <= 200; task++ {
		c.equal(fmt.Sprint("task ", task, " overran"), fmt.Sprint(states[task] == api.OutOfMemory), fmt.Sprint(task%20 < 2))
	}
	c.contains(c.on(1, asAlice+"stepmgr why slurm-"+job+"-0"), "The step of Slurm that it belongs to ended")
}

func (c cluster) withoutService() {
	const script = `
		stepmgr run --mem 64M -- touch ran; echo "refused: $?"
		stepmgr run --best-effort --mem 64M --report report.json -- sh -c 'setsid sleep 1000 & exit 3'; echo "own status: $?"
		tr -d ' \n' <report.json; echo; pgrep -u alice -x sleep || echo nothing is left
		stepmgr run --best-effort --time 1s -- sleep 1000; echo "timeout: $?"
		[ ! -e ran ]`
	outcomes := []string{"refused: 125", "--best-effort", "own status: 3", `"unenforced":["mem"]`, `"stragglers":1`, "nothing is left", "timeout: 124"}
	c.configured("slurm: {steps: false}", func() {
		c.contains(c.finish(c.submit("", script), "COMPLETED"), append(outcomes, "slurm.steps")...)
	})

	c.run("systemctl stop stepmgr.socket stepmgr")
	c.contains(c.finish(c.submit("", script), "COMPLETED"), append(outcomes, "administrator")...)
	c.run("systemctl start stepmgr.socket stepmgr")
}

// otherSite has an extern step and a private /tmp, and Slurm constrains nothing.
func (c cluster) otherSite() {
	c.everywhere(`: >/etc/slurm/cgroup.conf
		printf 'PrologFlags=Contain\nJobContainerType=job_container/tmpfs\n' >>/etc/slurm/slurm.conf
		printf 'AutoBasePath=true\nBasePath=/var/slurm-tmp\n' >/etc/slurm/job_container.conf
		systemctl restart slurmd`)
	c.restartController()
	job := c.submit("-c1 --gres gpu:1", `echo private >/tmp/file
		stepmgr run --mem 64M -- sh -c 'cat /tmp/file; whereami bound'
		stepmgr run --mem 64M -- `+overrun+`
		stepmgr run --gres gpu:1 -- true
		stepmgr run --detach -- true
		until [ -e logged-out ]; do sleep 0.2; done`)
	c.await(0, "grep -qs 'mounts of its own' /home/alice/slurm-"+job+".out")
	// This is where pam_slurm_adopt puts a login.
	c.run(`sh -ec 'echo $$ >$(echo /sys/fs/cgroup/system.slice/*slurmstepd.scope/job_` + job + `/step_extern/user/task_*)/cgroup.procs
		` + asAlice + `stepmgr run --detach -- tail -f /dev/null'`)
	c.equal("after the logout", c.states(0, job+"-extern"), "0:running")
	c.run("touch /home/alice/logged-out")
	c.contains(c.finish(job, "COMPLETED"), "private\n", "payload 64M 0\n", "step's memory limit of 64M", "ConstrainDevices")
	c.expectNothingLeft()

	c.everywhere("sed -i s,proctrack/cgroup,proctrack/linuxproc, /etc/slurm/slurm.conf; systemctl restart slurmd")
	c.restartController()
	c.contains(c.finish(c.submit("", "stepmgr run -- true; stepmgr run --best-effort -- echo has run"), "COMPLETED"), "does not use proctrack/cgroup", "has run")
}
