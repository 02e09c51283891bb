package unified

import "os"

// Delegate lets a user make cgroups in the group, and move processes among them. The files
// that set the group's own limits and its freezer keep their owner.
func (g *Group) Delegate(uid int) error {
	for _, name := range []string{"cgroup.procs", "cgroup.threads", "cgroup.subtree_control", "."} {
		if err := os.Chown(g.dir.File(name), uid, -1); err != nil {
			return err
		}
	}
	return nil
}
