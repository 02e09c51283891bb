package job

import (
	"cmp"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// Stragglers are the processes that outlive a step's tasks. One may be a compressor
// that has yet to write its output, and another a daemon that would never end.
// Without --wait-stragglers, the step waits only for as long as they work.
const (
	// Stragglers are idle once they have done no work for idleAfter, which at
	// least idleLooks in a row must confirm.
	idleAfter = 700 * time.Millisecond
	idleLooks = 2
	quickLook = 200 * time.Millisecond
	// slowLook is for a wait that does not depend on what they do. Its first looks are
	// quick all the same, so that even a short wait can warn of work that it cuts off.
	slowLook   = 2 * time.Second
	firstLooks = 2
	// An idle daemon's timers stay below these.
	workingCPUPercent = 5
	workingBytes      = 4 << 10
)

// stragglerWait is what the looks at a step's stragglers have shown so far.
type stragglerWait struct {
	begun, looking bool
	last           *StragglersSeen
	// seenAt is the time of the last look, and workedAt that of the last sign of work.
	seenAt, workedAt  time.Duration
	looks, quietLooks int
	working           bool
}

// awaitStragglers follows the exit of a running step's tasks.
func (j *Job) awaitStragglers(s *step) {
	asked := s.Record.Limits.WaitStragglersUSec
	switch {
	case s.phase != Running || s.stragglers.begun:
	case s.exit.Stragglers == 0, asked != nil && *asked == 0, asked == nil && interrupted(s.Statuses):
		j.end(s, reason{cause: api.EndExit})
	case s.frozen && s.ExitedAt == nil:
		j.end(s, reason{cause: api.EndExit}) // Its tasks were killed while it was suspended.
	default:
		s.stragglers = stragglerWait{begun: true, workedAt: j.now.Mono}
		s.ExitedAt = cmp.Or(s.ExitedAt, new(s.Clock.Elapsed(j.now.Mono)))
		j.save(s)
	}
}

// cutsStragglersShort reports whether an end takes work from the stragglers, so that
// the step is no success. Any end does if the user has asked to wait for them.
func (s *step) cutsStragglersShort(cause api.EndCause) bool {
	asked := quantity.Duration(s.Record.Limits.WaitStragglersUSec) > 0
	return s.ExitedAt != nil && s.exit.Stragglers > 0 && (asked || (cause == api.EndCancel && s.stragglers.working))
}

// interrupted reports whether a task died of Ctrl-C, after which its user wants the prompt back.
func interrupted(statuses []uint32) bool {
	const bySIGINT, afterSIGINT = 2, (128 + 2) << 8
	return slices.Contains(statuses, bySIGINT) || slices.Contains(statuses, afterSIGINT)
}

// followStragglers ends the wait when its time is up, and until then keeps a look
// under way. Both stand still while the step is suspended.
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
	case !w.looking && (asked == nil || w.looks < firstLooks):
		w.looking = true
		j.do(s, WatchStragglers{For: quickLook})
	case !w.looking:
		w.looking = true
		j.do(s, WatchStragglers{For: slowLook})
	}
}

// forget drops the looks so far. What could not be seen, or could not work, is not idle.
func (w *stragglerWait) forget(now time.Duration) { w.last, w.workedAt, w.quietLooks = nil, now, 0 }

func (e StragglersSeen) apply(j *Job, s *step) {
	w, now := &s.stragglers, j.now.Mono
	switch w.looking = false; {
	case s.phase != Running || e.Err != nil || s.frozen:
		w.forget(now)
		return
	case w.last == nil:
	case e.workedSince(*w.last, now-w.seenAt):
		w.workedAt, w.quietLooks, w.working = now, 0, true
	default:
		w.quietLooks++
	}
	w.last, w.seenAt, w.looks = &e, now, w.looks+1
	s.exit.Stragglers, s.exit.Sample = e.Count, e.Sample
	idle := w.quietLooks >= idleLooks && now-w.workedAt >= idleAfter
	w.working = w.working && !idle
	if e.Count == 0 || (idle && s.Record.Limits.WaitStragglersUSec == nil) {
		j.end(s, reason{cause: api.EndExit})
	}
}

func (e StragglersSeen) workedSince(last StragglersSeen, passed time.Duration) bool {
	cpu := time.Duration(e.CPUUSec-min(e.CPUUSec, last.CPUUSec)) * time.Microsecond
	// On a crowded node, work may get hardly any CPU time. It then stays runnable.
	return (e.Runnable && last.Runnable) || cpu*100 > passed*workingCPUPercent || e.IOBytes >= last.IOBytes+workingBytes
}
