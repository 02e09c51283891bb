//go:build guest

package suite

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

// control reads a control file of a cgroup, in whichever hierarchy has it.
func control(t *testing.T, cgroup, controller, v2, v1 string) string {
	t.Helper()
	path := "/sys/fs/cgroup" + cgroup + "/" + v2
	if mode != "unified" {
		if controller == "cpuset" {
			cgroup = strings.TrimPrefix(cgroup, "/stepmgr.slice")
		}
		path = "/sys/fs/cgroup/" + controller + cgroup + "/" + v1
	}
	text, err := os.ReadFile(path)
	must(t, err)
	return strings.Fields(string(text))[0]
}

// kernelLimits reads a cgroup's limits from the kernel, in one spelling for both versions.
func kernelLimits(t *testing.T, cgroup string) string {
	t.Helper()
	var memory, swap uint64
	_, err := fmt.Sscan(control(t, cgroup, "memory", "memory.max", "memory.limit_in_bytes")+" "+
		control(t, cgroup, "memory", "memory.swap.max", "memory.memsw.limit_in_bytes"), &memory, &swap)
	must(t, err)
	if mode != "unified" {
		swap -= memory
	}
	return fmt.Sprintf("mem=%dM swap=%dM cpus=%s quota=%s pids=%s", memory>>20, swap>>20,
		control(t, cgroup, "cpuset", "cpuset.cpus.effective", "cpuset.cpus"),
		control(t, cgroup, "cpu", "cpu.max", "cpu.cfs_quota_us"),
		control(t, cgroup, "pids", "pids.max", "pids.max"))
}

func sliceOf(job string) string { return "/stepmgr.slice/stepmgr-" + job + ".slice" }

func TestSlowLimitsHoldAcrossReloadAndReexec(t *testing.T) {
	onDemand(t)
	job := newJob(t, "--mem", "96M", "--swap", "16M", "--cpuset", "1", "--cpu-quota", "80", "--pids", "30")
	own := status(t, ok(t, "run", "--job", job, "--mem", "32M", "--cpu-quota", "50", "--pids", "10", "--detach",
		"sh", "-c", "mkfifo go; read x <go; "+overrun))
	inheriting := startScript(t, job, api.Limits{}, "exec sleep 600")
	for _, action := range []string{"true", "systemctl daemon-reload", "systemctl daemon-reexec"} {
		mustSh(t, action+" && systemctl show -P Version")
		// The slice has room for three anchors on top of the user's 30.
		equal(t, "job after "+action, kernelLimits(t, sliceOf(job)), "mem=96M swap=16M cpus=1 quota=80000 pids=33")
		equal(t, "step after "+action, kernelLimits(t, own.Cgroup), "mem=32M swap=0M cpus=1 quota=50000 pids=10")
		equal(t, "other step after "+action, kernelLimits(t, inheriting.Cgroup), "mem=96M swap=16M cpus=1 quota=80000 pids=30")
	}
	contains(t, mustSh(t, fmt.Sprintf("grep Cpus_allowed_list /proc/%d/status", own.Pids[0])), "\t1")
	mustSh(t, "echo >go")
	equal(t, "verdict", oomVerdict(finalRecord(t, own.ID)), "1 by step-limit of 32M")
}

func TestSlowStartsOverlappingReloadAndReexecSucceed(t *testing.T) {
	onDemand(t)
	job := newJob(t)
	disturb := spawn(execShell("systemctl daemon-reexec; systemctl daemon-reload; systemctl daemon-reexec; systemctl show -P Version; echo >done"))
	inParallel(t, 2, 2, func(worker int) error {
		for i := 0; i == 0 || !exists("done"); i++ {
			args := []string{"run", "--mem", "32M"}
			if worker == 0 {
				args = append(args, "--job", job)
			}
			r := stepmgr(append(args, "sh", "-c", fmt.Sprintf("echo %d.%d >>ran", worker, i))...)
			if r.status != 0 || r.stderr != "" {
				return fmt.Errorf("%s", r)
			}
		}
		return nil
	})
	disturb.wait()
	equal(t, "commands that ran twice", mustSh(t, "sort ran | uniq -d"), "")
	t.Logf("%s starts", mustSh(t, "wc -l <ran"))
}

func TestJobPidsCountOnlyTasks(t *testing.T) {
	onDemand(t)
	job := newJob(t, "--pids", "3")
	ok(t, "run", "--job", job, "--detach", "sleep", "600")
	ok(t, "run", "--job", job, "sh", "-c", "/bin/true; exit $?")
	stepmgr("run", "--job", job, "--grace", "0", "sh", "-c", "sleep 600 & /bin/true; exit $?").expect(t, 2, "fork")
}

func TestSwapMeansTheSameOnBothVersions(t *testing.T) {
	onDemand(t)
	quietKernel(t)
	mustSh(t, "fallocate -l 96M swap && chmod 600 swap && mkswap -q swap 2>/dev/null || mkswap swap; swapon swap")
	defer mustSh(t, "swapoff swap")
	// Random bytes, since a kernel may drop pages of zeros instead of swapping them.
	hog := func(size string) []string {
		return []string{"dd", "if=/dev/urandom", "iflag=fullblock", "of=/dev/null", "count=1", "bs=" + size}
	}
	stepmgr(append([]string{"run", "--mem", "16M"}, hog("24M")...)...).expect(t, 137)
	stepmgr(append([]string{"run", "--mem", "16M", "--swap", "32M"}, hog("24M")...)...).expect(t, 0)
	stepmgr(append([]string{"run", "--mem", "16M", "--swap", "8M"}, hog("40M")...)...).expect(t, 137)
}

func TestSlowLimitThatAParentForbidsIsRefused(t *testing.T) {
	onDemand(t)
	job := newJob(t)
	// The kernel takes the one silently, and refuses the other; neither would hold.
	restriction, undo, flags := "AllowedCPUs=0", "AllowedCPUs=0-1", []string{"--cpuset", "1"}
	if mode != "unified" {
		restriction, undo, flags = "CPUQuota=50%", "CPUQuota=", []string{"--cpu-quota", "90"}
	}
	mustSh(t, "systemctl set-property --runtime stepmgr.slice "+restriction)
	defer mustSh(t, "systemctl set-property --runtime stepmgr.slice "+undo+" && systemctl revert stepmgr.slice")
	for _, target := range [][]string{{"run"}, {"run", "--job", job}} {
		stepmgr(append(append(target, flags...), "touch", "ran")...).expect(t, 125, flags[0]+" cannot be enforced", "--best-effort")
	}
	equal(t, "ran", exists("ran"), false)
	stepmgr("run", flags[0], flags[1], "--best-effort", "--report", "r.json", "touch", "ran").expect(t, 0, "warning", flags[0])
	equal(t, "unenforced", report(t, "r.json").Unenforced, []string{flags[0][2:]})
}
