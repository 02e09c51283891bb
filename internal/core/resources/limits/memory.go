package limits

import (
	"cmp"

	"github.com/stepmgr/stepmgr/api"
)

// A MemoryRule turns the memory that was asked for into limits, by the
// arithmetic of Slurm's cgroup.conf. Percentages are 32-bit floats, as there.
type MemoryRule struct {
	// If ConstrainRAM is off, the allowance of swap is added to the limit on RAM. If
	// ConstrainSwap is off, swap is unlimited.
	ConstrainRAM, ConstrainSwap bool
	// RAMPercent and SwapPercent are shares of what was asked for.
	RAMPercent, SwapPercent float32
	// MaxRAMPercent and MaxSwapPercent are shares of NodeMemory, or nil for no cap.
	MaxRAMPercent, MaxSwapPercent *float32
	MinRAM, NodeMemory            uint64
}

// ExactMemory is the rule by which a request is its own limit, with no swap.
func ExactMemory() MemoryRule {
	return MemoryRule{ConstrainRAM: true, ConstrainSwap: true, RAMPercent: 100}
}

func share(bytes uint64, percent float32) uint64 {
	if percent == 100 {
		return bytes // A float would round the largest sizes.
	}
	return uint64(min(float64(bytes)*(float64(percent)/100), maxBytes))
}

// Apply returns a checked request with the limits that the rule gives it. A job
// that asks for no limit gets the cap, if there is one. A --swap that is given
// replaces SwapPercent.
func (r MemoryRule) Apply(request api.Limits, isJob bool) api.Limits {
	ramCap, swapCap := uint64(maxBytes), uint64(maxBytes)
	if r.MaxRAMPercent != nil {
		ramCap = share(r.NodeMemory, *r.MaxRAMPercent)
	}
	if r.MaxSwapPercent != nil && r.ConstrainSwap {
		swapCap = share(r.NodeMemory, *r.MaxSwapPercent)
		if request.SwapBytes != nil {
			request.SwapBytes = new(min(*request.SwapBytes, swapCap))
		}
	}
	if request.MemoryBytes == nil || (*request.MemoryBytes == 0 && (r.MaxRAMPercent == nil || !isJob)) {
		return request
	}
	fit := func(bytes, most uint64) uint64 {
		if bytes < r.MinRAM {
			return r.MinRAM
		}
		return min(bytes, most)
	}
	asked := cmp.Or(*request.MemoryBytes, r.NodeMemory)
	ram := asked
	if *request.MemoryBytes != 0 && r.ConstrainRAM {
		ram = share(asked, r.RAMPercent)
	}
	ram = max(fit(ram, ramCap), MinMemory)
	// Slurm caps the sum, so RAM that is not used leaves room for more swap.
	totalCap := ramCap + swapCap
	if r.MaxRAMPercent == nil {
		totalCap = ram + swapCap
	}
	total := max(fit(ram+share(asked, r.SwapPercent), totalCap), ram)
	switch request.MemoryBytes = &ram; {
	case request.SwapBytes != nil:
	case !r.ConstrainSwap:
		request.SwapBytes = new(api.UnlimitedSwap)
	case !r.ConstrainRAM:
		request.MemoryBytes = &total
	case r.SwapPercent > 0:
		request.SwapBytes = new(total - ram)
	}
	return request
}
