package evidence

import (
	"slices"

	"github.com/stepmgr/stepmgr/migrate"
)

// Members lists the processes in and below the cgroup that a record names.
func Members(cgroupPath string) []int {
	layout, _ := migrate.Detect() // Without a layout there is nowhere to look.
	var pids []int
	for _, hierarchy := range layout.Hierarchies {
		if dir, _, visible := hierarchy.Resolve(cgroupPath); visible {
			found, _ := dir.IDs("cgroup.procs")
			pids = append(pids, found...)
		}
	}
	slices.Sort(pids)
	return slices.Compact(pids)
}
