package cgroup

import "time"

// Pressure is a reading of the counters that show whether a group is short of memory. None
// of them ever decreases.
type Pressure struct {
	// Stalled is the time in which some task waited for memory.
	Stalled time.Duration
	// LimitHits counts the times that a limit forced the kernel to reclaim.
	LimitHits uint64
	// Refaults counts the pages that were needed again after their eviction.
	Refaults uint64
}
