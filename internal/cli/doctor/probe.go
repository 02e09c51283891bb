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
	// undetermined means that no cgroup exists in which the feature would show.
	undetermined
)

func answerOf(found bool) answer {
	if found {
		return present
	}
	return absent
}

// features are what the kernel was seen to offer.
type features struct {
	// writable is true if any hierarchy is mounted read-write.
	writable, v2, v1Freezer, memoryOnV2 bool
	kill, freeze                        answer
	oomCounter, localEvents, swapLimit  answer
}

// probe only looks at cgroups that exist. It never writes cgroup.kill, after
// which some kernels kill each process that is cloned into the group.
func probe(layout migrate.Layout) (f features) {
	f.writable = slices.ContainsFunc(layout.Hierarchies, func(h migrate.Hierarchy) bool { return !h.Mounts[0].ReadOnly })
	_, f.v1Freezer = layout.Find("freezer")
	var v2 migrate.Hierarchy
	if v2, f.v2 = layout.V2(); f.v2 {
		f.kill, f.freeze = undetermined, undetermined
		if dir, ok := specimen(v2, "cgroup.events"); ok {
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
	if dir, ok := specimen(memory, events); ok {
		if counters, err := dir.Counters(events); err == nil {
			f.oomCounter = answerOf(counters.Sum("oom_kill") != nil)
			f.localEvents, f.swapLimit = answerOf(dir.Has("memory.events.local")), answerOf(dir.Has(swap))
		}
	}
	return f
}

// specimen finds a cgroup that has a file which the root of v2 lacks.
func specimen(h migrate.Hierarchy, file string) (cgroup.Dir, bool) {
	top := cgroup.Dir(h.Mounts[0].Point)
	// The first two outlive any probe.
	candidates := append([]cgroup.Dir{top, top.Child("init.scope")}, children(top)...)
	if i := slices.IndexFunc(candidates, func(dir cgroup.Dir) bool { return dir.Has(file) }); i >= 0 {
		return candidates[i], true
	}
	return "", false
}

// children is empty for a cgroup that has gone or may not be read.
func children(dir cgroup.Dir) (found []cgroup.Dir) {
	entries, _ := os.ReadDir(string(dir))
	for _, entry := range entries {
		if entry.IsDir() {
			found = append(found, dir.Child(entry.Name()))
		}
	}
	return found
}
