package inherit

import (
	"fmt"
	"slices"
	"strings"
)

// WithoutSurroundingsOf drops the namespaces and root directory that the caller shares with
// the given process. It is for tasks that are meant to have other ones, so that no warning
// lists those as missing.
func (in Inheritance) WithoutSurroundingsOf(pid int) Inheritance {
	for i, theirs := range readSurroundings(pid) {
		if in.surroundings[i] == theirs {
			in.surroundings[i] = ""
		}
	}
	return in
}

// missingFrom returns warnings about what a held task has not inherited. It does not mention
// a higher hard limit or a lower oom_score_adj. A user's own manager cannot grant those in
// nearly any session, and few tasks need them.
func (in Inheritance) missingFrom(task State) (warnings []string) {
	if escaped := in.confinementMissingFrom(task); len(escaped) > 0 {
		warnings = append(warnings, fmt.Sprintf("a detached command does not get the caller's %s, and runs with the manager's; leave out --detach to keep that confinement", strings.Join(escaped, ", ")))
	}
	var refused []string
	note := func(differs bool, name string) {
		if differs {
			refused = append(refused, name)
		}
	}
	for resource, limit := range in.rlimits {
		got := task.rlimits[resource]
		note(got.Cur != limit.Cur || got.Max > limit.Max, "RLIMIT_"+strings.ToUpper(rlimitNames[resource]))
	}
	note(task.nice != in.nice, "nice value")
	note(task.policy != in.policy || task.priority != in.priority, "scheduling policy")
	note(task.ioPriority != in.ioPriority, "IO priority")
	note(task.boundingSet&^in.boundingSet != 0, "capability bounding set")
	note(in.noNewPrivs && !task.noNewPrivs, "no_new_privs")
	// Root's tasks take on their groups once they are released.
	note(in.Whole && task.uids[0] != 0 && (task.GID != in.GID || !slices.Equal(task.allGroups(), in.allGroups())), "groups")
	if len(refused) > 0 {
		warnings = append(warnings, fmt.Sprintf("the manager may not give a detached command the caller's %s; leave out --detach if the command needs that", strings.Join(refused, ", ")))
	}
	return warnings
}

func (s State) allGroups() []uint32 {
	return slices.Compact(slices.Sorted(slices.Values(append([]uint32{s.GID}, s.Groups...))))
}

func (in Inheritance) confinementMissingFrom(task State) (names []string) {
	if in.seccompFilters > task.seccompFilters {
		names = append(names, "seccomp filter")
	}
	if label := in.securityLabel; label != "" && label != task.securityLabel && !strings.Contains(label, "unconfined") {
		names = append(names, "security label")
	}
	for i, own := range in.surroundings {
		if own != "" && own != task.surroundings[i] {
			names = append(names, surroundingNames[i].name)
		}
	}
	return names
}
