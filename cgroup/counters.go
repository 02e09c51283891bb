package cgroup

import "cmp"

// Usage is a reading of a group's counters. What the kernel does not offer is nil.
type Usage struct {
	CPUUSec          *uint64
	CPUUserUSec      *uint64
	CPUSystemUSec    *uint64
	CPUThrottledUSec *uint64

	// MemoryBytes and MemoryPeakBytes include the page cache.
	MemoryBytes     *uint64
	MemoryPeakBytes *uint64
	SwapBytes       *uint64
	SwapPeakBytes   *uint64

	IOReadBytes  *uint64
	IOWriteBytes *uint64

	Pids     *uint64
	PidsPeak *uint64

	// The stall totals count the time in which some task waited for the resource.
	CPUStallUSec    *uint64
	MemoryStallUSec *uint64
	IOStallUSec     *uint64
}

// Or fills the gaps in u from other.
func (u Usage) Or(other Usage) Usage {
	return Usage{
		CPUUSec:          cmp.Or(u.CPUUSec, other.CPUUSec),
		CPUUserUSec:      cmp.Or(u.CPUUserUSec, other.CPUUserUSec),
		CPUSystemUSec:    cmp.Or(u.CPUSystemUSec, other.CPUSystemUSec),
		CPUThrottledUSec: cmp.Or(u.CPUThrottledUSec, other.CPUThrottledUSec),
		MemoryBytes:      cmp.Or(u.MemoryBytes, other.MemoryBytes),
		MemoryPeakBytes:  cmp.Or(u.MemoryPeakBytes, other.MemoryPeakBytes),
		SwapBytes:        cmp.Or(u.SwapBytes, other.SwapBytes),
		SwapPeakBytes:    cmp.Or(u.SwapPeakBytes, other.SwapPeakBytes),
		IOReadBytes:      cmp.Or(u.IOReadBytes, other.IOReadBytes),
		IOWriteBytes:     cmp.Or(u.IOWriteBytes, other.IOWriteBytes),
		Pids:             cmp.Or(u.Pids, other.Pids),
		PidsPeak:         cmp.Or(u.PidsPeak, other.PidsPeak),
		CPUStallUSec:     cmp.Or(u.CPUStallUSec, other.CPUStallUSec),
		MemoryStallUSec:  cmp.Or(u.MemoryStallUSec, other.MemoryStallUSec),
		IOStallUSec:      cmp.Or(u.IOStallUSec, other.IOStallUSec),
	}
}

// An OOMReport is a reading of the out-of-memory counters around a group.
type OOMReport struct {
	// Kills counts the processes that the OOM killer ended in the group and its descendants,
	// whichever limit caused the kill. It is read before Levels, so Levels already reflect
	// every kill counted here.
	Kills uint64
	// Levels describes the group, then its parent, and so on upwards.
	Levels []OOMLevel
	// Below sums up the group's descendants. Its Limit is that of the deepest descendant that
	// has hit its limit and still exists.
	Below OOMLevel
	// Complete is true if Levels and Below cover every limit that can have been hit.
	Complete bool
	// Durable is true if the kernel keeps the levels' counts. Otherwise they
	// start from zero with each watch.
	Durable bool
}

// An OOMLevel is one cgroup on the way from a group to the root.
type OOMLevel struct {
	// Hits counts the times that this cgroup's own limit invoked the OOM killer.
	Hits uint64
	// Limit is the cgroup's memory limit in bytes, or nil. While Hits is 0, it may be nil
	// even if there is a limit.
	Limit *uint64
}

// PidsHits counts the forks that failed at a limit on the number of processes.
type PidsHits struct {
	// Own counts the failed forks of the group and its descendants. It is nil if the kernel
	// does not count them.
	Own *uint64
	// Above counts the hits of the ancestors' limits, whichever of their descendants forked.
	// It is 0 on a kernel that counts such hits in Own.
	Above uint64
}
