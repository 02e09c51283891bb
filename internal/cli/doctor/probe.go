package doctor

import (
	"os"
	"slices"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/migrate"
)

// An answer is the result of a probe.
type answer int

const (
	absent answer = iota
	present
	// undetermined means that the node has no cgroup in which to look for the feature.
	undetermined
)

func answerOf(found bool) answer {
	if found {
		return present
	}
	return absent
}

// features are the cgroup features that probe has found in the kernel.
type features struct {
	// writable is true if any hierarchy is mounted read-write.
	writable, v2, v1Freezer, memoryOnV2 bool
	kill, freeze                        answer
	oomCounter, localEvents, swapLimit  answer
}

// probe detects features by looking at the files of existing cgroups. It never writes to
// cgroup.kill, because some kernels afterwards kill every process that is cloned into that
// cgroup.
func probe(layout migrate.Layout) (f features) {
	f.writable = slices.ContainsFunc(layout.Hierarchies, func(h migrate.Hierarchy) bool { return !h.Mounts[0].ReadOnly })
	_, f.v1Freezer = layout.Find("freezer")
	var v2 migrate.Hierarchy
	if v2, f.v2 = layout.V2(); f.v2 {
		f.kill, f.freeze = undetermined, undetermined
		if dir, ok := findCgroupWith(v2, "cgroup.events"); ok {
			f.kill, f.freeze = answerOf(dir.Has("cgroup.kill")), answerOf(dir.Has("cgroup.freeze"))
		}
	}
	memory, ok := layout.Find("memory")
	if !ok {
		return f
	}
	events, swap := "memory.oom_control", "memory.memsw.limit_in_bytes"
	if f.memoryOnV2 = memory.Version == 2; f.memoryOnV2 {
		events, swap = "memory.events", "memory.swap.max"
	}
	f.oomCounter, f.localEvents, f.swapLimit = undetermined, undetermined, undetermined
	if dir, ok := findCgroupWith(memory, events); ok {
		if counters, err := dir.Counters(events); err == nil {
			f.oomCounter = answerOf(counters.Sum("oom_kill") != nil)
			f.localEvents, f.swapLimit = answerOf(dir.Has("memory.events.local")), answerOf(dir.Has(swap))
		}
	}
	return f
}

// findCgroupWith returns a cgroup that has the given file. It also tries the root's
// children, because the root of cgroup v2 lacks most control files.
func findCgroupWith(h migrate.Hierarchy, file string) (cgroup.Dir, bool) {
	top := cgroup.Dir(h.Mounts[0].Point)
	// Try the root and init.scope first, since they cannot disappear during the probe.
	candidates := append([]cgroup.Dir{top, top.Child("init.scope")}, children(top)...)
	if i := slices.IndexFunc(candidates, func(dir cgroup.Dir) bool { return dir.Has(file) }); i >= 0 {
		return candidates[i], true
	}
	return "", false
}

// children lists a cgroup's child cgroups. It returns none if the cgroup has gone or may not be read.
func children(dir cgroup.Dir) (found []cgroup.Dir) {
	entries, _ := os.ReadDir(string(dir))
	for _, entry := range entries {
		if entry.IsDir() {
			found = append(found, dir.Child(entry.Name()))
		}
	}
	return found
}
