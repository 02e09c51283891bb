//go:build integration && cluster

package integration

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/stepmgr/stepmgr/test/integration/vm"
)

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
		srun -n2 -c1 --cpu-bind map_cpu:1,0 sh -c 'stepmgr run -- whereami bound$SLURM_PROCID'
		stepmgr run --cpus 1 -- whereami second; touch second; wait`)
	output := c.finish(job, "COMPLETED")
	for _, want := range []string{"first .* 0", "second .* 1", "overlapping .* 0", "widened .* 0", "bound0 .* 1", "bound1 .* 0"} {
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
	c.run("stepmgr cancel " + taken)
	c.contains(c.run("! stepmgr adopt --user bob $$"), "has no running job")
	c.run("scancel " + other)

	// A cgroup of alice's own making, named like Slurm's, gets her nothing.
	c.contains(c.run(`systemd-run -q --scope -u slurmstepd -p Delegate=yes --slice made.slice sh -ec '
		scope=/sys/fs/cgroup/made.slice/slurmstepd.scope; mkdir -p $scope/job_1/step_0/user; chown alice $scope/job_1
		echo 0 >$scope/job_1/step_0/user/cgroup.procs; cd /home/alice; ! runuser -u alice -- stepmgr run -- touch ran; [ ! -e ran ]'`), "does not belong to root")
}
