package placement

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
)

// maskCPUs is the most CPUs that Linux can be built for.
const maskCPUs = 8192

// threadsOf lists a process's threads. It returns none for a process that has gone.
func threadsOf(pid int) (threads []int, err error) {
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	if cgroup.Shortage(err) {
		return nil, err
	}
	for _, entry := range entries {
		if thread, err := strconv.Atoi(entry.Name()); err == nil {
			threads = append(threads, thread)
		}
	}
	return threads, nil
}

// ClearAffinity lets every thread of the listed processes use all the CPUs of its
// cpuset, now and after that has grown. Since Linux 6.2 a thread otherwise keeps
// the mask that it has inherited.
func ClearAffinity(list func() ([]int, error)) error {
	every, cleared := unix.NewCPUSet(maskCPUs), map[int]bool{}
	every.Fill()
	// Each round catches the threads that inherited a mask during the previous one. The
	// rounds are limited, because a step that keeps forking has new threads in every round,
	// although their parents are already cleared.
	for round, before := 0, -1; round < 3 && len(cleared) > before; round++ {
		before = len(cleared)
		pids, err := list()
		if err != nil {
			return err
		}
		for _, pid := range pids {
			threads, err := threadsOf(pid)
			if err != nil {
				return err
			}
			for _, thread := range threads {
				if cleared[thread] {
					continue
				}
				cleared[thread] = true
				// EINVAL comes from a kernel worker, whose CPUs nobody may change. EPERM comes
				// from a setuid program, if the manager is not root.
				err := unix.SchedSetaffinityDynamic(thread, every)
				if err != nil && !errors.Is(err, unix.ESRCH) && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.EPERM) {
					return fmt.Errorf("clear the affinity mask of process %d: %w", pid, err)
				}
			}
		}
	}
	return nil
}

// Affinities are the affinity masks of a process's threads.
type Affinities map[int]unix.CPUSetDynamic

// ReadAffinities leaves out the threads that it cannot read.
func ReadAffinities(pid int) Affinities {
	masks := Affinities{}
	threads, _ := threadsOf(pid)
	for _, thread := range threads {
		if mask := unix.NewCPUSet(maskCPUs); unix.SchedGetaffinityDynamic(thread, mask) == nil {
			masks[thread] = mask
		}
	}
	return masks
}

// Restore puts back the masks that a move between cpusets has replaced, as such a move does
// before Linux 6.2. allowedBefore lists the CPUs of the cpuset that the process has left. A
// mask that covered all of those was not set on purpose, and is not put back.
func (a Affinities) Restore(pid int, allowedBefore func() (cgroup.CPUSet, error)) {
	for thread, now := range ReadAffinities(pid) {
		old, known := a[thread]
		if !known || slices.Equal(old, now) {
			continue
		}
		if allowed, _ := allowedBefore(); old.Count() < len(allowed) {
			_ = unix.SchedSetaffinityDynamic(thread, old) // It fails if the new cpuset has none of those CPUs.
		}
	}
}
