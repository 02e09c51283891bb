package legacy

import (
	"fmt"
	"slices"

	"github.com/stepmgr/stepmgr/cgroup"
)

func (m Member) cpusetFile(name string) string {
	if m.NoPrefix {
		return name
	}
	return "cpuset." + name
}

// fillCPUSet gives a new cpuset its parent's CPUs and memory nodes, because an empty cpuset
// refuses tasks. The parent may be empty too, if systemd made it in a hierarchy that cpuset
// shares with another controller.
func (m Member) fillCPUSet() error {
	for _, name := range []string{"cpus", "mems"} {
		if _, err := m.inherit(m.Dir, m.cpusetFile(name)); err != nil {
			return err
		}
	}
	return nil
}

// inherit returns the list in a cpuset's file. If that is empty, it first copies the parent's list there.
func (m Member) inherit(dir cgroup.Dir, file string) (list string, err error) {
	if list, err = dir.Read(file); err != nil || list != "" || string(dir) == m.Mountpoint {
		return list, err
	}
	if list, err = m.inherit(dir.Parent(), file); err != nil {
		return "", err
	}
	if file == m.cpusetFile("cpus") {
		m.leaveBalancingToRoot(dir)
	}
	return list, dir.Write(file, list)
}

// leaveBalancingToRoot clears sched_load_balance in a cpuset that has no CPUs yet. The flag
// changes nothing beneath a root that has it. But while it is set, the kernel goes through all
// the node's cpusets whenever this one gets CPUs or is removed.
func (m Member) leaveBalancingToRoot(dir cgroup.Dir) {
	if file := m.cpusetFile("sched_load_balance"); cgroup.Dir(m.Mountpoint).Expect(file, "1") == nil {
		_ = dir.Write(file, "0") // The cpuset works without this.
	}
}

func (m Member) readCPUs(dir cgroup.Dir) (cgroup.CPUSet, error) {
	list, err := dir.Read(m.cpusetFile("cpus"))
	if err != nil {
		return nil, err
	}
	return cgroup.ParseCPUSet(list)
}

// setCPUs changes the group's CPUs. An empty set means all the parent's CPUs. As on v2, the
// descendants that have no narrower list follow the change. A child may never have a CPU
// that its parent lacks. So setCPUs first adds the new CPUs from the top down, and then
// removes the old ones from the bottom up.
func (m Member) setCPUs(cpus cgroup.CPUSet) error {
	allowed, err := m.readCPUs(m.Dir.Parent())
	if err != nil {
		return err
	}
	if len(cpus) == 0 {
		cpus = allowed
	} else if len(cpus.Minus(allowed)) > 0 {
		return fmt.Errorf("%s has only CPUs %s", m.Dir.Parent(), allowed)
	}
	old, err := m.readCPUs(m.Dir)
	if err != nil || slices.Equal(old, cpus) {
		return err
	}
	both := old.Union(cpus)
	if err := m.Dir.WalkDown(m.replaceCPUs(old, both)); err != nil {
		return err
	}
	return m.Dir.Walk(m.replaceCPUs(both, cpus))
}

// replaceCPUs returns a function for Walk that changes each cpuset which has exactly the old
// CPUs.
func (m Member) replaceCPUs(old, cpus cgroup.CPUSet) func(cgroup.Dir) error {
	return func(dir cgroup.Dir) error {
		own, err := m.readCPUs(dir)
		if err == nil && slices.Equal(own, old) {
			err = set(dir, m.cpusetFile("cpus"), cpus.String())
		}
		if cgroup.Gone(err) {
			return nil
		}
		return err
	}
}
