package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/queue"
)

// confirmSaved waits until a change of the queue is on disk.
func (m *Manager) confirmSaved(saved *save) error {
	if err := m.awaitSave(saved); err != nil {
		return fmt.Errorf("%w; the change is in force, but a restart of the manager undoes it until that disk works", err)
	}
	return nil
}

// cancelQueued cancels the jobs of the queue that a target names, and reports whether there are any.
func (m *Manager) cancelQueued(ctx context.Context, c Caller, target api.Target, grace *time.Duration) (found bool, err error) {
	if !m.isQueued(target) {
		return false, nil
	}
	var started []string
	var mustSave bool
	saved := m.changeQueue(func(now job.Instant) {
		var jobs queue.Jobs
		if jobs, found = m.queue.Find(target); found {
			// Wait for the disk only if pending jobs are cancelled. A running job must be ended
			// even if the disk fails, and its record will show the cancel.
			mustSave = jobs.Attached == nil && jobs.AnyPending()
			started, err = m.queue.Cancel(now, c, jobs)
		}
	})
	if err = cmp.Or(err, m.cancelStarted(ctx, c, started, grace)); err == nil && mustSave {
		err = m.confirmSaved(saved)
	}
	m.protectQueue()
	return found, err
}

func (m *Manager) isQueued(target api.Target) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, found := m.queue.Find(target)
	return found
}

// cancelStarted cancels the running jobs among those with the keys. A job that is still being
// started is cancelled later, by cancelIfAsked.
func (m *Manager) cancelStarted(ctx context.Context, c Caller, keys []string, grace *time.Duration) (err error) {
	for _, key := range keys {
		if s := m.step(key); s != nil && s.view().Started {
			err = cmp.Or(err, s.askUnlessFinished(job.Cancel{Request: m.request(ctx, c), Grace: grace}))
		}
	}
	return err
}

// Amend changes a pending job, or the pending jobs of an array. It makes either all the changes
// that are asked for, or none of them.
func (m *Manager) Amend(ctx context.Context, c Caller, target api.Target, change api.Amendment) (result api.Result, err error) {
	if change == (api.Amendment{}) {
		return result, api.Errorf(api.InvalidArgument, "there is nothing to change; give a limit, --priority or --begin")
	} else if change.Begin != nil {
		change.Begin, err = new(change.Begin.UTC()), checkBegin(*change.Begin)
	}
	found, errFound := m.resolve(ctx, c, target)
	if err = cmp.Or(err, errFound, c.MayUse(found.record)); err == nil && change.Limits != (api.Limits{}) {
		err = m.refresh(ctx, found.record.UID)
	}
	if err != nil {
		return result, err
	}
	stored := false
	saved := m.changeQueue(func(now job.Instant) {
		jobs, queued := m.queue.Find(target)
		if err = queue.NotPending(cmp.Or(target.ID, found.record.ID)); queued {
			err, stored = m.queue.Amend(now, c, jobs, change), jobs.Attached == nil
		}
	})
	if err == nil && stored {
		err = m.confirmSaved(saved)
	}
	if err == nil {
		found, err = m.resolve(ctx, c, target)
	}
	return api.Result{Record: found.record}, err
}

// Requeue has the submitted jobs that a filter selects run again, as client.Requeue describes.
func (m *Manager) Requeue(ctx context.Context, c Caller, filter api.Filter, asked api.Limits) (done api.Requeued, err error) {
	if err := m.awaitQueue(ctx); err != nil {
		return done, err
	} else if err := m.mayCreate(ctx, c); err != nil {
		return done, api.Errorf(api.AccessDenied, "%v", err)
	}
	m.refreshAll()
	var started []string
	saved := m.changeQueue(func(now job.Instant) { done, started, err = m.queue.Requeue(now, c, filter, asked) })
	if errors.Is(err, queue.ErrNotKept) {
		_, unknown := m.resolve(ctx, c, api.Target{ID: filter.Job})
		return done, cmp.Or(unknown, fmt.Errorf("%s: %w", filter.Job, err))
	}
	if err = cmp.Or(err, m.cancelStarted(ctx, c, started, nil)); err == nil && done.Count > 0 {
		done.Warnings, err = append(done.Warnings, m.queueWarnings()...), m.confirmSaved(saved)
	}
	return done, err
}

// PauseQueue keeps pending jobs from starting, also after a reboot.
func (m *Manager) PauseQueue(ctx context.Context, c Caller, reason string) error {
	if err := checkLabel("the reason", reason); err != nil {
		return err
	}
	return m.setPause(ctx, c, &api.Pause{Since: now().Wall, Reason: reason})
}

// ResumeQueue undoes PauseQueue.
func (m *Manager) ResumeQueue(ctx context.Context, c Caller) error { return m.setPause(ctx, c, nil) }

func (m *Manager) setPause(ctx context.Context, c Caller, pause *api.Pause) error {
	if !c.ActsAs(uint32(os.Geteuid())) {
		return api.Errorf(api.AccessDenied, "only root may pause or resume the queue; \"stepmgr hold\" keeps your own jobs from starting")
	} else if err := m.awaitQueue(ctx); err != nil {
		return err
	}
	saved := m.changeQueue(func(job.Instant) { m.queue.Paused, m.spool.pause = pause, true })
	if pause != nil {
		m.log.Info("the queue is paused", "reason", pause.Reason)
	} else {
		m.log.Info("the queue is resumed")
	}
	return m.confirmSaved(saved)
}
