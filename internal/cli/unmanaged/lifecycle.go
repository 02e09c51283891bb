package unmanaged

import (
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// An action is what the supervisor must do now.
type action int

const (
	nothing action = iota
	warnTasks
	sampleStragglers
	terminate
	kill
	giveUp
)

const (
	// killAgainAfter is the pause between rounds of SIGKILL. Several rounds are needed
	// because, without a cgroup, a round can miss a process that has just been forked.
	killAgainAfter = 50 * time.Millisecond
	// noDeadline is what next returns as the time to wait if no timer is due.
	noDeadline = quantity.MaxDuration
)

// A lifecycle decides when and why a step ends, by the same rules as package job. All its
// times are readings of the step's clock.
type lifecycle struct {
	limits api.Limits

	warned, exited bool
	exitedAt       time.Duration
	stragglers     job.StragglerActivity
	// sampling is true while a sample of the stragglers' activity is being taken.
	sampling bool

	// cause is empty until the step begins to end. leftStragglers is true if the tasks had
	// already exited at that point.
	cause          api.EndCause
	leftStragglers bool
	// killAt is nil until SIGTERM has been sent.
	killAt *time.Duration
	// stuckAt is nil until SIGKILL has been sent.
	stuckAt *time.Duration
}

// tasksExited records that all tasks have exited, with the given wait statuses.
func (l *lifecycle) tasksExited(now time.Duration, statuses []uint32) {
	l.exited, l.exitedAt, l.stragglers = true, now, job.ActivitySince(now)
	if l.limits.WaitStragglersUSec == nil && job.Interrupted(statuses) {
		l.end(api.EndExit)
	}
}

// stragglersSeen records the result of the action sampleStragglers.
func (l *lifecycle) stragglersSeen(now time.Duration, seen job.StragglersSeen) {
	l.sampling = false
	l.stragglers.Observe(now, seen)
}

// end begins the step's end, unless it has already begun. If the tasks have already
// exited, it records "exit" as the cause. There are two exceptions: the user has set a
// time to wait for stragglers, or a cancel interrupts stragglers that are still working.
func (l *lifecycle) end(cause api.EndCause) {
	if l.cause != "" {
		return
	}
	awaited := quantity.Duration(l.limits.WaitStragglersUSec) > 0
	if l.exited && !awaited && (cause != api.EndCancel || !l.stragglers.Working) {
		cause = api.EndExit
	}
	l.cause, l.leftStragglers = cause, l.exited
}

// next returns the action that is due now, and how soon to call next again. The step must
// still have processes.
func (l *lifecycle) next(now time.Duration) (action, time.Duration) {
	wait := noDeadline
	reached := func(deadline time.Duration) bool {
		if deadline > now {
			wait = min(wait, deadline-now)
		}
		return deadline <= now
	}
	limit, warning, asked := quantity.Duration(l.limits.TimeUSec), l.limits.Signal, l.limits.WaitStragglersUSec != nil
	switch {
	case l.cause != "":
	case limit > 0 && warning != nil && !l.warned && reached(limit-quantity.Duration(&warning.BeforeUSec)):
		l.warned = true
		return warnTasks, 0
	case l.exited && (reached(l.exitedAt+limits.StragglerWait(l.limits)) || (!asked && l.stragglers.Idle)):
		l.end(api.EndExit)
	case limit > 0 && reached(limit):
		l.end(api.EndTimeLimit)
	case l.exited && !l.sampling && reached(l.stragglers.SeenAt+l.stragglers.Interval(asked)):
		l.sampling = true
		return sampleStragglers, wait
	}
	switch {
	case l.cause == "":
	case l.killAt == nil:
		l.killAt = new(now + quantity.Duration(l.limits.GraceUSec))
		return terminate, 0
	case l.stuckAt != nil && reached(*l.stuckAt):
		return giveUp, 0
	case reached(*l.killAt):
		if l.stuckAt == nil {
			l.stuckAt = new(now + job.StuckAfter(l.limits))
		}
		l.killAt = new(now + killAgainAfter)
		return kill, killAgainAfter
	}
	return nothing, wait
}
