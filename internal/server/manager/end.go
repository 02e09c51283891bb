package manager

import (
	"cmp"
	"context"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/store"
)

// An ending is a reason to end a step.
type ending struct {
	cause api.EndCause
	by    *uint32
	// grace replaces the step's own.
	grace *time.Duration
	// within bounds the grace, for a step whose job ends.
	within *time.Duration

	stragglers []int
	sample     []api.Process
}

func (m *Manager) end(s *step, why ending) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.endLocked(s, why)
}

// endLocked begins a step's end. The first reason stands, and a later one can
// only bring SIGKILL nearer. m.mu must be held.
func (m *Manager) endLocked(s *step, why ending) {
	if s.Phase == store.Finished || s.gone {
		return
	}
	now, first := monotonic(), s.Record.Ending == nil
	if first {
		// Tasks that have exited were cut short by nothing that came later.
		if s.exit != nil && why.cause != api.EndSystemdStop && why.cause != api.EndClientGone {
			why.cause, why.by, why.stragglers, why.sample = api.EndExit, nil, s.exit.stragglers, s.exit.sample
		}
		s.Record.Ending = &api.Ending{Cause: why.cause, At: wallClock(), UID: why.by}
		s.Record.Stragglers, s.Record.StragglerSample = len(why.stragglers), why.sample
	}
	if !s.visible() {
		s.beginEnding()
		return // Its start will notice, and undo itself.
	}
	grace := *cmp.Or(why.grace, new(quantity.Duration(s.Record.Limits.GraceUSec)))
	grace = min(grace, *cmp.Or(why.within, &grace))
	if why.cause == api.EndSystemdStop {
		// After its timeout systemd would kill the anchor, and the counters with it.
		grace = min(grace, *cmp.Or(s.StopGrace, &grace))
	}
	// Tasks that exit during a long grace do not cut short what others were promised.
	nearer := now+grace < s.KillAt && why.cause != api.EndExit
	if !first && !nearer {
		return
	}
	s.KillAt = now + grace
	if first {
		s.Phase, s.Record.State = store.Ending, api.Completing
		s.Clock.Run(true, now)
		cgroup.Notify(s.clockChanged)
	}
	m.save(s)
	if first {
		m.publish(api.EventStepChanged, s)
	}
	m.armEnd(s)
}

// armEnd acts on a saved ending, and passes a job's on to its steps. m.mu must be held.
func (m *Manager) armEnd(s *step) {
	grace := max(0, s.KillAt-monotonic())
	if s.graceTimer != nil {
		s.graceTimer.Stop()
	}
	if s.graceTimer = time.AfterFunc(grace, s.endGrace); grace == 0 {
		s.endGrace()
	}
	s.beginEnding()
	if !s.isMain() {
		return
	}
	why := ending{cause: api.EndJobEnded, within: &grace}
	switch own := s.Record.Ending; own.Cause {
	case api.EndTimeLimit:
		why.cause = api.EndJobTimeLimit
	case api.EndCancel:
		why = ending{cause: own.Cause, by: own.UID, grace: &grace}
	case api.EndSystemdStop:
		why.cause = own.Cause
	}
	for _, other := range s.job.steps {
		if other != s {
			m.endLocked(other, why)
		}
	}
}

// nameProcesses names the first few processes.
func nameProcesses(pids []int) []api.Process {
	var named []api.Process
	for _, pid := range pids[:min(len(pids), 8)] {
		if comm := proc.Comm(pid); comm != "" {
			named = append(named, api.Process{PID: pid, Comm: comm})
		}
	}
	return named
}

// Cancel ends a step, or with a job's id or main step the whole job. It does not
// wait, and a target that has already finished is no error.
func (m *Manager) Cancel(ctx context.Context, c Caller, target api.Target, grace *time.Duration) (api.Target, error) {
	found, err := m.resolve(ctx, target)
	if err != nil {
		return target, err
	}
	if err := c.mayUse(found.record); err != nil {
		return target, err
	}
	if s := found.step; s != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		if s.active() && grace != nil && *grace > quantity.Duration(s.Record.Limits.GraceUSec) {
			if err := c.mayControl(s, "give a longer --grace"); err != nil {
				return target, err
			}
		}
		m.endLocked(s, ending{cause: api.EndCancel, by: &c.UID, grace: grace})
	}
	return api.Target{ID: target.ID, Key: found.record.Key}, nil
}
