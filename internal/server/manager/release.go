package manager

import (
	"context"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/failpoint"
	"github.com/stepmgr/stepmgr/internal/explain"
	"github.com/stepmgr/stepmgr/internal/node/spawn/anchor"
	"github.com/stepmgr/stepmgr/internal/node/store"
)

// clientExit bounds the wait for a "stepmgr run" that has its answer, and may be stopped.
const clientExit = 200 * time.Millisecond

// release gives up the site of a finished step, and announces the step unless
// that is done. A systemd that does not answer holds up no caller.
func (m *Manager) release(s *step) {
	impatience := time.AfterFunc(briefly, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.announce(s)
	})
	defer impatience.Stop()
	m.runRecoveredHook(s)
	m.yieldToClient(s)
	if s.brisk {
		go m.makeSpare(s.job)
	}
	if s.isMain() {
		_ = m.await(m.life, s, func() bool { return len(s.job.steps) == 1 })
		s.job.awaitChanges()
	}
	err := m.persevere(m.life, s, "release the step's scope", func(ctx context.Context) error {
		if err := anchor.Stop(ctx, s.anchor); err != nil {
			return err
		}
		failpoint.Reach("end-anchor")
		return m.placer.For(s.Site).Release(ctx, s.Site)
	})
	if err != nil {
		return
	}
	failpoint.Reach("end-released")
	m.retire(s, func() {
		m.announce(s)
		if _, numbered := s.number(); numbered && !s.job.main.Announced {
			m.save(s.job.main) // The step's number was saved only with the step, until now.
		}
		m.store.Archive(s.Step)
	})
}

// yieldToClient lets "stepmgr run" exit before systemd competes with it for a CPU.
func (m *Manager) yieldToClient(s *step) {
	if s.client != nil && m.snapshot(s).Announced {
		ctx, cancel := context.WithTimeout(m.life, clientExit)
		defer cancel()
		_ = s.client.Wait(ctx)
	}
}

// awaitChanges outwaits an update that is under way, which must not meet a slice
// that has gone. Later ones see that the job has ended.
func (j *job) awaitChanges() {
	j.shape.Lock()
	defer j.shape.Unlock()
	j.resizing.Lock()
	defer j.resizing.Unlock()
}

// retire removes a step from the tables. last is called with m.mu held.
func (m *Manager) retire(s *step, last func()) {
	m.mu.Lock()
	last()
	m.unregister(s)
	m.mu.Unlock()
	if s.isMain() {
		return
	}
	ctx, cancel := m.startContext()
	defer cancel()
	if err := m.countAnchors(ctx, s.job); err != nil && s.job.main.ending.Err() == nil {
		s.log.Warn("cannot lower the job's limit on pids by the anchor's share", "error", err)
	}
}

// announce makes the final state visible. m.mu must be held.
func (m *Manager) announce(s *step) {
	if s.Announced || s.Phase != store.Finished {
		return
	}
	s.Announced = true
	m.untally(s)
	m.save(s)
	m.store.ArchiveEarly(s.Step)
	m.touch(s.job.main)
	m.publish(api.EventStepFinished, s)
	if s.isMain() {
		m.publish(api.EventJobFinished, s)
	}
	s.log.Info(explain.Outcome(s.Record), "state", string(s.Record.State))
}
