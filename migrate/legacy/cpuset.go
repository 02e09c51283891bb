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

// fillCPUSet gives a new cpuset its parent's CPUs and memory nodes, without
// which it refuses tasks. A parent that systemd made, in a hierarchy shared with
// another controller, may need the same.
func (m Member) fillCPUSet(dir cgroup.Dir) error {
	for _, file := range []string{m.cpusetFile("cpus"), m.cpusetFile("mems")} {
		own, err := dir.Read(file)
		if err != nil {
			return err
		}
		if own != "" || string(dir) == m.Mountpoint {
			continue
		}
		if err := m.fillCPUSet(dir.Parent()); err != nil {
			return err
		}
		inherited, err := dir.Parent().Read(file)
		if err != nil {
			return err
		}
		if err := dir.Write(file, inherited); err != nil {
			return err
		}
	}
	return nil
}

func (m Member) readCPUs(dir cgroup.Dir) (cgroup.CPUSet, error) {
	list, err := dir.Read(m.cpusetFile("cpus"))
	if err != nil {
		return nil, err
	}
	return cgroup.ParseCPUSet(list)
}

// setCPUs changes the group's CPUs; none means all of its parent's. As on v2,
// descendants without a list of their own follow. A child may never have a CPU
// that its parent lacks, so the tree is widened downwards and narrowed upwards.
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

// replaceCPUs returns a visit that changes each cpuset which has exactly the old CPUs.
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
