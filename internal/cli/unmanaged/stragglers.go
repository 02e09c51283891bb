package unmanaged

import (
	"context"
	"time"

	"github.com/prometheus/procfs"

	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/evidence"
)

const sampleTimeout = time.Second

// measureStragglers adds up the CPU time and I/O of the processes so far. reaped is the
// CPU time of the processes that have already been reaped.
func measureStragglers(ctx context.Context, pids []int, reaped time.Duration) job.StragglersSeen {
	const usecPerTick = 10_000 // /proc counts in hundredths of a second on every kernel.
	seen := job.StragglersSeen{CPUUSec: uint64(reaped.Microseconds())}
	for _, pid := range pids {
		// A process that has exited, or whose files we may not read, adds nothing.
		if process, err := procfs.NewProc(pid); err == nil {
			stat, _ := process.Stat()
			io, _ := process.IO()
			seen.CPUUSec += (uint64(stat.UTime+stat.STime) + uint64(stat.CUTime+stat.CSTime)) * usecPerTick
			seen.IOBytes += io.RChar + io.WChar
		}
	}
	ctx, cancel := context.WithTimeout(ctx, sampleTimeout)
	defer cancel()
	seen.Runnable = evidence.AnyRunnable(ctx, pids)
	return seen
}
