package job

import (
	"cmp"
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// stragglerWait is the state of the wait for the processes that outlive a step's tasks. Such
// a process may be a compressor that has yet to write its output, or a daemon that would
// never end. Without --wait-stragglers, the step waits only for as long as they work.
type stragglerWait struct {
	begun, looking bool
	StragglerActivity
}

// awaitStragglers is called when a running step's tasks have exited. It ends the step, or
// begins to wait for the stragglers.
func (j *Job) awaitStragglers(s *step) {
	asked := s.Record.Limits.WaitStragglersUSec
	switch {
	case s.phase != Running || s.stragglers.begun:
	case s.exit.Stragglers == 0, asked != nil && *asked == 0, asked == nil && Interrupted(s.Statuses):
		j.end(s, reason{cause: api.EndExit})
	case s.frozen && s.ExitedAt == nil:
		j.end(s, reason{cause: api.EndExit}) // Its tasks were killed while it was suspended.
	default:
		s.stragglers = stragglerWait{begun: true, StragglerActivity: ActivitySince(j.now.Mono)}
		s.ExitedAt = cmp.Or(s.ExitedAt, new(s.Clock.Elapsed(j.now.Mono)))
		j.save(s)
	}
}

// cutsStragglersShort reports whether an end interrupts the stragglers' work, so that the
// step does not count as a success. If the user has asked to wait for them, every end does.
func (s *step) cutsStragglersShort(cause api.EndCause) bool {
	asked := quantity.Duration(s.Record.Limits.WaitStragglersUSec) > 0
	return s.ExitedAt != nil && s.exit.Stragglers > 0 && (asked || (cause == api.EndCancel && s.stragglers.Working))
}

// Interrupted reports whether a task died of Ctrl-C, after which its user wants the prompt back.
func Interrupted(statuses []uint32) bool {
	const bySIGINT, afterSIGINT = 2, (128 + 2) << 8
	return slices.Contains(statuses, bySIGINT) || slices.Contains(statuses, afterSIGINT)
}

// followStragglers ends the wait when its time is up, and until then keeps asking for
// samples. Both the wait and the sampling pause while the step is suspended.
func (j *Job) followStragglers(s *step) {
	w, asked := &s.stragglers, s.Record.Limits.WaitStragglersUSec
	if s.phase != Running || !w.begun {
		return
	}
	switch left := *s.ExitedAt + limits.StragglerWait(s.Record.Limits) - s.Clock.Elapsed(j.now.Mono); {
	case s.frozen:
		w.forget(j.now.Mono)
	case j.reached(s, j.now.Mono+left):
		j.end(s, reason{cause: api.EndExit})
	case !w.looking:
		w.looking = true
		j.do(s, WatchStragglers{For: w.Interval(asked != nil)})
	}
}

func (e StragglersSeen) apply(j *Job, s *step) {
	w := &s.stragglers
	if w.looking = false; s.phase != Running || e.Err != nil || s.frozen {
		w.forget(j.now.Mono)
		return
	}
	w.Observe(j.now.Mono, e)
	s.exit.Stragglers, s.exit.Sample = e.Count, e.Sample
	if e.Count == 0 || (w.Idle && s.Record.Limits.WaitStragglersUSec == nil) {
		j.end(s, reason{cause: api.EndExit})
	}
}
