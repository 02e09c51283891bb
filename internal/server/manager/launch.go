package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/failpoint"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/spawn/anchor"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
	"github.com/stepmgr/stepmgr/internal/node/store"
)

// stopSlack is what systemd's stop timeout allows beyond a step's own deadlines.
const stopSlack = 15 * time.Second

func stopTimeout(effective api.Limits) time.Duration {
	return quantity.Duration(effective.GraceUSec) + quantity.Duration(effective.StuckAfterUSec) + stopSlack
}

// launch takes an admitted step to running. On any failure all of it is undone,
// and the command never runs.
func (m *Manager) launch(ctx context.Context, s *step, o order) (api.Result, error) {
	spec, err := m.taskSpec(ctx, s, o)
	var a *anchor.Anchor
	if err == nil {
		a, err = m.startAnchor(ctx, s, spec)
	}
	if err == nil {
		defer a.Close()
		err = m.place(ctx, s, o, a)
	}
	if err == nil {
		err = m.commit(s)
	}
	if err != nil {
		return api.Result{}, m.fail(s, err)
	}
	failpoint.Reach("start-committed")
	if o.detached() {
		m.releaseTasks(s)
		failpoint.Reach("start-released")
		m.confirmExec(s, a, spec)
	}
	m.mu.Lock()
	s.settled = true
	m.touch(s)
	m.mu.Unlock()
	m.supervise(s)
	return m.result(s), nil
}

// place puts the anchor and the held tasks in the step's cgroups, under its limits.
func (m *Manager) place(ctx context.Context, s *step, o order, a *anchor.Anchor) error {
	failpoint.Reach("start-anchor")
	if err := m.saveIntent(s, o, a); err != nil {
		return err
	}
	failpoint.Reach("start-intent")
	spared := proc.SetOOMScoreAdj(s.anchor.PID(), proc.OOMNever) == nil
	if s.spareKey != "" {
		m.forgetSpare(s)
	} else if err := m.openSite(ctx, s, a); err != nil {
		return err
	}
	if err := m.enforceAtStart(ctx, s, o); err != nil {
		return err
	}
	if o.detached() {
		if err := m.forkTasks(ctx, s, a); err != nil {
			return err
		}
	}
	m.guardAnchor(s, o, spared)
	m.watch(s)
	if report, err := s.payload.OOM(); err == nil {
		m.mu.Lock()
		s.Judge.Begin(report)
		s.showOOM()
		m.mu.Unlock()
	}
	for _, task := range s.tasks {
		if err := m.move(ctx, s, task); err != nil {
			return taskLost(err)
		}
	}
	failpoint.Reach("start-placed")
	return nil
}

// forkTasks has the anchor fork a detached step's tasks, and saves their pids.
func (m *Manager) forkTasks(ctx context.Context, s *step, a *anchor.Anchor) error {
	tasks, err := a.Fork(ctx)
	failpoint.Reach("start-forked")
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		return forkRefusal(s.Record.Job, s.job.main.Own.Pids, err)
	}
	s.tasks = tasks
	for _, task := range tasks {
		s.Tasks, s.Record.Pids = append(s.Tasks, task.ID()), append(s.Record.Pids, task.PID())
	}
	return m.store.Save(&s.Step)
}

func forkRefusal(job string, pids *uint64, err error) error {
	switch {
	case errors.Is(err, anchor.ErrNoPids) && pids != nil:
		return api.Errorf(api.TooMany, "job %s has no room within its --pids %d; wait for some of its processes to end, or have it raised with \"stepmgr update\"", job, *pids)
	case errors.Is(err, anchor.ErrNoPids):
		return api.Errorf(api.TooMany, "%v; start fewer, or raise TasksMax of the units above the job, or ulimit -u", err)
	case errors.Is(err, anchor.ErrNoMemory):
		return api.Errorf(api.NoMemory, "job %s has no memory left for the step's tasks; start fewer, remove its files in /dev/shm and other tmpfs, or give it more with --mem", job)
	}
	return err
}

// openSite makes the step's scope around its anchor, whose pid must be saved.
func (m *Manager) openSite(ctx context.Context, s *step, a *anchor.Anchor) error {
	if err := a.Stay(); err != nil {
		return err
	}
	// Room for the anchor comes first, so that it never takes a task's place.
	if !s.isMain() {
		if err := m.countAnchors(ctx, s.job); err != nil {
			return err
		}
	}
	m.mu.Lock()
	s.stopTimeout = stopTimeout(limits.Effective(s.Own, s.job.main.Own))
	request := placement.Request{
		JobID:       s.Record.Job,
		StepID:      s.Record.ID,
		Anchor:      s.anchor.PID(),
		JobLimits:   s.job.kernelLimits(),
		StopTimeout: s.stopTimeout,
		Vacate:      m.config.MoveProcesses,
	}
	site := s.Site
	m.mu.Unlock()
	site, err := m.placer.For(site).Open(ctx, site, request)
	if err != nil {
		return err
	}
	failpoint.Reach("start-scope")
	m.mu.Lock()
	defer m.mu.Unlock()
	s.Site, s.payload = site, m.placer.Node.Group(site.Payload())
	s.Record.Cgroup = site.Payload().Path()
	return nil
}

// saveIntent records every process that a later manager may have to end.
func (m *Manager) saveIntent(s *step, o order, a *anchor.Anchor) error {
	tasks, client, err := []*proc.Handle(nil), (*proc.Handle)(nil), error(nil)
	if len(o.spec.Held) > 0 {
		tasks, client, err = m.pinHeld(s, o)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	s.anchor, s.Anchor = a.Process, a.Process.ID()
	s.StopGrace = new(quantity.Duration(cmp.Or(s.Own.GraceUSec, s.job.main.Own.GraceUSec)))
	if err != nil {
		return taskLost(err)
	}
	if s.tasks, s.client = tasks, client; client != nil {
		s.Client = new(client.ID())
	}
	for _, task := range tasks {
		s.Tasks, s.Record.Pids = append(s.Tasks, task.ID()), append(s.Record.Pids, task.PID())
	}
	return m.store.Save(&s.Step)
}

// taskLost tells the caller that new tasks may fare better.
func taskLost(err error) error {
	if api.CodeOf(err) == api.NoSuchProcess {
		return api.Errorf(api.Interrupted, "a task ended before it was placed: %v", err)
	}
	return err
}

// guardAnchor steers the OOM killer away from the anchor, whose loss would take
// the step's counters along. It is an aid only: without it records stay true.
func (m *Manager) guardAnchor(s *step, o order, spared bool) {
	m.mu.Lock()
	limited := s.effective().MemoryBytes != nil
	m.mu.Unlock()
	for _, task := range s.tasks {
		switch {
		case limited && !spared:
			_ = proc.SetOOMScoreAdj(task.PID(), proc.OOMFirst)
		case o.detached() || (limited && proc.OOMImmune(task.PID())):
			_ = proc.SetOOMScoreAdj(task.PID(), 0)
		}
	}
}

// commit decides that the command runs, unless the step was ended while it started.
func (m *Manager) commit(s *step) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s.Record.Ending != nil {
		return api.Errorf(api.WrongState, "%s was ended while it started (%s)", s.Record.ID, s.Record.Ending.Cause)
	}
	s.Phase, s.Record.Started = store.Running, wallClock()
	s.Clock.Run(true, monotonic())
	if err := m.store.Save(&s.Step); err != nil {
		s.Phase = store.Starting
		return err
	}
	if s.isMain() {
		m.publish(api.EventJobNew, s)
	}
	m.publish(api.EventStepNew, s)
	s.log.Info("started")
	return nil
}

func (m *Manager) releaseTasks(s *step) {
	if err := anchor.Release(s.anchor); err != nil && !s.anchor.Exited() {
		m.change(s, func() { s.Record.Error = new("cannot release the command: " + err.Error()) })
		m.killTasks(s)
	}
}

// confirmExec learns whether a detached command could be executed. Opening its
// files can hang, and the caller then gets the step as it is.
func (m *Manager) confirmExec(s *step, a *anchor.Anchor, spec hold.Spec) {
	ctx, cancel := context.WithTimeout(s.ending, briefly)
	defer cancel()
	if failure, failed := a.Failure(ctx); failed {
		m.change(s, func() { s.Record.Error = new(anchor.Explain(failure, spec)) })
	}
}

func (m *Manager) result(s *step) api.Result {
	m.mu.Lock()
	defer m.mu.Unlock()
	return api.Result{Record: s.view(), Warnings: s.warnings, Environment: taskEnvironment(s.Record)}
}

// fail undoes a start. It returns the error for the caller once all is undone,
// or after a moment if systemd holds that up.
func (m *Manager) fail(s *step, cause error) error {
	if _, known := errors.AsType[*api.Error](cause); !known {
		cause = fmt.Errorf("cannot start %s: %w", s.Record.ID, cause)
	}
	s.log.Warn("not started", "error", cause)
	go m.undo(s, cause)
	ctx, cancel := context.WithTimeout(m.life, briefly)
	defer cancel()
	_ = m.await(ctx, s, func() bool { return s.gone })
	return cause
}

// undo removes all that a start has made. The tasks are still held, so it ends
// them by name, and never by cgroup: the site may have been somebody else's.
func (m *Manager) undo(s *step, cause error) {
	m.mu.Lock()
	s.settled, s.startError = true, cmp.Or(cause, errors.New("the manager was interrupted"))
	m.touch(s)
	m.mu.Unlock()
	m.stopWatching(s)
	m.killTasks(s)
	if s.anchor != nil {
		_ = m.persevere(m.life, s, "undo the start", func(ctx context.Context) error {
			for _, task := range s.tasks {
				if err := task.Wait(ctx); err != nil {
					return err
				}
			}
			if err := anchor.Discard(ctx, s.anchor); err != nil {
				return err
			}
			return m.placer.For(m.snapshot(s).Site).Abandon(ctx, m.snapshot(s).Site)
		})
		// Only now may its pid be reused: a slow systemd could still have attached it.
		s.anchor.Reap()
	}
	m.retire(s, func() {
		m.forgetSpare(s)
		m.store.Forget(s.Record.Key)
	})
}
