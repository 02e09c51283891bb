package manager

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/failpoint"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/node/spawn/anchor"
)

// finish carries out a step's end, whatever its cause: thaw, SIGTERM, grace,
// kill, wait until empty, read the counters, remove, record, release, announce.
func (m *Manager) finish(s *step) {
	failpoint.Reach("end-reason")
	// Whatever was changing the payload has seen the end by the time we have this.
	if !s.handling.TryLock() {
		m.killOnTimeUntil(s, s.handling.Lock)
	}
	m.warn(s)
	s.handling.Unlock()
	failpoint.Reach("end-warned")
	if err := s.payload.WaitEmpty(s.grace); err != nil && s.grace.Err() == nil {
		<-s.grace.Done()
	}

	deadline, cancel := context.WithTimeout(m.life, quantity.Duration(m.snapshot(s).Record.Limits.StuckAfterUSec))
	defer cancel()
	empty := func(ctx context.Context) error { return m.clear(ctx, s) }
	if m.persevere(deadline, s, "empty the step", empty) != nil {
		m.markStuck(s)
		if m.persevere(m.life, s, "empty the step", empty) != nil {
			return
		}
	}
	failpoint.Reach("end-removed")
	if s.isMain() {
		m.outliveSteps(s)
	}
	m.mu.Lock()
	if s.conclude(); m.answersFirst(s) {
		m.announce(s)
	} else {
		m.save(s)
	}
	m.mu.Unlock()
	failpoint.Reach("end-recorded")
	m.release(s)
}

// answersFirst reports whether "stepmgr run" may return while its step's empty
// units are still being released, which takes systemd longer than the rest of a
// short step. Whatever was cut short, as by a cancel, is gone when reported.
// m.mu must be held.
func (m *Manager) answersFirst(s *step) bool {
	return m.permanent && m.placer.For(s.Site).Traits(s.Site).SlowRelease && s.client != nil && s.Record.Ending.Cause == api.EndExit && s.Record.Stuck == nil
}

// killOnTimeUntil keeps a wait from holding up SIGKILL, as an update would that
// systemd does not answer.
func (m *Manager) killOnTimeUntil(s *step, wait func()) {
	ctx, cancel := context.WithCancel(m.life)
	defer cancel()
	// If it fails, clear tries again and reports it.
	defer context.AfterFunc(s.grace, func() { _ = s.payload.Kill(ctx) })()
	wait()
}

// warn gives the step's processes their notice. A frozen one cannot act on it.
func (m *Manager) warn(s *step) {
	saved := m.snapshot(s)
	ctx, cancel := context.WithTimeout(m.life, briefly)
	defer cancel()
	var err error
	if saved.SuspendedBy != nil || s.payload.Frozen() {
		if err = s.payload.Thaw(); s.payload.Frozen() {
			// Failing that, SIGKILL still ends a process that systemd has frozen.
			_ = m.placer.For(saved.Site).Thaw(ctx, saved.Site)
		}
	}
	if empty, _ := s.payload.Empty(); empty || saved.Warned || s.grace.Err() != nil {
		return
	}
	// A second SIGTERM tells many programs to skip their cleanup.
	if saved.Record.Ending.Cause != api.EndSystemdStop || !m.placer.For(saved.Site).Stopping(ctx, saved.Site) {
		err = errors.Join(err, cgroup.SignalEach(s.payload.Procs, unix.SIGTERM, unix.SIGCONT))
	}
	if err != nil {
		s.log.Warn("cannot send SIGTERM to every process", "error", err)
	}
	m.change(s, func() { s.Warned = true })
}

// clear kills what is left, reads the counters once the payload is empty, and
// removes it. If a process is put there in between, rmdir fails, and the next
// attempt begins by waiting for emptiness again.
func (m *Manager) clear(ctx context.Context, s *step) error {
	if err := s.payload.Kill(ctx); err != nil {
		return err
	}
	failpoint.Reach("end-empty")
	if !m.snapshot(s).Counted {
		m.collectStatuses(s)
		m.count(s)
	}
	failpoint.Reach("end-counted")
	m.stopWatching(s)
	return s.payload.Remove(ctx)
}

// collectStatuses waits a moment at most: a task can leave its cgroup just before
// it becomes a zombie, and only its parent knows the status of a setuid one.
func (m *Manager) collectStatuses(s *step) {
	if m.readStatuses(s) {
		return
	}
	m.killTasks(s)
	ctx, cancel := context.WithTimeout(m.life, briefly)
	defer cancel()
	for _, task := range s.tasks {
		if task.Wait(ctx) != nil {
			return
		}
	}
	if s.client == nil {
		if statuses, err := anchor.Statuses(ctx, s.anchor, len(s.tasks)); err == nil {
			m.change(s, func() { s.Statuses = statuses })
		}
	}
	if !m.readStatuses(s) && s.client != nil && !s.client.Exited() {
		_ = m.await(ctx, s, func() bool { return s.Statuses != nil })
	}
}

// count takes the last reading. What cannot be read, because the scope was
// killed with its anchor, becomes null and never "no OOM".
func (m *Manager) count(s *step) {
	readable, read := m.judgeOOM(s), s.payload.Usage()
	clientDied := s.client != nil && s.client.Dying()
	m.change(s, func() {
		if !readable && s.Judge.Verdict.Kills == 0 {
			s.Record.OOM = nil
		}
		s.Clock.Run(false, monotonic())
		s.Record.Usage = withCounters(s.Record.Usage, read)
		s.Record.Usage.MemoryBytes, s.Record.Usage.Pids = nil, nil
		s.Counted = true
		// Tasks can end an instant before their parent: by one signal to their process
		// group, or unreleased, as it closes their gate on its way out.
		code, signal := outcome(s.Statuses)
		if s.Record.Ending.Cause == api.EndExit && clientDied && (signal != nil || (code != nil && *code == api.ExitFailure)) {
			s.Record.Ending = &api.Ending{Cause: api.EndClientGone, At: s.Record.Ending.At}
		}
	})
}
