package manager

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources"
	"github.com/stepmgr/stepmgr/internal/explain"
)

func (s *step) ask(e job.RequestEvent) (api.Result, error) { return s.runner.ask(s.key, e) }

// askUnlessFinished is like ask, but it is no error if the step has finished. s is nil for a
// step that is only in the history.
func (s *step) askUnlessFinished(e job.RequestEvent) error {
	if s == nil {
		return nil
	}
	if _, err := s.ask(e); !errors.Is(err, job.ErrGone) {
		return err
	}
	return nil
}

// Cancel ends a step. If the target is a job or its main step, it ends the whole job. It does
// not wait, and it is no error if the target has already finished.
func (m *Manager) Cancel(ctx context.Context, c Caller, target api.Target, grace *time.Duration) (api.Target, error) {
	found, err := m.cancel(ctx, c, target, grace)
	return api.Target{ID: target.ID, Key: cmp.Or(found.record.Key, target.Key)}, err
}

// cancel implements Cancel, and returns the target's state from before the cancel.
func (m *Manager) cancel(ctx context.Context, c Caller, target api.Target, grace *time.Duration) (match, error) {
	found, err := m.resolve(ctx, c, target)
	if err = cmp.Or(err, c.MayUse(found.record)); err != nil {
		return found, err
	}
	target.Key = found.record.Key
	if queued, err := m.cancelQueued(ctx, c, target, grace); err != nil || (queued && found.step == nil) {
		return found, err
	} else if found.queued {
		found, _ = m.resolve(ctx, c, target) // It has left the queue just now.
	}
	return found, found.step.askUnlessFinished(job.Cancel{Request: m.request(ctx, c), Grace: grace})
}

// CancelAndWait cancels a target, and returns its record once it has finished. The error is
// StepStuck if its processes survive SIGKILL.
func (m *Manager) CancelAndWait(ctx context.Context, c Caller, target api.Target, grace *time.Duration) (api.Record, error) {
	found, err := m.cancel(ctx, c, target, grace)
	if err != nil {
		return api.Record{}, err
	} else if r := found.record; found.queued && r.Step != api.MainStep {
		// A step that never left the queue has no record in the history, so make one here.
		at := now().Wall
		r.State, r.Pending, r.Started, r.Ended, r.Ending = api.Cancelled, nil, at, &at, &api.Ending{Cause: api.EndCancel, At: at, UID: &c.UID}
		return r, nil
	}
	target.Key = found.record.Key
	record, err := m.Wait(ctx, c, target, nil)
	if err == nil && record.State == api.Stuck {
		err = api.Errorf(api.StepStuck, "%s: %s", record.ID, explain.Stuck(record))
	}
	return record, err
}

// End reports that the tasks of an enclosed step have exited, or that the work of a job without
// a command is done. The manager then ends the remaining processes. End does not wait, and it
// is no error if the target has already finished.
func (m *Manager) End(ctx context.Context, c Caller, target api.Target, statuses []uint32, grace *time.Duration) (api.Target, error) {
	found, err := m.resolve(ctx, c, target)
	if err == nil && found.step != nil {
		exit := found.step.observeExit(statuses)
		err = found.step.askUnlessFinished(job.Finish{Request: m.request(ctx, c), Exit: exit, Grace: grace})
	} else if err == nil && !found.record.State.Final() {
		err = notRunning(found.record)
	}
	return api.Target{ID: target.ID, Key: found.record.Key}, err
}

// Exited takes the exit statuses of an attached step from its tasks' parent.
func (m *Manager) Exited(c Caller, key string, statuses []uint32) error {
	s := m.step(key)
	if s == nil || !s.view().Started {
		return nil
	}
	return s.askUnlessFinished(job.ReportExit{Request: m.request(context.Background(), c), Statuses: statuses})
}

// Suspend freezes a step or a whole job, and stops its clock. It returns once
// the kernel confirms it; at the deadline it rolls everything back.
func (m *Manager) Suspend(ctx context.Context, c Caller, target api.Target) error {
	found, err := m.liveTarget(ctx, c, target)
	if err == nil {
		_, err = found.step.ask(job.Suspend{Request: m.request(ctx, c)})
	}
	return err
}

// Resume thaws a step or a whole job, also after "systemctl freeze".
func (m *Manager) Resume(ctx context.Context, c Caller, target api.Target) error {
	found, err := m.liveTarget(ctx, c, target)
	if err == nil {
		_, err = found.step.ask(job.Resume{Request: m.request(ctx, c)})
	}
	return err
}

// Update changes the limits of a live step or job, or of a pending job. It changes either all
// the limits that are asked for, or none of them.
func (m *Manager) Update(ctx context.Context, c Caller, target api.Target, asked api.Limits, bestEffort bool) (api.Result, error) {
	if asked == (api.Limits{}) {
		return api.Result{}, api.Errorf(api.InvalidArgument, "there is nothing to update; give a limit, such as --mem 2G")
	} else if found, err := m.resolve(ctx, c, target); err == nil && found.queued {
		return m.Amend(ctx, c, target, api.Amendment{Limits: asked})
	} else if asked.Gres != nil {
		return api.Result{}, api.Errorf(api.InvalidArgument, "--gres cannot be updated, since a device that is open cannot be taken back; start a new job or step")
	}
	found, err := m.liveTarget(ctx, c, target)
	if err != nil {
		return api.Result{}, err
	}
	if r := found.step.runner; r.inSlurm() && found.step == r.main {
		return api.Result{}, api.Errorf(api.InvalidArgument, "job %s has the limits of Slurm's step %s, which only Slurm sets; update one of its steps, or ask Slurm for another", r.id, r.slurmStep())
	}
	ctx, cancel := m.changeContext()
	defer cancel()
	head, update, purpose := found.step, job.Update{Request: m.request(ctx, c), BestEffort: bestEffort}, resources.StepUpdate
	group := head.members().Counted()
	if head == head.runner.main {
		group, purpose = head.slice(), resources.JobUpdate
	}
	if update.Limits, err = m.resolveLimits(ctx, c, head.runner, found.record.UID, asked, purpose, bestEffort); err != nil {
		return api.Result{}, err
	}
	update.HeldBytes = *cmp.Or(group.HeldMemory(), new(uint64))
	result, err := head.ask(update)
	if err == nil {
		head.limitScope(ctx)
		head.log().Info("limits updated")
	}
	return result, err
}

// Signal sends a signal to every process of a step or a whole job.
func (m *Manager) Signal(ctx context.Context, c Caller, target api.Target, signal int) error {
	const lastSignal = 64
	if signal < 1 || signal > lastSignal {
		return api.Errorf(api.InvalidArgument, "there is no signal %d; give a number from 1 to %d", signal, lastSignal)
	}
	found, err := m.liveTarget(ctx, c, target)
	if err != nil {
		return err
	}
	steps := []*step{found.step}
	if found.wholeJob {
		steps = m.started(found.step.runner.steps)
	}
	return signalSteps(steps, unix.Signal(signal))
}
