package manager

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/job"
)

// observeFreezer reports the freezer's state to the job. It reads with the job locked, so that
// readings arrive in order. That is safe, because the read never blocks.
func (s *step) observeFreezer() {
	s.runner.call(func() {
		if frozen, err := s.payload().ReadFrozen(); err == nil {
			s.runner.apply(s.key, job.FreezerRead{Frozen: frozen})
		} else if cgroup.Shortage(err) {
			time.AfterFunc(shortagePause, func() { cgroup.Notify(s.monitor.freezerChanged) })
		}
	})
}

func (s *step) freeze(ctx context.Context) error {
	timeout := s.m.settings.Load().SuspendTimeout
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer s.observeFreezer()
	switch id, err := s.view().Record.ID, s.members().Freeze(ctx); {
	case err == nil:
		return nil
	case errors.Is(err, cgroup.ErrUnsupported):
		return api.Errorf(api.Unenforceable, "cannot suspend %s: %v; \"stepmgr signal %s STOP\" comes closest", id, err, id)
	case errors.Is(err, context.DeadlineExceeded):
		return api.Errorf(api.TimedOut, "%s did not freeze within %s, so nothing was suspended; a task is probably blocked in the kernel, which \"stepmgr why %s\" shows", id, quantity.FormatDuration(timeout), id)
	default:
		return fmt.Errorf("cannot suspend %s: %w", id, err)
	}
}

// thaw undoes the manager's own freeze. If unit is set, it also undoes "systemctl freeze".
func (s *step) thaw(ctx context.Context, unit bool) error {
	defer s.observeFreezer()
	if err := s.members().Thaw(); err != nil {
		return fmt.Errorf("cannot thaw %s: %w", s.view().Record.ID, err)
	}
	if unit && s.payload().Frozen() {
		_ = s.runner.driver.Thaw(ctx, s.site()) // The caller reads the freezer to see whether this has worked.
	}
	return nil
}

func (m *Manager) thaw(ctx context.Context, a job.Thaw) (thawed job.Thawed) {
	for _, key := range a.Steps {
		s := m.step(key)
		if err := s.thaw(ctx, a.Units); err != nil {
			return job.Thawed{Count: thawed.Count, Err: err}
		}
		if thawed.Count++; thawed.Err == nil && s.payload().Frozen() {
			thawed.Err = api.Errorf(api.WrongState, "%s is still frozen by a cgroup above it; thaw that, with \"systemctl thaw\" if it is a unit", s.view().Record.ID)
		}
	}
	return thawed
}
