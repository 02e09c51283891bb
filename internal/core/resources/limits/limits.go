// Package limits checks requested limits and works out those in force.
//
// A step's own limits are what was asked for it. Its effective limits add what
// it takes from its job.
package limits

import (
	"cmp"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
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
		MemoryBytes:        ceiling(own.MemoryBytes, request.MemoryBytes),
		SwapBytes:          cmp.Or(request.SwapBytes, own.SwapBytes),
		CPUs:               own.CPUs,
		CPUSet:             own.CPUSet,
		IOMax:              ioText(disks(api.Limits{IOMax: cmp.Or(request.IOMax, own.IOMax)})),
		Gres:               cmp.Or(request.Gres, own.Gres),
		CPUQuotaPercent:    ceiling(own.CPUQuotaPercent, request.CPUQuotaPercent),
		Pids:               ceiling(own.Pids, request.Pids),
		TimeUSec:           ceiling(own.TimeUSec, request.TimeUSec),
		GraceUSec:          cmp.Or(request.GraceUSec, own.GraceUSec),
		StuckAfterUSec:     cmp.Or(request.StuckAfterUSec, own.StuckAfterUSec),
		WaitStragglersUSec: cmp.Or(request.WaitStragglersUSec, own.WaitStragglersUSec),
		OOMKillStep:        cmp.Or(request.OOMKillStep, own.OOMKillStep),
		OnOOM:              cmp.Or(request.OnOOM, own.OnOOM),
		Signal:             cmp.Or(request.Signal, own.Signal),
	}
	merged = withContainment(merged, request, own)
	if merged.Signal != nil && merged.Signal.Number == 0 {
		merged.Signal = nil
	}
	if request.CPUSet != nil {
		merged.CPUs, merged.CPUSet = nil, new(CPUSet(request).String())
	} else if request.CPUs != nil {
		// The manager fills in which they are.
		merged.CPUs, merged.CPUSet = ceiling(nil, request.CPUs), nil
	}
	if merged.Gres != nil {
		merged.Gres = new(Gres(merged).String())
	}
	return merged
}

// Overlay combines two requests into one. Where both give a limit, the later one wins.
func Overlay(earlier, later api.Limits) api.Limits {
	both := api.Limits{
		MemoryBytes:        cmp.Or(later.MemoryBytes, earlier.MemoryBytes),
		SwapBytes:          cmp.Or(later.SwapBytes, earlier.SwapBytes),
		CPUs:               earlier.CPUs,
		CPUSet:             earlier.CPUSet,
		IOMax:              cmp.Or(later.IOMax, earlier.IOMax),
		Gres:               cmp.Or(later.Gres, earlier.Gres),
		CPUQuotaPercent:    cmp.Or(later.CPUQuotaPercent, earlier.CPUQuotaPercent),
		Pids:               cmp.Or(later.Pids, earlier.Pids),
		TimeUSec:           cmp.Or(later.TimeUSec, earlier.TimeUSec),
		GraceUSec:          cmp.Or(later.GraceUSec, earlier.GraceUSec),
		StuckAfterUSec:     cmp.Or(later.StuckAfterUSec, earlier.StuckAfterUSec),
		WaitStragglersUSec: cmp.Or(later.WaitStragglersUSec, earlier.WaitStragglersUSec),
		OOMKillStep:        earlier.OOMKillStep,
		OnOOM:              earlier.OnOOM,
		Signal:             cmp.Or(later.Signal, earlier.Signal),
	}
	if later.CPUs != nil || later.CPUSet != nil {
		both.CPUs, both.CPUSet = later.CPUs, later.CPUSet
	}
	if later.OOMKillStep != nil || later.OnOOM != nil {
		both.OOMKillStep, both.OnOOM = later.OOMKillStep, later.OnOOM
	}
	return withContainment(both, later, earlier)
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

// WithSharedCPUs returns a job's limits with the CPUs that it shares with all other jobs that
// have none of their own. It sets CPUs to 0, which distinguishes such CPUs from a --cpuset.
func WithSharedCPUs(own api.Limits, on cgroup.CPUSet) api.Limits {
	own.CPUs, own.CPUSet = new(uint64(0)), new(on.String())
	return own
}

// Held returns the CPUs that a job or step has asked for, and whether it has them exclusively.
func Held(own api.Limits) (cpus cgroup.CPUSet, exclusive bool) {
	if own.CPUs != nil && *own.CPUs == 0 {
		return nil, false
	}
	return CPUSet(own), own.CPUs != nil
}

// Gres reads what checked limits ask of the pool.
func Gres(l api.Limits) gres.Request {
	request, _ := gres.ParseRequest(*cmp.Or(l.Gres, new(gres.None)))
	return request
}

func disks(l api.Limits) cgroup.IOLimits {
	limits, _ := cgroup.ParseIOLimits(*cmp.Or(l.IOMax, new(""))) // Check has accepted it.
	return limits
}

func ioText(limits cgroup.IOLimits) *string {
	if len(limits) == 0 {
		return nil
	}
	return new(limits.String())
}

// CPUSet reads the list of CPUs in checked limits.
func CPUSet(l api.Limits) cgroup.CPUSet {
	if l.CPUSet == nil {
		return nil
	}
	set, _ := cgroup.ParseCPUSet(*l.CPUSet)
	return set
}

// CPUPercent returns the most CPU time that limits allow, by their quota or their
// CPUs, 100 being one CPU. It is nil if they have neither.
func CPUPercent(l api.Limits) *uint64 {
	if cpus := CPUSet(l); len(cpus) > 0 {
		return lesser(l.CPUQuotaPercent, new(100*uint64(len(cpus))))
	}
	return l.CPUQuotaPercent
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
	placed := job
	if own.CPUSet != nil {
		placed = own
	}
	if _, exclusive := Held(placed); !exclusive {
		placed.CPUs = nil
	}
	effective := api.Limits{
		MemoryBytes:        lesser(own.MemoryBytes, job.MemoryBytes),
		SwapBytes:          lesser(swap(own), swap(job)),
		CPUs:               placed.CPUs,
		CPUSet:             placed.CPUSet,
		IOMax:              ioText(disks(own).Lesser(disks(job))),
		Gres:               cmp.Or(own.Gres, job.Gres),
		CPUQuotaPercent:    lesser(own.CPUQuotaPercent, job.CPUQuotaPercent),
		Pids:               lesser(own.Pids, job.Pids),
		TimeUSec:           own.TimeUSec,
		GraceUSec:          cmp.Or(own.GraceUSec, job.GraceUSec),
		StuckAfterUSec:     cmp.Or(own.StuckAfterUSec, job.StuckAfterUSec),
		WaitStragglersUSec: cmp.Or(own.WaitStragglersUSec, job.WaitStragglersUSec),
		OOMKillStep:        cmp.Or(own.OOMKillStep, job.OOMKillStep),
		OnOOM:              cmp.Or(own.OnOOM, job.OnOOM),
		Signal:             own.Signal,
	}
	effective = withContainmentInForce(effective, own, job)
	// An update can change OOMKillStep without OnOOM, so OOMKillStep decides.
	if action := effective.OnOOM; action != nil && KillsStep(effective) {
		effective.OnOOM = new(api.OOMKill)
	} else if action != nil && *action == api.OOMKill {
		effective.OnOOM = new(api.OOMContinue)
	}
	return effective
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
		CPUs:     CPUSet(effective),
		CPUQuota: effective.CPUQuotaPercent,
		Pids:     effective.Pids,
		IO:       disks(effective),
	}
}

// cpusFlag is the name of --cpus, which limits the same resource as --cpuset.
const cpusFlag = "cpus"

// Flag names the flag by which l limits r.
func Flag(l api.Limits, r cgroup.Resource) string {
	if r == cgroup.CPUs && l.CPUs != nil && *l.CPUs > 0 {
		return cpusFlag
	}
	return string(r)
}

// ResourceOf is the reverse of Flag.
func ResourceOf(flag string) cgroup.Resource {
	if flag == cpusFlag {
		return cgroup.CPUs
	}
	return cgroup.Resource(flag)
}

// Lifts reports whether a request asks for no limit on r.
func Lifts(request api.Limits, r cgroup.Resource) bool {
	if r == cgroup.CPUs {
		return request.CPUs != nil && *request.CPUs == 0
	}
	return Without(request, r) != request && !Kernel(Merge(api.Limits{}, request)).Has(r)
}

// Without returns l with no limit on r.
func Without(l api.Limits, r cgroup.Resource) api.Limits {
	switch r {
	case cgroup.Memory:
		l.MemoryBytes = nil
	case cgroup.Swap:
		l.SwapBytes = nil
	case cgroup.CPUs:
		l.CPUs, l.CPUSet = nil, nil
	case cgroup.CPUQuota:
		l.CPUQuotaPercent = nil
	case cgroup.Pids:
		l.Pids = nil
	case cgroup.IO:
		l.IOMax = nil
	case PrivateTmpFlag:
		l.PrivateTmp, l.PrivateTmpBytes = nil, nil
	case DelegateFlag:
		l.Delegate = nil
	case ContainFlag:
		l.Contain = nil
	}
	return l
}
