package metrics

import (
	"math"
	"strconv"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

// A queueReader has the manager's methods that describe the queue without blocking.
type queueReader interface {
	PendingByReason() map[api.PendingReason]int
	QueuePaused() bool
}

// waitBounds are the upper bounds of the histogram of waits, in seconds.
var waitBounds = [...]float64{1, 10, 60, 600, 3600, 6 * 3600, 24 * 3600, 7 * 24 * 3600, math.Inf(1)}

// waits is a histogram of how long jobs were pending before they started.
type waits struct {
	// within counts the waits that were no longer than each of waitBounds.
	within  [len(waitBounds)]uint64
	seconds float64
}

func (w *waits) add(wait time.Duration) {
	seconds := max(wait, 0).Seconds() // The clock may have been set back.
	w.seconds += seconds
	for i, bound := range waitBounds {
		if seconds <= bound {
			w.within[i]++
		}
	}
}

// jobsIn counts the jobs that a record stands for.
func jobsIn(r api.Record) uint64 {
	if r.Array == nil {
		return 1
	}
	return uint64(r.Array.Count)
}

// writeQueue writes the queue's metrics. Like writeNode, it includes the counts that are 0.
func (p *page) writeQueue(queue queueReader, totals counters) {
	pending, paused := queue.PendingByReason(), 0.0
	p.family("pending_jobs", gauge, "Jobs that wait in the queue, by reason. Each job of an array counts.")
	for _, reason := range api.PendingReasons() {
		p.sample(float64(pending[reason]), label{"reason", string(reason)})
	}
	if queue.QueuePaused() {
		paused = 1
	}
	p.family("queue_paused", gauge, "1 while the queue is paused, and otherwise 0.")
	p.sample(paused)
	p.family("jobs_queued_total", counter, "Jobs that entered the queue, at first or to run again.")
	p.sample(float64(totals.queued))
	p.family("jobs_never_ran_total", counter, "Jobs that ended while they were pending, by cause.")
	for _, cause := range []api.EndCause{api.EndCancel, api.EndClientGone, api.EndDependency, api.EndStartFailed} {
		p.sample(float64(totals.neverRan[cause]), label{"cause", string(cause)})
	}

	p.family("queue_wait_seconds", histogram, "Time from a job's submission to its first start.")
	for i, bound := range waitBounds {
		p.part("_bucket", float64(totals.waits.within[i]), label{"le", strconv.FormatFloat(bound, 'f', -1, 64)})
	}
	p.part("_sum", totals.waits.seconds)
	p.part("_count", float64(totals.waits.within[len(waitBounds)-1]))
}
