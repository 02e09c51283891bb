package legacy

import (
	"fmt"
	"math"
	"os"
	"strconv"

	"github.com/stepmgr/stepmgr/cgroup"
)

const (
	memoryLimit = "memory.limit_in_bytes"
	// totalLimit covers memory and swap together, and may never be below memoryLimit.
	totalLimit    = "memory.memsw.limit_in_bytes"
	cpuPeriodUSec = 100_000
)

// Controls implements cgroup.Controller.
func (g *Group) Controls(r cgroup.Resource) bool {
	switch r {
	case cgroup.Memory:
		return g.has("memory", memoryLimit)
	case cgroup.Swap:
		return g.has("memory", totalLimit)
	case cgroup.CPUs:
		_, ok := g.member("cpuset")
		return ok
	case cgroup.CPUQuota:
		return g.has("cpu", "cpu.cfs_quota_us")
	case cgroup.Pids:
		return g.has("pids", "pids.max")
	case cgroup.IO:
		return g.has("blkio", throttleFiles[0])
	}
	return false
}

// Set implements cgroup.Controller.
func (g *Group) Set(r cgroup.Resource, limits cgroup.Limits) error {
	if !g.Controls(r) {
		return limits.Missing(r)
	}
	switch r {
	case cgroup.Memory:
		return g.setMemory(limits)
	case cgroup.Swap:
		return g.setSwap(limits)
	case cgroup.CPUs:
		cpuset, _ := g.member("cpuset")
		return cpuset.setCPUs(limits.CPUs)
	case cgroup.CPUQuota:
		cpu, _ := g.member("cpu")
		if limits.CPUQuota == nil {
			return set(cpu.Dir, "cpu.cfs_quota_us", "-1")
		}
		if err := set(cpu.Dir, "cpu.cfs_period_us", strconv.Itoa(cpuPeriodUSec)); err != nil {
			return err
		}
		return set(cpu.Dir, "cpu.cfs_quota_us", strconv.FormatUint(*limits.CPUQuota*cpuPeriodUSec/100, 10))
	case cgroup.IO:
		blkio, _ := g.member("blkio")
		return blkio.setIO(limits.IO)
	default:
		pids, _ := g.member("pids")
		if limits.Pids == nil {
			return set(pids.Dir, "pids.max", "max")
		}
		return set(pids.Dir, "pids.max", strconv.FormatUint(*limits.Pids, 10))
	}
}

// set writes a value to a file, and reads it back. It skips the write if the file already
// has that value, as it does when systemd has written it.
func set(dir cgroup.Dir, file, value string) error {
	if dir.Expect(file, value) == nil {
		return nil
	}
	if err := dir.Write(file, value); err != nil {
		return err
	}
	return dir.Expect(file, value)
}

func setBytes(dir cgroup.Dir, file string, bytes *uint64) error {
	if bytes == nil {
		return dir.Write(file, "-1")
	}
	return set(dir, file, strconv.FormatUint(*bytes-*bytes%uint64(os.Getpagesize()), 10))
}

// readLimit returns nil for the huge number that stands for no limit.
func readLimit(dir cgroup.Dir, file string) *uint64 {
	return finite(dir.Number(file))
}

// readMemoryLimit returns an error in a shortage, whereas readLimit would report that there
// is no limit.
func readMemoryLimit(dir cgroup.Dir) (*uint64, error) {
	limit, err := dir.ReadNumber(memoryLimit)
	return finite(limit), err
}

func finite(limit *uint64) *uint64 {
	if limit != nil && *limit < math.MaxInt64/2 {
		return limit
	}
	return nil
}

// MemoryLimit reads the group's own limit on memory in bytes. It is nil if there is none.
func (g *Group) MemoryLimit() *uint64 {
	memory, ok := g.member("memory")
	if !ok {
		return nil
	}
	return readLimit(memory.Dir, memoryLimit)
}

func total(limits cgroup.Limits) *uint64 {
	if limits.Memory == nil || limits.Swap == nil {
		return nil
	}
	return new(*limits.Memory + *limits.Swap)
}

func (g *Group) setMemory(limits cgroup.Limits) error {
	memory, _ := g.member("memory")
	if ceiling := readLimit(memory.Dir, totalLimit); ceiling != nil && (limits.Memory == nil || *limits.Memory > *ceiling) {
		if err := setBytes(memory.Dir, totalLimit, total(limits)); err != nil {
			return err
		}
	}
	if err := setBytes(memory.Dir, memoryLimit, limits.Memory); err != nil {
		return err
	}
	// An inherited oom_kill_disable would leave tasks hanging at the limit.
	if control, _ := memory.Dir.Counters("memory.oom_control"); control["oom_kill_disable"] == 1 {
		return memory.Dir.Write("memory.oom_control", "0")
	}
	return nil
}

func (g *Group) setSwap(limits cgroup.Limits) error {
	if limits.Swap != nil && limits.Memory == nil {
		return fmt.Errorf("a swap limit without a memory limit is %w on cgroup v1", cgroup.ErrUnsupported)
	}
	memory, _ := g.member("memory")
	if err := setBytes(memory.Dir, totalLimit, total(limits)); err != nil {
		return err
	}
	// With only the limit on the total, the group could still swap within that total. Turn
	// swapping off, to match a swap limit of 0 on v2.
	if limits.Swap != nil && *limits.Swap == 0 {
		return set(memory.Dir, "memory.swappiness", "0")
	}
	usual, err := cgroup.Dir(memory.Mountpoint).Read("memory.swappiness")
	if err != nil {
		return err
	}
	return set(memory.Dir, "memory.swappiness", usual)
}
