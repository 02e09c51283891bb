//go:build guest

package suite

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

const showMask = "sed -n 's/^Cpus_allowed_list:.//p' /proc/self/status"

// masksOf lists the different affinity masks of a process's threads.
func masksOf(t *testing.T, pid int) string {
	t.Helper()
	return mustSh(t, fmt.Sprintf("sed -n 's/^Cpus_allowed_list:.//p' /proc/%d/task/*/status | sort -u | xargs", pid))
}

func TestCoreCPUsReplaceTheCallersMaskAndCanBeLifted(t *testing.T) {
	withService(t)
	equal(t, "a job that asks", mustSh(t, "taskset -c 0 stepmgr run --cpus 2 -- "+showMask), "0-1")

	job, adopted := newJob(t), forkIdle(t)
	mustSh(t, fmt.Sprintf("taskset -pc 1 %d", adopted))
	ok(t, "adopt", job, strconv.Itoa(adopted))
	equal(t, "in a job that does not ask", masksOf(t, adopted), "1")
	for _, c := range []struct{ flag, value, want string }{{"--cpus", "2", "0-1"}, {"--cpuset", "0", "0"}, {"--cpus", "0", "0-1"}} {
		ok(t, "update", job, c.flag, c.value)
		equal(t, "after "+c.flag+" "+c.value, masksOf(t, adopted), c.want)
	}
	equal(t, "the record's CPUs", status(t, job).Limits.CPUSet, nil)
	equal(t, "a new step", cpusOf(t, "--job", job), "0-1")
}

func TestSlowEveryWayIntoAJobGetsItsCPUs(t *testing.T) {
	withService(t)
	equal(t, "a job that does not ask", mustSh(t, "taskset -c 1 stepmgr run -- "+showMask), "1")
	free := status(t, mustSh(t, "taskset -c 1 stepmgr run --detach --job "+newJob(t)+" sleep 600"))
	equal(t, "detached, in a job that does not ask", masksOf(t, free.Pids[0]), "1")
	job := newJob(t, "--cpuset", "0-1")
	detached := status(t, mustSh(t, "taskset -c 0 stepmgr run --detach --job "+job+" sleep 600"))
	equal(t, "detached", masksOf(t, detached.Pids[0]), "0-1")

	// A Go program has several threads.
	threaded := spawn(execShell("exec taskset -c 0 stepmgr events"))
	defer threaded.wait()
	defer threaded.Process.Kill() //nolint:errcheck // The wait shows a failure.
	awaitSh(t, fmt.Sprintf("[ $(ls /proc/%d/task | wc -l) -gt 2 ]", threaded.Process.Pid))
	ok(t, "adopt", job, strconv.Itoa(threaded.Process.Pid))
	equal(t, "adopted", masksOf(t, threaded.Process.Pid), "0-1")

	enclosed := forkIdle(t)
	mustSh(t, fmt.Sprintf("taskset -pc 0 %d", enclosed))
	_, err := system.Enclose(t.Context(), api.Enclosure{Job: api.Target{ID: job}, Name: "7", PIDs: []int{enclosed}})
	must(t, err)
	equal(t, "enclosed, and bound by its scheduler", masksOf(t, enclosed), "0")
}

func TestSlowEveryLimitCanBeLifted(t *testing.T) {
	withService(t)
	disk := loopDisk(t, "disk")
	set := strings.Fields("--mem 64M --swap 8M --cpus 1 --cpu-quota 50 --pids 20 --time 1h --io-max " + disk + ":rbps=1M")
	lift := strings.Fields("--mem 0 --cpus 0 --cpu-quota 0 --pids 0 --time 0 --io-max 0")
	job := newJob(t, set...)
	step := status(t, ok(t, append(append([]string{"run", "--detach", "--job", job}, set...), "sleep", "600")...))
	for _, id := range []string{job, step.ID} {
		ok(t, append([]string{"update", id}, lift...)...)
		have := status(t, id).Limits
		equal(t, "the limits of "+id, have, api.Limits{GraceUSec: have.GraceUSec, StuckAfterUSec: have.StuckAfterUSec, OOMKillStep: have.OOMKillStep})
	}
	for _, action := range []string{"true", "systemctl daemon-reload", "stepmgr update " + job + " --pids 0"} {
		mustSh(t, action)
		equal(t, "CPUs after "+action, masksOf(t, step.Pids[0]), "0-1")
		// On v1, no limit on memory reads as a number of 19 digits.
		equal(t, "limits after "+action, mustSh(t, `find /sys/fs/cgroup -path '*/stepmgr-`+job+`.slice/*' -regextype egrep \
			-regex '.*/((memory|memory.swap|cpu|pids|io).max|memory.(memsw.)?limit_in_bytes|cpu.cfs_quota_us|blkio.throttle.*_device)' |
			xargs grep -vE '^(max( 100000)?|-1|[0-9]{19})$'; true`), "")
	}
}

// restrictJobs sets properties of the slice above all jobs until the test ends.
func restrictJobs(t *testing.T, properties, undo string) {
	t.Helper()
	mustSh(t, "systemctl set-property --runtime stepmgr.slice "+properties)
	t.Cleanup(func() {
		mustSh(t, "systemctl set-property --runtime stepmgr.slice "+undo+" && systemctl revert stepmgr.slice")
	})
}

func TestSlowCPUsAreChosenWithinACpusetAboveTheJob(t *testing.T) {
	withService(t)
	inside := ""
	check := func() {
		t.Helper()
		equal(t, "--cpus 1", mustSh(t, inside+"stepmgr run --cpus 1 -- "+showMask), "1")
		cpus := decode[api.Node](t, mustSh(t, inside+"stepmgr node --json")).CPUs
		equal(t, "free and forbidden", []string{cpus.Free, cpus.Forbidden}, []string{"1", "0"})
		sh(t, inside+"stepmgr run --cpus 2 true").expect(t, 125, "--cpus cannot be enforced", "allows only CPU 1")
		sh(t, inside+"stepmgr run --cpuset 0-1 --best-effort true").expect(t, 0, "warning", "allows only CPU 1")
	}
	cpuset := "/sys/fs/cgroup/cpuset/narrow"
	setUp := "cat ../cpuset.mems >cpuset.mems; echo 1 >cpuset.cpus"
	if mode == "unified" {
		mustSh(t, "systemctl stop stepmgr.slice")
		restrictJobs(t, "AllowedCPUs=1", "AllowedCPUs=0-1")
		check()
		cpuset, setUp = "/sys/fs/cgroup/narrow", "echo 1 >cpuset.cpus"
	}

	configure(t, "placement: direct\ndirect: {move_processes: true}")
	mustSh(t, "mkdir "+cpuset+"; cd "+cpuset+"; "+setUp)
	t.Cleanup(func() { awaitSh(t, "find "+cpuset+" -depth -type d -delete") })
	inside = fmt.Sprintf("mkdir -p %s/stepmgr-init; echo $$ >%[1]s/stepmgr-init/cgroup.procs; ", cpuset)
	if mode != "unified" {
		inside = "echo $$ >" + cpuset + "/cgroup.procs; "
	}
	check()
}

func TestSlowAUsersManagerKeepsToTheCpusetAboveIt(t *testing.T) {
	requires(t, "user-limits")
	onDemand(t)
	const dropIn = "/run/systemd/system/user@1002.service.d"
	mustSh(t, "mkdir "+dropIn+`; printf '[Service]\nDelegate=cpuset\nAllowedCPUs=1\n' >`+dropIn+"/cpus.conf; systemctl daemon-reload; systemctl stop user@1002.service")
	defer mustSh(t, "rm -r "+dropIn+"; systemctl daemon-reload; systemctl stop user@1002.service")
	equal(t, "--cpus 1", bob.login(t, "stepmgr run --cpus 1 -- "+showMask).expect(t, 0).out(), "1")
}

func TestSlowALowerLimitAboveTheJobIsWarnedOf(t *testing.T) {
	withService(t)
	restrictJobs(t, "MemoryMax=100M TasksMax=50", "MemoryMax=infinity TasksMax=infinity")
	stepmgr("run", "--mem", "200M", "--pids", "60", "true").expect(t, 0, "--mem 200M cannot be reached", "stepmgr.slice, above the job, allows only 100M", "--pids 60 cannot")
	equal(t, "a limit that fits", stepmgr("run", "--mem", "100M", "true").expect(t, 0).stderr, "")
	stepmgr("update", newJob(t), "--mem", "200M").expect(t, 0, "allows only 100M")
	if mode == "unified" {
		restrictJobs(t, "CPUQuota=80%", "CPUQuota=")
		stepmgr("run", "--cpu-quota", "150", "true").expect(t, 0, "--cpu-quota 150% cannot be reached", "allows only 80%")
	}
}

func TestARunInsideAStepIsItsSibling(t *testing.T) {
	withService(t)
	job := newJob(t, "--mem", "256M")
	equal(t, "its CPUs", ok(t, "run", "--job", job, "--step", "outer", "--mem", "128M", "--cpuset", "0",
		"sh", "-c", "stepmgr run --step inner --report r.json -- sh -c \""+overrun+" && "+showMask+"\""), "0-1")
	inner := report(t, "r.json")
	equal(t, "its memory", inner.Limits.MemoryBytes, new(uint64(256<<20)))
	equal(t, "its cgroup", inner.Cgroup, sliceOf(job)+"/stepmgr-"+job+"-inner.scope/payload")
}

// cpuCgroup returns a process's cgroup in the hierarchy that has the cpu controller.
func cpuCgroup(t *testing.T, pid int) string {
	t.Helper()
	return mustSh(t, fmt.Sprintf(`grep -E '^[0-9]+:cpu[,:]' /proc/%d/cgroup || grep ^0:: /proc/%[1]d/cgroup`, pid))
}

// awaitCounted waits until a counter of a record has passed a tenth of a second.
func awaitCounted(t *testing.T, id string, counter func(api.Record) *uint64) {
	t.Helper()
	eventually(t, func() error {
		if r := status(t, id); counter(r) == nil || *counter(r) < 100_000 {
			return fmt.Errorf("too little was counted: %s", asJSON(r))
		}
		return nil
	})
}

// withoutOtherUsersOfCPU takes the cpu controller from root's own systemd until the test ends.
func withoutOtherUsersOfCPU(t *testing.T) {
	t.Helper()
	const dropIn, apply = "/run/systemd/system/user@0.service.d", "; systemctl daemon-reload; systemctl restart user@0.service"
	mustSh(t, "mkdir "+dropIn+`; printf '[Service]\nDelegate=\nDelegate=memory pids\n' >`+dropIn+"/no-cpu.conf"+apply)
	t.Cleanup(func() { mustSh(t, "rm -r "+dropIn+apply) })
}

func stepCPU(r api.Record) *uint64 { return r.Usage.CPUUSec }

func TestSlowCPUTimeOutlastsOtherUsersOfTheController(t *testing.T) {
	withService(t)
	busy := startScript(t, newJob(t), api.Limits{}, "while :; do :; done")
	ok(t, "run", "--cpu-quota", "50", "true")
	withoutOtherUsersOfCPU(t)
	ok(t, "suspend", busy.ID)
	// The kernel counts a process's own time in hundredths of a second.
	own := uint64(procStat(busy.Pids[0]).CPUTime() * 1e6)
	if counted := stepCPU(status(t, busy.ID)); counted == nil || *counted < own*8/10 {
		t.Fatalf("the task has used %d µs, and the record says %s", own, asJSON(counted))
	}
}

func TestSlowCPUIsDelegatedOnlyToAJobThatLimitsIt(t *testing.T) {
	withService(t)
	withoutOtherUsersOfCPU(t)
	job := newJob(t)
	busy := startScript(t, job, api.Limits{}, "while :; do :; done")
	// Where cpuacct shares a hierarchy with memory, no scope can do without it.
	if mode != "unified" && os.Getenv("STEPMGR_TEST_GUEST") != "bullseye-comount" {
		equal(t, "other slices have a cpu cgroup", exists("/sys/fs/cgroup/cpu/system.slice"), false)
	}
	awaitCounted(t, busy.ID, stepCPU)

	own := startScript(t, job, api.Limits{CPUQuotaPercent: new(uint64(30))}, "exec sleep 600")
	ok(t, "update", job, "--cpu-quota", "20")
	late := startScript(t, job, api.Limits{}, "exec sleep 600")
	for _, action := range []string{"true", "systemctl daemon-reload", "stepmgr run --cpu-quota 50 true"} {
		mustSh(t, action)
		equal(t, "the job's quota after "+action, control(t, sliceOf(job), "cpu", "cpu.max", "cpu.cfs_quota_us"), "20000")
		for _, step := range []api.Record{busy, own, late} {
			contains(t, cpuCgroup(t, step.Pids[0]), step.Cgroup)
			equal(t, "the quota of "+step.ID, control(t, step.Cgroup, "cpu", "cpu.max", "cpu.cfs_quota_us"), "20000")
		}
	}
	awaitCounted(t, busy.ID, func(r api.Record) *uint64 { return r.Usage.CPUThrottledUSec })
	ok(t, "update", job, "--cpu-quota", "0")
	equal(t, "a step's own quota", control(t, own.Cgroup, "cpu", "cpu.max", "cpu.cfs_quota_us"), "30000")
	ok(t, "cancel", "--grace", "0", job)
	awaitCounted(t, busy.ID, stepCPU)
	awaitCounted(t, job, func(r api.Record) *uint64 { return r.JobUsage.CPUUSec })
}
