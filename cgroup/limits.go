package cgroup

import (
	"fmt"
	"slices"
)

// A Resource is something that a group can be limited in.
type Resource string

// The resources, named as their command-line flags are.
const (
	Memory   Resource = "mem"
	Swap     Resource = "swap"
	CPUs     Resource = "cpuset"
	CPUQuota Resource = "cpu-quota"
	Pids     Resource = "pids"
	IO       Resource = "io-max"
)

// Resources lists every resource in the order in which limits must be set.
func Resources() []Resource { return []Resource{Memory, Swap, CPUs, CPUQuota, Pids, IO} }

// Limits are a group's ceilings. A nil field means no limit.
type Limits struct {
	// Memory is in bytes. The kernel rounds it down to whole pages.
	Memory *uint64
	// Swap is in bytes, on top of Memory.
	Swap *uint64
	// CPUs are the only CPUs that the group may run on.
	CPUs CPUSet
	// CPUQuota limits CPU time. The value 100 stands for one CPU.
	CPUQuota *uint64
	// Pids counts processes and threads.
	Pids *uint64
	// IO limits the traffic to disks.
	IO IOLimits
}

// Has reports whether l limits r.
func (l Limits) Has(r Resource) bool {
	switch r {
	case Memory:
		return l.Memory != nil
	case Swap:
		return l.Swap != nil
	case CPUs:
		return len(l.CPUs) > 0
	case CPUQuota:
		return l.CPUQuota != nil
	case Pids:
		return l.Pids != nil
	case IO:
		return len(l.IO) > 0
	}
	return false
}

// Without returns l with no limit on r.
func (l Limits) Without(r Resource) Limits {
	switch r {
	case Memory:
		l.Memory = nil
	case Swap:
		l.Swap = nil
	case CPUs:
		l.CPUs = nil
	case CPUQuota:
		l.CPUQuota = nil
	case Pids:
		l.Pids = nil
	case IO:
		l.IO = nil
	}
	return l
}

// Differs reports whether r has to be set again to get from l to other.
func (l Limits) Differs(r Resource, other Limits) bool {
	differ := func(a, b *uint64) bool { return (a == nil) != (b == nil) || (a != nil && *a != *b) }
	switch r {
	case Memory:
		return differ(l.Memory, other.Memory)
	case Swap:
		// On v1 the limit is on the sum of memory and swap, so it changes with the memory
		// limit.
		return differ(l.Swap, other.Swap) || (other.Swap != nil && differ(l.Memory, other.Memory))
	case CPUs:
		return !slices.Equal(l.CPUs, other.CPUs)
	case CPUQuota:
		return differ(l.CPUQuota, other.CPUQuota)
	case IO:
		return !slices.Equal(l.IO, other.IO)
	}
	return differ(l.Pids, other.Pids)
}

// Missing returns the result of setting r on a group that has no controller for r. That is
// nil if l has no limit on r, and an ErrUnsupported otherwise.
func (l Limits) Missing(r Resource) error {
	if !l.Has(r) {
		return nil
	}
	feature := map[Resource]string{
		Memory:   "the memory controller",
		Swap:     "swap accounting",
		CPUs:     "the cpuset controller",
		CPUQuota: "the cpu controller",
		Pids:     "the pids controller",
		IO:       "the io controller",
	}[r]
	return fmt.Errorf("%s is %w", feature, ErrUnsupported)
}

// A Bound is one cgroup's limit on memory in bytes, on CPU time in percent, or on pids. All
// the cgroup's descendants share that limit.
type Bound struct {
	Dir      Dir
	Resource Resource
	Most     uint64
}

// AppendBound adds a limit to a list, unless most is nil.
func AppendBound(bounds []Bound, dir Dir, r Resource, most *uint64) []Bound {
	if most == nil {
		return bounds
	}
	return append(bounds, Bound{dir, r, *most})
}
