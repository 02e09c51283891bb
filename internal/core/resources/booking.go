package resources

import (
	"cmp"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// A Booking is what a job or step has asked for. The queue counts that, and not its
// limits: one that cannot be enforced still counts, and a cap that nobody asked for does not.
type Booking struct {
	// CPUs is 0 if it has asked for none. It then counts as one.
	CPUs        uint64 `json:"cpus,omitempty"`
	MemoryBytes uint64 `json:"memory_bytes,omitempty"`
	// Parent is the key of the step that a step was started from, unless that is the main one.
	Parent string `json:"parent,omitempty"`
	// PassedOnTime says that only its time limit has let it pass a job that waited ahead of it.
	PassedOnTime bool `json:"passed_on_time,omitempty"`
}

// Book returns a booking with what a request names in place of what it had.
func (r Request) Book(b Booking) *Booking {
	if r.Limits.MemoryBytes != nil {
		if b.MemoryBytes = 0; r.asksForMemory {
			b.MemoryBytes = *r.Limits.MemoryBytes
		}
	}
	if asksForCPUs(r.Limits) {
		b.CPUs = *cmp.Or(r.Limits.CPUs, new(uint64(len(limits.CPUSet(r.Limits)))))
	}
	return &b
}

// BookingOf is for a step of an earlier release, which has only its own limits.
func BookingOf(own api.Limits) Booking {
	cpus, _ := limits.Held(own)
	return Booking{CPUs: uint64(len(cpus)), MemoryBytes: *cmp.Or(own.MemoryBytes, new(uint64))}
}

// booked includes what an update under way may give it.
func (h *Holding) booked() Booking {
	if h.Booking != nil && h.Attempted == nil {
		return *h.Booking
	}
	b := *cmp.Or(h.Booking, new(BookingOf(h.Limits)))
	if h.Attempted != nil {
		more := BookingOf(*h.Attempted)
		b.CPUs, b.MemoryBytes = max(b.CPUs, more.CPUs), max(b.MemoryBytes, more.MemoryBytes)
	}
	return b
}
