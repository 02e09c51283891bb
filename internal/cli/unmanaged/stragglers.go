package unmanaged

import (
	"context"
	"time"

	"github.com/prometheus/procfs"

	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/evidence"
)

// These tell working stragglers from idle ones as package job does.
const (
	// Stragglers are idle once they have done no work for idleAfter, which at least idleLooks in a row must confirm.
	idleAfter = 700 * time.Millisecond
	idleLooks = 2
	quickLook = 200 * time.Millisecond
	// slowLook is for a wait that does not depend on what they do, after its firstLooks.
	slowLook   = 2 * time.Second
	firstLooks = 2
	// An idle daemon's timers stay below these.
	workingCPUPercent = 5
	workingBytes      = 4 << 10

	lookPatience = time.Second
)

// A stragglerWatch is what the looks at the stragglers have shown so far.
type stragglerWatch struct {
	looking, working, idle bool
	last                   job.StragglersSeen
	seenAt, workedAt       time.Duration
	looks, quietLooks      int
}

func watchFrom(now time.Duration) stragglerWatch { return stragglerWatch{seenAt: now, workedAt: now} }

func (w *stragglerWatch) nextLook(fixedWait bool) time.Duration {
	if fixedWait && w.looks >= firstLooks {
		return w.seenAt + slowLook
	}
	return w.seenAt + quickLook
}

func (w *stragglerWatch) observe(now time.Duration, seen job.StragglersSeen) {
	cpu := time.Duration(seen.CPUUSec-min(seen.CPUUSec, w.last.CPUUSec)) * time.Microsecond
	switch {
	case w.looks == 0:
	// On a crowded node, work may get hardly any CPU time. It then stays runnable.
	case seen.Runnable && w.last.Runnable, cpu*100 > (now-w.seenAt)*workingCPUPercent, seen.IOBytes >= w.last.IOBytes+workingBytes:
		w.workedAt, w.quietLooks, w.working = now, 0, true
	default:
		w.quietLooks++
	}
	w.looking, w.last, w.seenAt, w.looks = false, seen, now, w.looks+1
	w.idle = w.quietLooks >= idleLooks && now-w.workedAt >= idleAfter
	w.working = w.working && !w.idle
}

// look adds up the work of the processes so far. reaped is the CPU time of those that we have collected.
func look(ctx context.Context, pids []int, reaped time.Duration) job.StragglersSeen {
	const usecPerTick = 10_000 // /proc counts in hundredths of a second on every kernel.
	seen := job.StragglersSeen{CPUUSec: uint64(reaped.Microseconds())}
	for _, pid := range pids {
		// A process that has gone, or is closed to us, adds nothing.
		if process, err := procfs.NewProc(pid); err == nil {
			stat, _ := process.Stat()
			io, _ := process.IO()
			seen.CPUUSec += (uint64(stat.UTime+stat.STime) + uint64(stat.CUTime+stat.CSTime)) * usecPerTick
			seen.IOBytes += io.RChar + io.WChar
		}
	}
	ctx, cancel := context.WithTimeout(ctx, lookPatience)
	defer cancel()
	seen.Runnable = evidence.AnyRunnable(ctx, pids)
	return seen
}
