//go:build guest

package suite

import (
	"slices"
	"testing"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/migrate"
)

func TestCoreUsageIsWhatTheKernelSaysOrNull(t *testing.T) {
	withService(t)
	step := startScript(t, "", megabytes(64), "dd if=/dev/zero of=/dev/shm/usage bs=1M count=8 2>&-; echo >ready; exec sleep 600")
	defer mustSh(t, "rm /dev/shm/usage; stepmgr cancel "+step.Job)
	awaitFile(t, "ready")
	ok(t, "suspend", step.ID)
	node, err := migrate.Open()
	must(t, err)
	defer node.Close()
	at, err := migrate.Locate(step.Pids[0])
	must(t, err)
	payload := node.Group(at)
	usage := payload.Usage()

	for _, c := range []struct {
		counter *uint64
		files   []string
	}{
		{usage.CPUUSec, []string{"cpu.stat"}},
		{usage.CPUThrottledUSec, []string{"cpu.max", "cpu.cfs_quota_us"}},
		{usage.MemoryPeakBytes, []string{"memory.peak", "memory.max_usage_in_bytes"}},
		{usage.SwapBytes, []string{"memory.swap.current", "memory.memsw.usage_in_bytes"}},
		{usage.SwapPeakBytes, []string{"memory.swap.peak"}},
		{usage.PidsPeak, []string{"pids.peak"}},
		{usage.CPUStallUSec, []string{"cpu.pressure"}},
		{usage.MemoryStallUSec, []string{"memory.pressure"}},
		{usage.IOStallUSec, []string{"io.pressure"}},
	} {
		offered := slices.ContainsFunc(payload.Dirs(), func(dir cgroup.Dir) bool { return slices.ContainsFunc(c.files, dir.Has) })
		equal(t, "a counter from "+c.files[0], c.counter != nil, offered)
	}
	equal(t, "processes", usage.Pids, new(uint64(1)))
	if held := *usage.MemoryBytes; held < 8<<20 || held > 64<<20 || (usage.MemoryPeakBytes != nil && *usage.MemoryPeakBytes < 8<<20) {
		t.Errorf("want 8 to 64 MiB of memory, have %s", asJSON(usage))
	}
	// The kernel rounds each of the three down.
	if parts := *usage.CPUUserUSec + *usage.CPUSystemUSec; parts < 1000 || parts > 60e6 || max(parts, *usage.CPUUSec)-min(parts, *usage.CPUUSec) > 2 {
		t.Errorf("the CPU times do not add up: %s", asJSON(usage))
	}
	equal(t, "a group that does not exist", node.Group(at.Child("absent")).Usage(), cgroup.Usage{})
}
