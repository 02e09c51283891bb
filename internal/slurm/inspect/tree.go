package inspect

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/migrate"
)

// scopeDepth is how deep to search for slurmstepd's scope. It allows for nested slices,
// and for a container's cgroups above them.
const scopeDepth = 5

// A place is the cgroup of a step, or of a job, in one hierarchy.
type place struct {
	dir       cgroup.Dir
	hierarchy migrate.Hierarchy
}

func name(dir cgroup.Dir) string { return filepath.Base(string(dir)) }

// children lists the child cgroups whose names have a prefix. It returns none if dir has gone.
func children(dir cgroup.Dir, prefix string) (found []cgroup.Dir) {
	entries, _ := os.ReadDir(string(dir))
	for _, entry := range entries {
		if entry.IsDir() && strings.HasPrefix(entry.Name(), prefix) {
			found = append(found, dir.Child(entry.Name()))
		}
	}
	return found
}

// jobParents finds the cgroups that hold Slurm's jobs. They are slurm[_NODE]/uid_N on v1,
// and [NODE_]slurmstepd.scope on v2.
func jobParents(h migrate.Hierarchy) (parents []cgroup.Dir) {
	top := cgroup.Dir(h.Mounts[0].Point)
	if h.Version == 2 {
		return scopes(top, scopeDepth)
	}
	for _, root := range children(top, "slurm") {
		parents = append(parents, children(root, "uid_")...)
	}
	return parents
}

// scopes searches for slurmstepd's scopes. It skips user.slice, where a user could create a fake one.
func scopes(dir cgroup.Dir, depth int) (found []cgroup.Dir) {
	for _, child := range children(dir, "") {
		switch {
		case strings.HasSuffix(name(child), "slurmstepd.scope"):
			found = append(found, child)
		case depth > 1 && name(child) != "user.slice":
			found = append(found, scopes(child, depth-1)...)
		}
	}
	return found
}

// findPlaces lists the cgroups of every step, and those of jobs that have no step.
func findPlaces(layout migrate.Layout) map[ID][]place {
	places := map[ID][]place{}
	for _, h := range layout.Hierarchies {
		for _, parent := range jobParents(h) {
			for _, dir := range children(parent, "") {
				job, ok := jobOfDirectory(name(dir))
				if !ok {
					continue
				}
				steps := children(dir, "step_")
				if len(steps) == 0 {
					places[ID{Job: job}] = append(places[ID{Job: job}], place{dir, h})
				}
				for _, step := range steps {
					id := ID{job, stepName(strings.TrimPrefix(name(step), "step_"))}
					places[id] = append(places[id], place{step, h})
				}
			}
		}
	}
	return places
}

// occupants lists the processes in the given cgroups. occupied is also true if there are
// only processes of other PID namespaces, which have no pid here.
func occupants(places []place) (pids []int, occupied bool) {
	for _, p := range places {
		found, err := p.dir.IDs("cgroup.procs")
		events, _ := p.dir.Counters("cgroup.events")
		pids, occupied = append(pids, found...), occupied || len(found) > 0 || err != nil || events["populated"] > 0
	}
	return pids, occupied
}
