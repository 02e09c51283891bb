//go:build guest

package suite

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

func TestSlowWhyEndings(t *testing.T) {
	withService(t)
	job := newJob(t, "--owner", "alice")
	id := ok(t, "run", "--job", job, "--detach", "--", "sleep", "600")
	whySays(t, id, "has been running", "1 sleeping")
	alice.stepmgr("cancel", id).expect(t, 0)
	whySays(t, id, "was cancelled", "User alice cancelled it")

	stepmgr("run", "--id", "late", "--time", "1s", "--", "sleep", "600").expect(t, api.ExitTimeout)
	whySays(t, "late", "its own time limit of 1s")
	ok(t, "update", job, "--time", "1h")
	id = ok(t, "run", "--job", job, "--detach", "--", "sleep", "600")
	ok(t, "update", job, "--time", "1s")
	whySays(t, id, "ran out of time", "Job "+job+" reached its time limit of 1s")

	ok(t, "run", "--id", "untidy", "--", "bash", "-c", `sleep 600 & until [ "$(</proc/$!/comm)" = sleep ]; do :; done`)
	whySays(t, "untidy", "completed", "left 1 process behind", "sleep (pid ")
}

func TestWhyOutOfMemory(t *testing.T) {
	withService(t)
	job := newJob(t, "--id", "fit", "--mem", "96M")
	ok(t, "run", "--job", job, "--step", "cache", "--detach", "-o", "cache.log", "--",
		"sh", "-c", "head -c 30M /dev/zero >/dev/shm/held; echo full; exec sleep 600")
	t.Cleanup(func() { mustSh(t, "rm /dev/shm/held") })
	awaitFile(t, "cache.log")

	// The shell outlives the victim, so the kill is announced while the step runs.
	run := background("run", "--job", job, "--step", "solve", "--", "sh", "-c",
		"dd if=/dev/zero of=/dev/null bs=200M count=1 & echo $! >victim; wait; until [ -e over ]; do sleep 0.1; done")
	eventually(t, func() error {
		if said := run.stderr.String(); !strings.Contains(said, "out of memory") {
			return fmt.Errorf("run has said %q", said)
		}
		return nil
	})
	equal(t, "state after the kill", status(t, "fit.solve").State, api.Running)
	mustSh(t, "touch over")
	run.wait().expect(t, api.ExitOutOfMemory)

	whySays(t, "fit.solve", "memory limit of 96M of job fit", "dd (pid "+awaitFile(t, "victim")+")", "fit.cache held ")
	if siblings := status(t, "fit.solve").OOM.Siblings; siblings[0].MemoryBytes < 29<<20 || siblings[0].MemoryBytes > 32<<20 {
		t.Fatalf("want a sibling of 30M, have %s", asJSON(siblings))
	}
	if seen := bob.stepmgr("why", "fit.solve").expect(t, 0).stdout; strings.Contains(seen, "dd (") {
		t.Fatalf("another user is shown the victim: %s", seen)
	}
	equal(t, "victims after another user's look", len(status(t, "fit.solve").OOM.Victims), 1)
}

func TestSlowWhyUsageOfKnownWorkload(t *testing.T) {
	withService(t)
	r := stepmgr(append([]string{"run", "-v", "--mem", "256M", "--report", "report", "--"}, workload(t, "known", "written")...)...)
	share := "2"
	if mode == "unified" && lacks("memory.peak") {
		share = "at least 2" // It comes from the sampled peak.
	}
	r.expect(t, 0, "sampled peak", "without page cache", "efficiency: cpu ", "% of 1 CPU, memory "+share, "% of 256M")
	t.Log(r.stderr)
	usage := report(t, "report").Usage
	between := func(what string, have *uint64, least, most uint64) {
		if have == nil || *have < least || *have > most {
			t.Errorf("%s: want %d to %d, have %s", what, least, most, asJSON(have))
		}
	}
	cpu := uint64(knownCPU.Microseconds())
	// The process's clock began before it was placed, and its exit takes time too.
	between("CPU time", usage.CPUUSec, cpu*3/4, cpu*3/2)
	between("user and system time", new(*usage.CPUUserUSec+*usage.CPUSystemUSec), *usage.CPUUSec*99/100, *usage.CPUUSec*101/100)
	between("sampled peak", usage.MemorySampledPeakBytes, knownMemory, knownMemory+12<<20)
	if mode == "unified" || usage.IOWriteBytes != nil {
		between("bytes written", usage.IOWriteBytes, knownWritten, knownWritten+1<<20)
	}
	if !lacks("memory.peak") || usage.MemoryPeakBytes != nil {
		between("peak", usage.MemoryPeakBytes, knownMemory, knownMemory+32<<20)
	}
}
