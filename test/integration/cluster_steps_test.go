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

// guideFiles turns the blocks under "The files" of the guide into a script that alice runs.
func guideFiles(t *testing.T) string {
	page, err := os.ReadFile("../../docs/guides/slurm-pilot.md")
	if err != nil {
		t.Fatal(err)
	}
	files, _, _ := strings.Cut(string(page), "\n## Running it\n")
	var script strings.Builder
	for _, block := range regexp.MustCompile("(?s)```sh\n(?:# (\\S+)\n)?(.*?)```").FindAllStringSubmatch(files, -1) {
		if name, text := block[1], block[2]; name == "" {
			script.WriteString(text)
		} else {
			fmt.Fprintf(&script, "printf %%s %s >%s\n", vm.Quote(text), name)
		}
	}
	return asAlice + "sh -ec " + vm.Quote(script.String())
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

func (c cluster) memoryOfSteps() {
	job := c.submit("--mem 300", `
		stepmgr run -- whereami whole
		stepmgr run --mem 301M -- true
		stepmgr run --queue --mem 301M -- true
		stepmgr update slurm-$SLURM_JOB_ID-batch --mem 1G
		stepmgr run -- dd if=/dev/zero of=/dev/null bs=400M count=1; echo "without a limit: $?"
		stepmgr run -- sh -c 'echo max >/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/../../memory.max'
		stepmgr run --mem 64M -- stepmgr run --mem 32M -- whereami nested
		srun --mem 100 sh -c '
			stepmgr run -- whereami narrow
			stepmgr run --mem 200M -- true
			stepmgr run --job slurm-$SLURM_JOB_ID-batch -- touch ran
			stepmgr run -- `+overrun+`; echo "in a narrow step: $?"'
		stepmgr run --pids 9 -- touch ran; stepmgr run --id own -- touch ran; stepmgr submit -- touch ran
		[ ! -e ran ]`)
	output := c.finish(job, "COMPLETED")
	c.equal("refusals of a new job", fmt.Sprint(strings.Count(output, "which makes a step there")), "2")
	c.contains(output,
		fmt.Sprintf(`whole node1 /system.slice/node1_slurmstepd.scope/job_%s/stepmgr-slurm\x2d%[1]s\x2dbatch.slice/`, job), "-0.scope/payload 300M",
		"--mem 301M is more than the job's 300M; that is what Slurm gives", "which only Slurm sets",
		"without a limit: 137", "memory.max: Permission denied", "payload 32M",
		"payload 100M", "--mem 200M is more than the job's 100M", "and the process is in another", "in a narrow step: 137",
		"EnableExtraControllers")
	c.contains(c.run("stepmgr why slurm-"+job+"-batch.1"), "a memory limit of 300M that Slurm has set")
}

func (c cluster) cpusOfSteps() {
	job := c.submit("-c2 --mem 300", `
		stepmgr run --cpus 1 -- sh -c 'whereami first; touch first; until [ -e second ]; do sleep 0.2; done' &
		until [ -e first ]; do sleep 0.2; done
		stepmgr run --cpus 2 -- true
		srun -n1 -c1 --exact sh -c '
			stepmgr run --cpus 1 -- whereami overlapping
			stepmgr run -- taskset -c 0-1 whereami widened
			stepmgr run --cpus 2 -- true
			stepmgr run --cpuset 1 -- true'
		stepmgr node
		stepmgr run --cpus 1 -- whereami second; touch second; wait`)
	output := c.finish(job, "COMPLETED")
	for _, want := range []string{"first .* 0", "second .* 1", "overlapping .* 0", "widened .* 0"} {
		if !regexp.MustCompile("(?m)^" + want + "$").MatchString(output) {
			c.t.Errorf("no line matches %q", want)
		}
	}
	c.contains(output, "--cpus 2: the job has 1 of 2 free", "--cpus 2 is more than the 1", "CPU 1 is not among the job's 0")
}

// fakeDriver makes the two stand-in devices look like NVIDIA's cards.
const fakeDriver = `mount -t tmpfs driver /proc/driver
for n in 0 1; do
	mkdir -p /proc/driver/nvidia/gpus/0000:0$n:00.0
	printf 'Model: \t\t Made Up\nDevice Minor: \t %d\n' $n >/proc/driver/nvidia/gpus/0000:0$n:00.0/information
done`

const openGPUs = `sh -c 'echo $0 $(for n in 0 1; do head -c0 /dev/nvidia$n 2>&1 | grep -q permitted || echo nvidia$n; done) cuda=$CUDA_VISIBLE_DEVICES.' `

const asBob = "cd /home/bob; runuser -u bob -- "

// configured runs a test while node1's manager has other settings.
func (c cluster) configured(yaml string, test func()) {
	c.t.Helper()
	const file = "/etc/stepmgr/stepmgr.yaml"
	c.run("cp " + file + " /root/before.yaml; echo " + vm.Quote(yaml) + " >" + file + "; systemctl reload stepmgr")
	defer c.run("cp /root/before.yaml " + file + "; systemctl reload stepmgr")
	test()
}

func (c cluster) gpusOfSteps() {
	other := c.run(asBob + "sbatch --parsable -w node1 --gres gpu:1 --wrap 'sleep 1000'")
	c.await(0, "pgrep -u bob -x sleep")
	const step = "stepmgr run "
	c.contains(c.finish(c.submit("--gres gpu:1", step+openGPUs+"unknown; srun --gres none "+step+openGPUs+"narrow"), "COMPLETED"), "unknown nvidia1 cuda=0.", "narrow cuda=.")

	// Slurm's filter would give way to that of the step, whose pool lacks the other job's card.
	c.configured("gres: [{name: gpu, files: /dev/nvidia1}]", func() {
		c.equal("the output", c.finish(c.submit("--gres gpu:1", step+"--gres none "+openGPUs+"filtered"), "COMPLETED"), "filtered cuda=.")
	})

	c.run(fakeDriver)
	defer c.run("umount /proc/driver")
	c.contains(c.finish(c.submit("--gres gpu:1", step+"--gres gpu:1 "+openGPUs+"own; "+step+"--gres gpu:2 true; "+step+"--gres gpu@0 true; true"), "COMPLETED"),
		"own nvidia1 cuda=0.", "--gres gpu:2 is more than the job can give", "the job has only gpu@1")
	c.run("scancel " + other)
	c.contains(c.finish(c.submit("-c2 --gres gpu:2 --mem 300", `
		held=$(stepmgr run --detach --gres gpu:1 -- sleep 1000)
		`+step+openGPUs+"both; "+step+"--gres gpu:1 "+openGPUs+`free
		stepmgr run --queue --gres gpu:2 `+openGPUs+`queued &
		until stepmgr list --state pending | grep -q waiting; do sleep 0.2; done
		stepmgr cancel $held; wait`), "COMPLETED"),
		"both nvidia0 nvidia1 cuda=0,1.", "free nvidia1 cuda=0.", "queued nvidia0 nvidia1 cuda=0,1.")
}

func (c cluster) jobsOfOthers() {
	other := c.run(asBob + "sbatch --parsable -w node1 --wrap 'stepmgr run -- sleep 1000'")
	c.await(0, "pgrep -u bob -x sleep")
	id, pid := "slurm-"+other+"-batch", c.run("pgrep -u bob -x sleep")
	next, _ := strconv.Atoi(other)
	taken := c.run(fmt.Sprintf("stepmgr job create --owner bob --id slurm-%d-batch", next+1))
	output := c.finish(c.submit("", `
		stepmgr run -- sh -c 'echo in $STEPMGR_STEP_ID'
		for attempt in "run --job `+id+` -- touch ran" "run --queue --job `+id+` -- touch ran" "cancel `+id+`" "signal `+id+` KILL" "suspend `+id+`.0" "update `+id+`.0 --mem 8M" "adopt `+id+` $$"; do
			stepmgr $attempt
		done
		stepmgr adopt slurm-$SLURM_JOB_ID-batch+2 `+pid+`
		stepmgr run -- sh -c 'echo $$ >/sys/fs/cgroup$(cut -d: -f3 /proc/`+pid+`/cgroup)/cgroup.procs'
		[ ! -e ran ]`), "COMPLETED")
	c.contains(output, "in "+taken+"+2.0", "is not yours", "cgroup.procs: Permission denied")
	c.equal("refusals", fmt.Sprint(strings.Count(output, "job "+id+" belongs to user 1002")), "7")
	c.equal("bob's step", string(c.record(0, other+"-batch.0").State), "running")
	c.run("stepmgr cancel " + taken + "; scancel " + other)

	// A cgroup of alice's own making, named like Slurm's, gets her nothing.
	c.contains(c.run(`systemd-run -q --scope -u slurmstepd -p Delegate=yes --slice made.slice sh -ec '
		scope=/sys/fs/cgroup/made.slice/slurmstepd.scope; mkdir -p $scope/job_1/step_0/user; chown alice $scope/job_1
		echo 0 >$scope/job_1/step_0/user/cgroup.procs; cd /home/alice; ! runuser -u alice -- stepmgr run -- touch ran; [ ! -e ran ]'`), "does not belong to root")
}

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
}
