package unmanaged

import (
	"context"
	"time"

	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/evidence"
	"github.com/stepmgr/stepmgr/internal/node/proc"
)

const sampleTimeout = time.Second

// measureStragglers adds up the CPU time and I/O of the processes so far. reaped is the
// CPU time of the processes that have already been reaped.
func measureStragglers(ctx context.Context, pids []int, reaped time.Duration) job.StragglersSeen {
	seen := job.StragglersSeen{CPUUSec: uint64(reaped.Microseconds())}
	for _, pid := range pids {
		// A process that has exited, or whose files we may not read, adds nothing.
		stat, _ := proc.ReadStat(pid)
		seen.CPUUSec += uint64(stat.CPUTime.Microseconds())
		seen.IOBytes += proc.IOBytes(pid)
	}
	ctx, cancel := context.WithTimeout(ctx, sampleTimeout)
	defer cancel()
	seen.Runnable = evidence.AnyRunnable(ctx, pids)
	return seen
}
