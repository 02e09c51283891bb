package unified

import (
	"fmt"
	"os"
	"strconv"

	"github.com/stepmgr/stepmgr/cgroup"
)

// cpuPeriodUSec is the default period of both the kernel and systemd.
const cpuPeriodUSec = 100_000

const effectiveCPUs = "cpuset.cpus.effective"

// setting returns the file that limits r and its content, as the kernel prints it.
func setting(r cgroup.Resource, limits cgroup.Limits) (file, value string) {
	switch r {
	case cgroup.Memory:
		return "memory.max", wholePages(limits.Memory)
	case cgroup.Swap:
		return "memory.swap.max", wholePages(limits.Swap)
	case cgroup.CPUs:
		return "cpuset.cpus", limits.CPUs.String()
	case cgroup.CPUQuota:
		quota := "max"
		if limits.CPUQuota != nil {
			quota = strconv.FormatUint(*limits.CPUQuota*cpuPeriodUSec/100, 10)
		}
		return "cpu.max", fmt.Sprintf("%s %d", quota, cpuPeriodUSec)
	case cgroup.Pids:
		if limits.Pids == nil {
			return "pids.max", "max"
		}
		return "pids.max", strconv.FormatUint(*limits.Pids, 10)
	case cgroup.IO:
		return ioMax, "" // It has a line for each disk.
	}
	return "", ""
}

func wholePages(bytes *uint64) string {
	if bytes == nil {
		return "max"
	}
	return strconv.FormatUint(*bytes-*bytes%uint64(os.Getpagesize()), 10)
}

// Controls implements cgroup.Controller.
func (g *Group) Controls(r cgroup.Resource) bool {
	file, _ := setting(r, cgroup.Limits{})
	return file != "" && g.dir.Has(file)
}

// Set implements cgroup.Controller. Lowering the memory limit below what the
// group holds makes the kernel kill inside this call.
func (g *Group) Set(r cgroup.Resource, limits cgroup.Limits) error {
	if !g.Controls(r) {
		return limits.Missing(r)
	}
	if r == cgroup.CPUs && !limits.Has(r) {
		return g.inheritCPUs()
	} else if r == cgroup.IO {
		return g.setIO(limits.IO)
	}
	if err := g.dir.Write(setting(r, limits)); err != nil {
		return err
	}
	return g.Check(r, limits)
}

// MemoryLimit reads the group's own limit on memory in bytes. It is nil if there is none.
func (g *Group) MemoryLimit() *uint64 { return g.dir.Number("memory.max") }

// inheritCPUs lifts a CPU limit. The kernel refuses to empty the list of a
// populated group; naming every possible CPU has the same effect.
func (g *Group) inheritCPUs() error {
	if g.dir.Write("cpuset.cpus", "") == nil {
		return nil
	}
	possible, err := os.ReadFile("/sys/devices/system/cpu/possible")
	if err != nil {
		return err
	}
	return g.dir.Write("cpuset.cpus", string(possible))
}

// Check confirms that the limit on r, if limits has one, is in force. It is for
// groups whose files somebody else writes, such as systemd.
func (g *Group) Check(r cgroup.Resource, limits cgroup.Limits) error {
	if !limits.Has(r) || !g.Controls(r) {
		return limits.Missing(r)
	} else if r == cgroup.IO {
		return g.checkIO(limits.IO)
	}
	file, value := setting(r, limits)
	if r == cgroup.CPUs {
		// The kernel accepts CPUs that an ancestor forbids, and silently uses other CPUs
		// instead.
		file = effectiveCPUs
	}
	return g.dir.Expect(file, value)
}

// Confirm takes the place of Set for a group whose limits systemd was asked to write. It
// checks that the limit on r is in force, or has been lifted. It writes only the values that
// systemd cannot write.
func (g *Group) Confirm(r cgroup.Resource, limits cgroup.Limits) error {
	switch {
	case !g.Controls(r):
		return limits.Missing(r)
	case r == cgroup.CPUs && !limits.Has(r):
		// systemd lifts this limit by emptying the list. The kernel refuses that for a
		// populated group, and systemd only logs the error.
		return g.inheritCPUs()
	case r == cgroup.IO && g.checkIO(limits.IO) != nil:
		// systemd cannot set a limit on a disk that is stacked on others. It also never
		// overwrites such a disk's line in io.max, so the line can be written here.
		return g.setIO(limits.IO)
	case r == cgroup.IO:
		return nil
	case !limits.Has(r):
		return g.dir.Expect(setting(r, limits))
	}
	return g.Check(r, limits)
}

// KillTogether chooses whether the OOM killer ends the whole group when it
// picks one of its processes.
func (g *Group) KillTogether(together bool) error {
	if !g.dir.Has("memory.oom.group") {
		return fmt.Errorf("memory.oom.group is %w", cgroup.ErrUnsupported)
	}
	if together {
		return g.dir.Write("memory.oom.group", "1")
	}
	return g.dir.Write("memory.oom.group", "0")
}
