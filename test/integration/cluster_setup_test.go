//go:build integration && cluster

package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/test/integration/vm"
	"github.com/stepmgr/stepmgr/test/integration/vm/payload"
)

// siteSetup makes a node of a cluster that has yet to hear of stepmgr.
const siteSetup = `
rm ` + payload.Program + `
dpkg -i ` + payload.Package + `
mpicc -o /usr/local/bin/ranks /usr/local/bin/ranks.c
mknod -m 666 /dev/nvidia0 c 4 20
mknod -m 666 /dev/nvidia1 c 4 21
echo 'Name=gpu File=/dev/nvidia[0-1]' >/etc/slurm/gres.conf
echo 'ConstrainRAMSpace=yes' >/etc/slurm/cgroup.conf
cat >/etc/slurm/slurm.conf <<END
ClusterName=test
SlurmctldHost=node1
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
AuthInfo=cred_expire=30
GresTypes=gpu
DefMemPerNode=128
KillWait=3
MessageTimeout=30
MinJobAge=3600
ReturnToService=2
NodeName=node[1-2] $(slurmd -C | grep -o 'CPUs=.*ThreadsPerCore=[0-9]*') RealMemory=1500 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
END
mkdir /root/site
cp /etc/slurm/slurm.conf /etc/slurm/cgroup.conf /etc/slurm/gres.conf /root/site
`

// manual turns the fenced blocks of a section of docs/slurm-plugin.md into a script.
// Slurm's main file is edited key by key, and the others are replaced.
func manual(t *testing.T, heading string) string {
	t.Helper()
	page, err := os.ReadFile("../../docs/slurm-plugin.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	var script strings.Builder
	for _, block := range regexp.MustCompile("(?s)```\\w+\n(?:# (/\\S+)\n)?(.*?)```").FindAllStringSubmatch(section, -1) {
		switch path, text := block[1], block[2]; path {
		case "":
			script.WriteString(text)
		case "/etc/slurm/slurm.conf":
			for line := range strings.Lines(text) {
				key, _, _ := strings.Cut(line, "=")
				fmt.Fprintf(&script, "sed -i /^%s=/d %s; printf %%s %s >>%[2]s\n", key, path, vm.Quote(line))
			}
		default:
			fmt.Fprintf(&script, "printf %%s %s >%s\n", vm.Quote(text), path)
		}
	}
	if script.Len() == 0 {
		t.Fatalf("the manual has no blocks under %q", heading)
	}
	return script.String()
}

// A cluster is node1, which also has slurmctld and runs every batch script, and node2.
type cluster struct {
	t     *testing.T
	nodes []*vm.Machine
}

// startCluster sets up Slurm and the package, and then runs setup on both nodes.
func startCluster(t *testing.T, setup string) cluster {
	if len(vm.Seats()) < 2 {
		t.Fatal("a cluster takes two seats; unset STEPMGR_VM_SEATS")
	}
	c := cluster{t, []*vm.Machine{startGuest(t, vm.SlurmNode), startGuest(t, vm.SlurmNode)}}
	if err := vm.Link(t.Context(), c.nodes[0], c.nodes[1]); err != nil {
		t.Fatal(err)
	}
	for i, m := range c.nodes {
		if err := m.Copy(t.Context(), "testdata", "/usr/local/bin"); err != nil {
			t.Fatal(err)
		}
		c.on(i, fmt.Sprintf("hostname node%d; printf '%s node1\n%s node2\n' >>/etc/hosts", i+1, vm.LinkAddress(0), vm.LinkAddress(1)))
	}
	c.everywhere(siteSetup + setup)
	c.restartController()
	return c
}

// parts returns what runs each part of a test. The cluster starts with the first part
// that is selected, and nothing may be left of a job after any of them.
func parts(t *testing.T, setup string) func(name string, test func(cluster)) {
	var nodes []*vm.Machine
	return func(name string, test func(cluster)) {
		t.Run(name, func(part *testing.T) {
			if nodes == nil {
				nodes = startCluster(t, setup).nodes
			}
			c := cluster{part, nodes}
			part.Cleanup(func() {
				if part.Failed() {
					c.mend()
				}
			})
			test(c)
			c.expectNothingLeft()
		})
	}
}

func (c cluster) restartController() {
	c.t.Helper()
	c.run("systemctl restart slurmctld")
	c.awaitIdle()
}

func (c cluster) awaitIdle() {
	c.t.Helper()
	c.await(0, `[ -z "$(squeue -h)" ] && [ "$(sinfo -ho '%D %t')" = '2 idle' ]`)
}

func (c cluster) on(node int, script string) string {
	c.t.Helper()
	return mustRun(c.t, c.nodes[node], "set -e; "+script)
}

func (c cluster) run(script string) string {
	c.t.Helper()
	return c.on(0, script)
}

// everywhere runs a script on both nodes at once.
func (c cluster) everywhere(script string) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), testTimeout)
	defer cancel()
	var running sync.WaitGroup
	for i, m := range c.nodes {
		running.Go(func() {
			if out, err := m.Run(ctx, "set -e; "+script); err != nil {
				c.t.Errorf("node%d: %v\n%s", i+1, err, out)
			}
		})
	}
	if running.Wait(); c.t.Failed() {
		c.t.FailNow()
	}
}

func until(condition string) string {
	return "timeout 150 sh -c " + vm.Quote("until "+condition+"; do sleep 0.5; done")
}

func (c cluster) await(node int, condition string) {
	c.t.Helper()
	c.on(node, until(condition))
}

const asAlice = "cd /home/alice; runuser -u alice -- "

func (c cluster) submit(flags, script string) string {
	c.t.Helper()
	return c.run(asAlice + "sbatch --parsable -w node1 " + flags + " --wrap " + vm.Quote(script))
}

// finish waits for a job to end in a state, and returns its output.
func (c cluster) finish(job, state string) string {
	c.t.Helper()
	c.await(0, `[ -z "$(squeue -hj `+job+`)" ]`)
	output := c.run("cat /home/alice/slurm-" + job + ".out")
	c.t.Logf("job %s wrote:\n%s", job, output)
	c.equal("the state of job "+job, c.run("squeue -ht all -o %T -j "+job), state)
	return output
}

// states lists what a node's manager knows of a job, as "main:completed 0:failed".
func (c cluster) states(node int, job string) string {
	c.t.Helper()
	var states []string
	for _, step := range c.record(node, job).Steps {
		if step.Step != api.MainStep && step.Step != api.ExternStep {
			states = append(states, step.Step+":"+string(step.State))
		}
	}
	return strings.Join(states, " ")
}

// record reads a job or step whose id is given without its "slurm-".
func (c cluster) record(node int, id string) (record api.Record) {
	c.t.Helper()
	if err := json.Unmarshal([]byte(c.on(node, "stepmgr status --json slurm-"+id)), &record); err != nil {
		c.t.Fatal(err)
	}
	return record
}

func (c cluster) equal(what, have, want string) {
	c.t.Helper()
	if have != want {
		c.t.Fatalf("%s: want %q, have %q", what, want, have)
	}
}

func (c cluster) contains(text string, phrases ...string) {
	c.t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			c.t.Fatalf("want %q in:\n%s", phrase, text)
		}
	}
}

// remains prints the live processes and the cgroups of jobs. Zombies are their parent's.
const remains = `{ pgrep -a -u alice -r D,R,S,T; find /sys/fs/cgroup -name 'stepmgr-*' -o -name 'job_*'; }`

// expectNothingLeft waits, because Slurm does not wait for a slurmstepd to exit.
func (c cluster) expectNothingLeft() {
	c.t.Helper()
	c.awaitIdle()
	c.everywhere(until(`[ -z "$(` + remains + `; pgrep -f '^slurmstepd: '; pgrep -f '^sleep 1000'; ls -A /run/stepmgr/slurm; systemctl list-units --all --no-legend 'stepmgr-*')" ]`))
}

// mend shows what a test that failed has left, and clears it away for the next.
func (c cluster) mend() {
	for i, m := range c.nodes {
		ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
		out, _ := m.Run(ctx, `journalctl --no-pager -o cat -n 30 -u slurmd -u slurmctld -u stepmgr; ps -eo pid,ppid,stat,args | tail -n 15; `+remains+`
			pkill -CONT -x slurmstepd; systemctl kill -s CONT stepmgr; systemctl start stepmgr.socket stepmgr; fsfreeze -u /mnt
			squeue; sinfo -R; scancel -u alice; scancel -u bob; scontrol update NodeName=node[1-2] State=RESUME`)
		cancel()
		c.t.Logf("node%d:\n%s", i+1, out)
	}
}
