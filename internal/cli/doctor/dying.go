package doctor

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
)

// manyDying is the number of dying cgroups that causes a warning. It is well above the few
// hundred that page cache pins on any busy node.
const manyDying = 2000

func checkDying(_ context.Context, s subject) outcome {
	memory, ok := s.layout.Find("memory")
	if !ok {
		return outcome{summary: "there are no memory cgroups"}
	}
	top := cgroup.Dir(memory.Mounts[0].Point)
	if memory.Version == 2 {
		stat, err := top.Counters("cgroup.stat")
		if err != nil {
			return failure(err)
		}
		return judgeDying(stat["nr_dying_descendants"])
	}
	return dyingOnV1(top)
}

// dyingOnV1 subtracts the visible directories from the kernel's count of memory cgroups.
// That is right only if top is the real root of the hierarchy, which is the only cgroup
// with a release_agent file.
func dyingOnV1(top cgroup.Dir) outcome {
	table, _ := os.ReadFile("/proc/cgroups")
	total, counted := memoryCgroups(string(table))
	live := uint64(0)
	err := top.Walk(func(cgroup.Dir) error { live++; return nil })
	if err != nil || !counted || !top.Has("release_agent") {
		return outcome{summary: "cannot be counted, since only a part of the hierarchy can be seen"}
	}
	return judgeDying(total - min(total, live))
}

func memoryCgroups(procCgroups string) (total uint64, ok bool) {
	for line := range strings.Lines(procCgroups) {
		var hierarchy int
		if _, err := fmt.Sscanf(line, "memory %d %d", &hierarchy, &total); err == nil {
			return total, true
		}
	}
	return 0, false
}

func judgeDying(dying uint64) (o outcome) {
	o.summary = quantity.FormatCount(dying, "removed cgroup") + " still held by the kernel"
	if dying >= manyDying {
		o.add(DyingCgroups, fmt.Sprintf("%d removed cgroups are still pinned, by page cache or by files that jobs left in /dev/shm and other tmpfs; they cost kernel memory and slow reclaim", dying),
			"sync && echo 3 >/proc/sys/vm/drop_caches")
	}
	return o
}
