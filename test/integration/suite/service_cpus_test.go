//go:build guest

package suite

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

// cpusOf runs a step, and returns the CPUs that the kernel lets it use.
func cpusOf(t *testing.T, flags ...string) string {
	t.Helper()
	return ok(t, append(append([]string{"run"}, flags...), "sed", "-n", "s/^Cpus_allowed_list:.//p", "/proc/self/status")...)
}

func TestCoreCPUsAreExclusive(t *testing.T) {
	withService(t)
	job := newJob(t, "--id", "first", "--cpus", "1")
	equal(t, "its step", cpusOf(t, "--job", job), "0")
	equal(t, "another job", cpusOf(t, "--cpus", "1"), "1")
	stepmgr("run", "--cpus", "2", "true").expect(t, 125, "the node has 1 of 2 free; held by first")
	stepmgr("run", "--cpuset", "0-1", "true").expect(t, 125, "CPU 0 is taken; held by first")
	stepmgr("run", "--job", job, "--cpus", "2", "true").expect(t, 125, "more than the 1 that the job has")

	ok(t, "update", job, "--cpus", "2")
	step := ok(t, "run", "--job", job, "--cpuset", "0", "--detach", "sleep", "600")
	equal(t, "a sibling", cpusOf(t, "--job", job, "--cpus", "1"), "1")
	ok(t, "update", step, "--cpuset", "1")
	ok(t, "update", job, "--cpus", "1")
	equal(t, "shrunk around its step", status(t, job).Limits.CPUSet, new("1"))
	equal(t, "what it gave up", cpusOf(t, "--cpus", "1"), "0")
}

func TestStepsKeepTheirOwnCPUs(t *testing.T) {
	withService(t)
	job := newJob(t, "--cpus", "1")
	step := status(t, ok(t, "run", "--job", job, "--cpus", "1", "--detach", "sleep", "600"))
	stepmgr("update", step.ID, "--cpuset", "1").expect(t, 125, "not among the job's")
	ok(t, "update", job, "--cpuset", "0-1")
	equal(t, "after its job has grown", control(t, step.Cgroup, "cpuset", "cpuset.cpus.effective", "cpuset.cpus"), "0")

	// Jobs may share a --cpuset, and then neither has a CPU to itself.
	other := newJob(t, "--id", "other", "--cpuset", "1")
	stepmgr("run", "--job", job, "--cpus", "1", "true").expect(t, 125, "0 of 2 free", other, step.ID)
}

func TestSlowReservedCPUsAndMemory(t *testing.T) {
	withService(t)
	quietKernel(t)
	total := decode[api.Node](t, ok(t, "node", "--json")).Memory.TotalBytes
	t.Cleanup(func() {
		ok(t, "run", "sh", "-c", overrun)
		equal(t, "without the reservation", mustSh(t, "systemctl show -P MemoryMax stepmgr.slice"), "infinity")
	})
	configure(t, fmt.Sprintf("reserved: {cpus: 0, memory: %dB}", total-96<<20))
	roaming := newJob(t)
	equal(t, "a job that does not ask", cpusOf(t, "--job", roaming), "1")
	equal(t, "one that does", cpusOf(t, "--cpus", "1"), "1")
	stepmgr("run", "--cpuset", "0", "true").expect(t, 125, "reserved for the system")
	stepmgr("run", "--cpus", "2", "true").expect(t, 125, "more than the 1 that the node has")
	stepmgr("run", "--mem", "100M", "true").expect(t, 125, "the node has 96M for jobs")
	mustSh(t, "systemctl daemon-reload")
	stepmgr("run", "--job", roaming, "sh", "-c", overrun).expect(t, 137, "parent-limit")
	contains(t, ok(t, "node"), "the system (0)")
}

func TestSlowCeilingsAndDefaults(t *testing.T) {
	withService(t)
	withGPUs(t, gpuPool+`defaults: {mem: 32M}
per_user: {mem: 80M, cpus: 1, gres: "gpu:1", time: 1h}
users: [{name: bob, defaults: {mem: 48M, pids: 20, cpus: 1}, ceilings: {gres: "gpu:2"}}]`)
	hers, his := alice.inGroup(t, "stepmgr"), bob.inGroup(t, "stepmgr")
	create := func(u user, flags string) result {
		return u.stepmgr(append([]string{"job", "create"}, strings.Fields(flags)...)...)
	}
	first := status(t, create(hers, "--gres gpu --cpus 1").expect(t, 0).out())
	equal(t, "her defaults", []*uint64{first.Limits.MemoryBytes, first.Limits.TimeUSec, first.Limits.Pids}, []*uint64{new(uint64(32 << 20)), new(uint64(3600e6)), nil})
	for flags, phrase := range map[string]string{
		"--mem 64M": "would hold 96M together, and the configuration allows 80M", "--mem 0": "each needs a limit",
		"--gres gpu": "allows gpu:1", "--cpus 1": "2 CPUs together", "--cpuset 1": "2 CPUs together", "--time 2h": "at most 1h", "--time 0": "at most 1h", "--grace 1h": "at most 10s",
	} {
		create(hers, flags).expect(t, 125, phrase)
	}
	second := create(hers, "").expect(t, 0).out()
	hers.stepmgr("run", "--job", second, "--cpus", "1", "true").expect(t, 125, "2 CPUs together")
	hers.stepmgr("update", second, "--mem", "64M").expect(t, 125, "allows 80M")
	ok(t, "update", second, "--mem", "64M")
	create(his, "--cpus 0").expect(t, 125, "every job has CPUs of its own")
	other := status(t, create(his, "--gres gpu:2").expect(t, 0).out())
	equal(t, "his defaults", []uint64{*other.Limits.MemoryBytes >> 20, *other.Limits.Pids}, []uint64{48, 20})
	t.Logf("$ stepmgr node\n%s", hers.stepmgr("node").expect(t, 0).out())
	ok(t, "cancel", first.ID, second, other.ID)
}

func TestSlowBandwidthRespectsIOMax(t *testing.T) {
	withService(t)
	disk := loopDisk(t, "disk")
	job := newJob(t, "--io-max", disk+":rbps=1M,wbps=2M")
	mustSh(t, "systemctl daemon-reload")
	// A limit can only make the transfer take longer, so a slow machine cannot fail this.
	takesAtLeast := func(seconds float64, dd string, flags ...string) {
		t.Helper()
		text := ok(t, append(append([]string{"run", "--job", job}, flags...), "sh", "-c", "dd "+dd+" 2>&1 | sed -n 's/.*copied, \\([0-9.e-]*\\) s.*/\\1/p'")...)
		took, err := strconv.ParseFloat(text, 64)
		t.Logf("dd %s: %s s, where the limit alone takes %g s", dd, text, seconds)
		if err != nil || took < 0.85*seconds {
			t.Fatalf("that is too fast (%v)", err)
		}
	}
	read := "if=" + disk + " of=/dev/null iflag=direct bs=64k count=32"
	takesAtLeast(2, read)
	takesAtLeast(2, "of="+disk+" if=/dev/zero oflag=direct bs=64k count=64")
	takesAtLeast(3.2, read, "--io-max", disk+":riops=10")
	stepmgr("run", "--job", job, "--io-max", disk+":rbps=2M", "true").expect(t, 125, "more than the job's 1048576")
	stepmgr("run", "--io-max", "120:7:rbps=2M", "true").expect(t, 125, "120:7 is no disk")
	stepmgr("run", "--io-max", "/proc:rbps=2M", "true").expect(t, 125, "neither a disk nor on")

	ok(t, "update", job, "--io-max", disk+":rbps=512K")
	takesAtLeast(2, strings.Replace(read, "32", "16", 1))
	ok(t, "update", job, "--io-max", "0")
	mustSh(t, "systemctl daemon-reload")
	slice := map[bool]string{true: "/sys/fs/cgroup", false: "/sys/fs/cgroup/blkio"}[mode == "unified"] + sliceOf(job)
	equal(t, "limits left", mustSh(t, "find "+slice+" -name io.max -o -name 'blkio.throttle.*_device' | xargs cat"), "")
}
