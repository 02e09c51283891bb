//go:build guest

package suite

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

// inContainer runs a script as PID 1 of a container that has no systemd. On
// unified it has a cgroup namespace, whose root holds the script itself.
func inContainer(t *testing.T, script string) result {
	t.Helper()
	setup := "mount -t tmpfs none /run; mkdir -p /var/lib/stepmgr; mount -t tmpfs none /var/lib/stepmgr\n"
	runtime := "exec unshare --fork --pid --mount-proc bash container.sh"
	if mode == "unified" {
		setup += "umount -l /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup\n"
		runtime = `scope=/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup); mkdir $scope/runtime $scope/container
			echo 0 >$scope/runtime/cgroup.procs; echo +cpu +memory +pids >$scope/cgroup.subtree_control
			exec unshare --fork --pid --mount-proc sh -c "echo 0 >$scope/container/cgroup.procs; exec unshare --cgroup bash container.sh"`
	}
	must(t, os.WriteFile("container.sh", []byte(setup+script), 0o644))
	must(t, os.WriteFile("runtime.sh", []byte(runtime), 0o644))
	return sh(t, "systemd-run --quiet --scope --collect -p 'Delegate=cpu cpuacct cpuset io blkio memory devices pids' sh runtime.sh")
}

// directManager is the script that starts a container's manager, with one more
// line of configuration, and leaves its pid in $!.
func directManager(yaml string) string {
	return `printf '%s\n' 'direct: {move_processes: true}' '` + yaml + `' >config.yaml
		stepmgr daemon --config config.yaml 2>manager.log &
		until grep -q "POSIX.* $! .* 0 1$" /proc/locks; do sleep 0.1; done # It has both bytes of the lock.`
}

func TestCoreDirectPlacement(t *testing.T) {
	onDemand(t)
	quietKernel(t)
	inContainer(t, `
		stepmgr run --grace 0 --report plain.json -- sh -c 'stepmgr run -- true; setsid sleep 600 &' 2>/dev/null; echo $? >status
		stepmgr run --mem 16M -- touch ran 2>refusal; echo $? >>status
		`+directManager("")+`
		for report in first second; do
			stepmgr run --mem 16M --pids 20 --cpu-quota 90 --report $report.json -- `+overrun+` 2>/dev/null; echo $? >>status
		done
		grep -E '^0:|memory|systemd' /proc/self/cgroup >own
		find /sys/fs/cgroup -name 'stepmgr-*.slice' >left; kill $!; wait`).expect(t, 0)

	plain := report(t, "plain.json")
	equal(t, "placement", []any{plain.Placement, plain.Unit, plain.Stragglers}, []any{"direct", nil, 1})
	statuses := strings.Fields(awaitFile(t, "status"))
	if mode == "unified" {
		equal(t, "statuses", statuses, []string{"0", "125", "137", "137"})
		contains(t, awaitFile(t, "refusal"), "--mem cannot be enforced", "holds processes", "move_processes")
		equal(t, "ran", exists("ran"), false)
		equal(t, "a verdict without a counter", oomVerdict(plain), "null")
		equal(t, "where the container's processes went", awaitFile(t, "own"), "0::/stepmgr-init")
		equal(t, "a later job", report(t, "second.json").Cgroup, "/stepmgr-"+report(t, "second.json").Job+".slice/stepmgr-"+report(t, "second.json").Job+".scope/payload")
	} else {
		equal(t, "statuses", statuses, []string{"0", "0", "137", "137"})
		contains(t, plain.Cgroup, "/system.slice/run-")
	}
	equal(t, "verdict", oomVerdict(report(t, "second.json")), "1 by job-limit of 16M")
	equal(t, "cgroups left", mustSh(t, "cat left"), "")
}

func TestDirectManagerHoldsNothingAndComesBack(t *testing.T) {
	onDemand(t)
	inContainer(t, `
		# The substitutions end only if no manager keeps their pipes.
		job=$(stepmgr job create 2>&1 9>&1)
		stepmgr run --job $job -- sh -c '
			pkill -KILL -f "[d]aemon --on-demand"
			stepmgr run -- sh -c "echo \$STEPMGR_STEP_ID >nested"
			exit 3'; echo $? >status
		cat /proc/$(pgrep -f "[d]aemon --on-demand")/cgroup >manager
		stepmgr cancel $job; echo $? >>status
		while pgrep -x stepmgr >/dev/null; do sleep 0.2; done`).expect(t, 0)
	equal(t, "statuses", strings.Fields(awaitFile(t, "status")), []string{"3", "0"})
	equal(t, "nested step", awaitFile(t, "nested"), "1.1")
	if where := awaitFile(t, "manager"); strings.Contains(where, "stepmgr-1.slice") {
		t.Fatalf("the manager is inside the job:\n%s", where)
	}
}

func TestReadOnlyCgroupsGiveOneClearError(t *testing.T) {
	onDemand(t)
	r := inContainer(t, `
		for mount in $(findmnt -rn -t cgroup,cgroup2 -o TARGET); do mount -o remount,bind,ro $mount; done
		stepmgr run --best-effort -- touch ran`)
	r.expect(t, 125, "mounted read-only", "mount it read-write")
	equal(t, "lines", strings.Count(r.stderr, "\n"), 1)
	equal(t, "ran", exists("ran"), false)
}

func TestRunTakesNothingOutOfASlurmJob(t *testing.T) {
	onDemand(t)
	sh(t, `systemd-run --quiet --scope --collect --unit slurmstepd -p Delegate=yes sh -c '
		for root in /sys/fs/cgroup /sys/fs/cgroup/systemd /sys/fs/cgroup/unified; do
			scope=$root/system.slice/slurmstepd.scope
			if [ -d $scope ]; then mkdir $scope/job_7 && echo $$ >$scope/job_7/cgroup.procs; fi
		done
		exec stepmgr run -- touch ran'`).expect(t, 125, "inside a Slurm job", "--best-effort")
	equal(t, "ran", exists("ran"), false)
	sh(t, "systemctl stop slurmstepd.scope")
}

func TestReservedMemoryBindsEachJobUnderDirectPlacement(t *testing.T) {
	onDemand(t)
	quietKernel(t)
	total := decode[api.Node](t, ok(t, "node", "--json")).Memory.TotalBytes
	inContainer(t, directManager(fmt.Sprintf("reserved: {memory: %dB}", total-48<<20))+`
		stepmgr run --report silent.json -- `+overrun+`
		stepmgr run --mem 0 --report unlimited.json -- `+overrun+`
		stepmgr job create --id lifted --mem 16M
		stepmgr update lifted --mem 0
		stepmgr run --job lifted --report lifted.json -- `+overrun+`
		stepmgr update lifted --mem 49M 2>refusal
		stepmgr cancel lifted; kill $!; wait`).expect(t, 0)
	for _, name := range []string{"silent", "unlimited", "lifted"} {
		equal(t, name, oomVerdict(report(t, name+".json")), "1 by job-limit of 48M")
	}
	contains(t, awaitFile(t, "refusal"), "the node has 48M for jobs")
}
