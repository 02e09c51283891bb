// Package limits checks requested limits and works out those in force.
//
// A step's own limits are what was asked for it. Its effective limits add what
// it takes from its job.
package limits

import (
	"cmp"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
)

// Merge returns own limits with a checked request applied to them.
func Merge(own, request api.Limits) api.Limits {
	ceiling := func(old, asked *uint64) *uint64 {
		if asked != nil && *asked == 0 {
			return nil
		}
		return cmp.Or(asked, old)
	}
	merged := api.Limits{
		MemoryBytes:     ceiling(own.MemoryBytes, request.MemoryBytes),
		SwapBytes:       cmp.Or(request.SwapBytes, own.SwapBytes),
		CPUSet:          cmp.Or(request.CPUSet, own.CPUSet),
		CPUQuotaPercent: ceiling(own.CPUQuotaPercent, request.CPUQuotaPercent),
		Pids:            ceiling(own.Pids, request.Pids),
		TimeUSec:        ceiling(own.TimeUSec, request.TimeUSec),
		GraceUSec:       cmp.Or(request.GraceUSec, own.GraceUSec),
		StuckAfterUSec:  cmp.Or(request.StuckAfterUSec, own.StuckAfterUSec),
		OOMKillStep:     cmp.Or(request.OOMKillStep, own.OOMKillStep),
	}
	if merged.CPUSet != nil {
		merged.CPUSet = new(cpus(merged).String())
	}
	return merged
}

// swap returns the limit on swap that l sets or implies.
func swap(l api.Limits) *uint64 {
	switch {
	case l.SwapBytes != nil && *l.SwapBytes == api.UnlimitedSwap:
		return nil
	case l.SwapBytes == nil && l.MemoryBytes != nil:
		return new(uint64(0))
	}
	return l.SwapBytes
}

func cpus(l api.Limits) cgroup.CPUSet {
	if l.CPUSet == nil {
		return nil
	}
	set, _ := cgroup.ParseCPUSet(*l.CPUSet) // Check has accepted it.
	return set
}

func lesser(a, b *uint64) *uint64 {
	if a == nil || (b != nil && *b < *a) {
		return b
	}
	return a
}

// Effective returns the limits in force on a step: the lesser of its own and
// its job's. The job's time limit runs on the job's clock and is left out.
func Effective(own, job api.Limits) api.Limits {
	return api.Limits{
		MemoryBytes:     lesser(own.MemoryBytes, job.MemoryBytes),
		SwapBytes:       lesser(swap(own), swap(job)),
		CPUSet:          cmp.Or(own.CPUSet, job.CPUSet),
		CPUQuotaPercent: lesser(own.CPUQuotaPercent, job.CPUQuotaPercent),
		Pids:            lesser(own.Pids, job.Pids),
		TimeUSec:        own.TimeUSec,
		GraceUSec:       cmp.Or(own.GraceUSec, job.GraceUSec),
		StuckAfterUSec:  cmp.Or(own.StuckAfterUSec, job.StuckAfterUSec),
		OOMKillStep:     cmp.Or(own.OOMKillStep, job.OOMKillStep),
	}
}

// OwnsMemoryLimit reports whether a step's effective memory limit is its own.
func OwnsMemoryLimit(own, job api.Limits) bool {
	return own.MemoryBytes != nil && lesser(own.MemoryBytes, job.MemoryBytes) == own.MemoryBytes
}

// Kernel returns the part of effective limits that cgroups enforce.
func Kernel(effective api.Limits) cgroup.Limits {
	return cgroup.Limits{
		Memory:   effective.MemoryBytes,
		Swap:     effective.SwapBytes,
		CPUs:     cpus(effective),
		CPUQuota: effective.CPUQuotaPercent,
		Pids:     effective.Pids,
	}
}

// Without returns l with no limit on r.
func Without(l api.Limits, r cgroup.Resource) api.Limits {
	switch r {
	case cgroup.Memory:
		l.MemoryBytes = nil
	case cgroup.Swap:
		l.SwapBytes = nil
	case cgroup.CPUs:
		l.CPUSet = nil
	case cgroup.CPUQuota:
		l.CPUQuotaPercent = nil
	case cgroup.Pids:
		l.Pids = nil
	}
	return l
}
