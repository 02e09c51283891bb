package slurm

import (
	"cmp"
	"errors"
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/internal/node/proc"
)

// Limits reads the limits on memory, swap and CPUs that Slurm has set for the step on this node.
func (s Step) Limits() (limits api.Limits, err error) {
	// Slurm may set memory.max above the allocation, and then throttles at memory.high.
	memory, errMemory := s.lowest("memory.max", "memory.high")
	swap, errSwap := s.lowest("memory.swap.max")
	cpus, errCPUs := s.cpus()
	if memory != nil {
		limits.MemoryBytes, limits.SwapBytes = memory, cmp.Or(swap, new(api.UnlimitedSwap))
	}
	if len(cpus) > 0 {
		limits.CPUSet = new(cpus.String())
	}
	return limits, errors.Join(errMemory, errSwap, errCPUs)
}

// lowest returns the lowest limit in the given control files of the step and its job, or
// nil if there is none.
func (s Step) lowest(files ...string) (lowest *uint64, err error) {
	for _, dir := range slices.Concat(s.tasks().Dirs(), s.job().Dirs()) {
		for _, file := range files {
			if limit, err := dir.ReadNumber(file); err != nil {
				return nil, err
			} else if limit != nil && (lowest == nil || *limit < *lowest) {
				lowest = limit
			}
		}
	}
	return lowest, nil
}

func (s Step) cpus() (cgroup.CPUSet, error) {
	allowed, err := s.tasks().AllowedCPUs()
	if own, _ := s.tasks().V2().Dir().Read("cpuset.cpus"); own != "" || err != nil {
		return allowed, err
	}
	// Without ConstrainCores, only the tasks' affinity masks show which CPUs Slurm has given the step.
	var bound cgroup.CPUSet
	for _, task := range s.children() {
		if mask, known := placement.ReadAffinities(task)[task]; known {
			bound = bound.Union(slices.DeleteFunc(slices.Clone(allowed), func(cpu int) bool { return !mask.IsSet(cpu) }))
		}
	}
	if len(bound) == 0 {
		return allowed, nil
	}
	return bound, nil
}

// Owner returns the user for whom Slurm runs the step. caller is the uid of a process in
// the step, and is returned if no better answer is found.
func (s Step) Owner(caller uint32) uint32 {
	// Look at the step's own tasks first, because the caller may have become another user
	// through sudo.
	for _, pid := range s.children() {
		if identity, err := proc.ReadIdentity(pid); err == nil && identity.UIDs[0] != 0 {
			return identity.UIDs[0]
		}
	}
	return caller
}
