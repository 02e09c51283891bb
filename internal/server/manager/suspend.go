package manager

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
)

// hold finds the running steps of a target and keeps others from changing them,
// or adding to a whole job, until release is called. A main step stands for its
// job, whose limits and clock it has.
func (m *Manager) hold(ctx context.Context, c Caller, target api.Target) (head *step, steps []*step, release func(), err error) {
	head, _, err = m.liveTarget(ctx, c, target)
	if err != nil {
		return nil, nil, nil, err
	}
	wholeJob := head.isMain()
	unlock := head.job.shape.RUnlock
	if wholeJob {
		head.job.shape.Lock()
		unlock = head.job.shape.Unlock
	} else {
		head.job.shape.RLock()
	}
	m.mu.Lock()
	for _, s := range head.job.members() {
		if s.active() && (wholeJob || s == head) {
			steps = append(steps, s)
		}
	}
	active := head.active()
	m.mu.Unlock()
	if !active {
		unlock()
		return nil, nil, nil, api.Errorf(api.WrongState, "%s is ending; \"stepmgr wait %s\" waits for it", target.ID, target.ID)
	}
	for _, s := range steps {
		s.handling.Lock()
	}
	return head, steps, func() {
		for _, s := range steps {
			s.handling.Unlock()
		}
		unlock()
	}, nil
}

// Suspend freezes a step or a whole job, and stops its clock. It returns once
// the kernel confirms it; at the deadline it rolls everything back.
func (m *Manager) Suspend(ctx context.Context, c Caller, target api.Target) error {
	head, steps, release, err := m.hold(ctx, c, target)
	if err != nil {
		return err
	}
	defer release()
	m.mu.Lock()
	timeout, err := m.config.SuspendTimeout, c.mayControl(head, "stop its clock")
	m.mu.Unlock()
	if err != nil {
		return err
	}

	deadline, cancel := context.WithTimeout(m.life, timeout)
	defer cancel()
	var fresh []*step
	failures := make([]error, len(steps))
	var freezing sync.WaitGroup
	for i, s := range steps {
		m.change(s, func() {
			if s.SuspendedBy == nil {
				fresh = append(fresh, s)
			}
			if s.SuspendedBy == nil || c.root() {
				s.SuspendedBy = &c.UID
			}
		})
		freezing.Go(func() { failures[i] = m.freeze(deadline, s) })
	}
	freezing.Wait()
	for i, err := range failures {
		if err == nil {
			continue
		}
		for _, s := range fresh {
			m.thaw(s)
		}
		switch id := steps[i].Record.ID; {
		case errors.Is(err, cgroup.ErrUnsupported):
			return api.Errorf(api.Unenforceable, "cannot suspend %s: %v; \"stepmgr signal %s STOP\" comes closest", id, err, id)
		case errors.Is(err, context.DeadlineExceeded):
			return api.Errorf(api.TimedOut, "%s did not freeze within %s, so nothing was suspended; a task is probably blocked in the kernel, which \"stepmgr why %s\" shows", id, quantity.FormatDuration(timeout), id)
		default:
			return fmt.Errorf("cannot suspend %s: %w", id, err)
		}
	}
	return nil
}

// freeze gives way to the step's end, which then thaws it.
func (m *Manager) freeze(ctx context.Context, s *step) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ending, cancel)()
	if err := s.payload.Freeze(ctx); s.ending.Err() == nil && err != nil {
		return err
	}
	m.observeFreeze(s)
	return nil
}

// thaw withdraws our own freeze.
func (m *Manager) thaw(s *step) {
	if err := s.payload.Thaw(); err != nil {
		s.log.Error("cannot thaw", "error", err)
		return
	}
	m.change(s, func() { s.SuspendedBy = nil })
	m.observeFreeze(s)
}

// Resume thaws a step or a whole job, also after "systemctl freeze".
func (m *Manager) Resume(ctx context.Context, c Caller, target api.Target) error {
	head, steps, release, err := m.hold(ctx, c, target)
	if err != nil {
		return err
	}
	defer release()
	for _, s := range steps {
		// Whoever could use systemctl on the system's units was root.
		saved := m.snapshot(s)
		bySystemd := saved.SuspendedBy == nil && saved.Record.State == api.Suspended && m.placer.System
		if !c.root() && (bySystemd || (saved.SuspendedBy != nil && *saved.SuspendedBy != c.UID)) {
			return api.Errorf(api.AccessDenied, "%s was suspended by somebody else; ask root to resume it", saved.Record.ID)
		}
	}
	if !head.isMain() && m.snapshot(head.job.main).Record.State == api.Suspended {
		return api.Errorf(api.WrongState, "the whole job is suspended; run \"stepmgr resume %s\"", head.Record.Job)
	}
	ctx, cancel := m.startContext()
	defer cancel()
	for _, s := range steps {
		m.thaw(s)
		if s.payload.Frozen() && (c.root() || !m.placer.System) {
			err = m.placer.For(m.snapshot(s).Site).Thaw(ctx, m.snapshot(s).Site)
			m.observeFreeze(s)
		}
		if s.payload.Frozen() {
			return errors.Join(api.Errorf(api.WrongState, "%s is still frozen by a cgroup above it; thaw that, with \"systemctl thaw\" if it is a unit", s.Record.ID), err)
		}
	}
	return nil
}

// Signal sends a signal to every process of a step or a whole job.
func (m *Manager) Signal(ctx context.Context, c Caller, target api.Target, signal int) error {
	const lastSignal = 64
	if signal < 1 || signal > lastSignal {
		return api.Errorf(api.InvalidArgument, "there is no signal %d; give a number from 1 to %d", signal, lastSignal)
	}
	head, wholeJob, err := m.liveTarget(ctx, c, target)
	if err != nil {
		return err
	}
	steps := []*step{head}
	if wholeJob {
		steps = m.visibleMembers(head.job)
	}
	for _, s := range steps {
		err = errors.Join(err, s.payload.Signal(unix.Signal(signal)))
	}
	return err
}
