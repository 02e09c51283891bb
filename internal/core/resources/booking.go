package resources

import (
	"cmp"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// A Booking is what a job or step has asked for. The queue counts bookings, and not the limits
// in force. So a limit that cannot be enforced still counts, and a cap that nobody asked for
// does not.
type Booking struct {
	// CPUs is 0 if no CPUs were asked for. The job or step then counts as using one.
	CPUs        uint64 `json:"cpus,omitempty"`
	MemoryBytes uint64 `json:"memory_bytes,omitempty"`
	// Parent is the key of the step from which this step was started. It is empty if that is
	// the main step.
	Parent string `json:"parent,omitempty"`
	// PassedOnTime says that the job was allowed to start before an earlier one only because of
	// its time limit.
	PassedOnTime bool `json:"passed_on_time,omitempty"`
}

// Book returns b with the CPUs and the memory that the request names. What the request does not
// name stays as it is.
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

// BookingOf derives a booking from a step's own limits. It is for a step that an earlier
// release has started, which has no booking.
func BookingOf(own api.Limits) Booking {
	cpus, _ := limits.Held(own)
	return Booking{CPUs: uint64(len(cpus)), MemoryBytes: *cmp.Or(own.MemoryBytes, new(uint64))}
}

// booked returns the holding's booking. During an update, it has the larger of the old and the
// new amounts.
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
