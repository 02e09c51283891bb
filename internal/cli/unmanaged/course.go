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
	lookAtStragglers
	terminate
	kill
	giveUp
)

const (
	// killAgainAfter separates the rounds of SIGKILL. Without a cgroup, each can miss a process that has just been forked.
	killAgainAfter = 50 * time.Millisecond
	// noDeadline is the wait of a step for which only an event can change anything.
	noDeadline = quantity.MaxDuration
)

// A course decides when and why a step ends, by the rules of package job.
// Its times are those of the step's clock.
type course struct {
	limits api.Limits

	warned, exited bool
	exitedAt       time.Duration
	stragglers     job.StragglerActivity
	// looking says that a look at the stragglers is under way.
	looking bool

	// cause is empty until the end begins. leftStragglers says that the tasks had exited by then.
	cause          api.EndCause
	leftStragglers bool
	// killAt is nil until SIGTERM has been sent.
	killAt *time.Duration
	// stuckAt is nil until SIGKILL has been sent.
	stuckAt *time.Duration
}

// tasksExited takes the wait statuses of all tasks.
func (c *course) tasksExited(now time.Duration, statuses []uint32) {
	c.exited, c.exitedAt, c.stragglers = true, now, job.ActivitySince(now)
	if c.limits.WaitStragglersUSec == nil && job.Interrupted(statuses) {
		c.end(api.EndExit)
	}
}

// stragglersSeen takes the answer to lookAtStragglers.
func (c *course) stragglersSeen(now time.Duration, seen job.StragglersSeen) {
	c.looking = false
	c.stragglers.Observe(now, seen)
}

// end begins the step's end. The first cause stands. Once the tasks have exited, the
// cause is their exit, unless the end takes work from stragglers.
func (c *course) end(cause api.EndCause) {
	if c.cause != "" {
		return
	}
	awaited := quantity.Duration(c.limits.WaitStragglersUSec) > 0
	if c.exited && !awaited && (cause != api.EndCancel || !c.stragglers.Working) {
		cause = api.EndExit
	}
	c.cause, c.leftStragglers = cause, c.exited
}

// next returns what is due in a step that still has processes, and how soon to ask again.
func (c *course) next(now time.Duration) (action, time.Duration) {
	wait := noDeadline
	reached := func(deadline time.Duration) bool {
		if deadline > now {
			wait = min(wait, deadline-now)
		}
		return deadline <= now
	}
	limit, warning, asked := quantity.Duration(c.limits.TimeUSec), c.limits.Signal, c.limits.WaitStragglersUSec != nil
	switch {
	case c.cause != "":
	case limit > 0 && warning != nil && !c.warned && reached(limit-quantity.Duration(&warning.BeforeUSec)):
		c.warned = true
		return warnTasks, 0
	case c.exited && (reached(c.exitedAt+limits.StragglerWait(c.limits)) || (!asked && c.stragglers.Idle)):
		c.end(api.EndExit)
	case limit > 0 && reached(limit):
		c.end(api.EndTimeLimit)
	case c.exited && !c.looking && reached(c.stragglers.SeenAt+c.stragglers.Interval(asked)):
		c.looking = true
		return lookAtStragglers, wait
	}
	switch {
	case c.cause == "":
	case c.killAt == nil:
		c.killAt = new(now + quantity.Duration(c.limits.GraceUSec))
		return terminate, 0
	case c.stuckAt != nil && reached(*c.stuckAt):
		return giveUp, 0
	case reached(*c.killAt):
		if c.stuckAt == nil {
			c.stuckAt = new(now + job.StuckAfter(c.limits))
		}
		c.killAt = new(now + killAgainAfter)
		return kill, killAgainAfter
	}
	return nothing, wait
}
