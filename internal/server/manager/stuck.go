package manager

import (
	"context"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/explain"
	"github.com/stepmgr/stepmgr/internal/node/evidence"
)

// markStuck reports a step that SIGKILL has not emptied. It stays watched, and
// finishes as soon as the kernel lets go.
func (m *Manager) markStuck(s *step) {
	if m.life.Err() != nil {
		return
	}
	if !m.snapshot(s).Record.StuckItself() {
		m.reportStuck(s)
	}
	go m.runStuckHook(s)
}

func (m *Manager) reportStuck(s *step) {
	ctx, cancel := context.WithTimeout(m.life, briefly)
	defer cancel()
	pids, _ := s.payload.Procs() // A report without tasks still has to go out.
	report := &api.StuckReport{Since: wallClock(), Step: s.Record.ID, Tasks: evidence.Gather(ctx, pids)}

	m.mu.Lock()
	defer m.mu.Unlock()
	s.Record.State, s.Record.Stuck = api.Stuck, report
	m.save(s)
	m.touch(s.job.main)
	m.publish(api.EventStepStuck, s)
	s.log.Error(explain.Stuck(s.Record), "state", string(api.Stuck))
}

// outliveSteps holds a job's main step until its other steps have gone. While it
// waits for a stuck one, the job is stuck too.
func (m *Manager) outliveSteps(main *step) {
	_ = m.await(m.life, main, func() bool {
		var report *api.StuckReport
		waiting := false
		for _, s := range main.job.steps {
			if s == main {
				continue
			}
			// The others have only their sites left, which release waits for.
			waiting = waiting || (s.startError == nil && !s.Announced)
			if s.Record.State == api.Stuck && report == nil {
				report = s.Record.Stuck
			}
		}
		if report != nil && main.Record.State != api.Stuck {
			main.Record.State, main.Record.Stuck = api.Stuck, report
			m.save(main)
			m.publish(api.EventStepChanged, main)
		}
		return !waiting
	})
}
