package manager

import (
	"context"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/store"
)

// followSupervisor ends an enclosed step whose supervisor will not.
func (m *Manager) followSupervisor(ctx context.Context, s *step) {
	id := m.snapshot(s).Supervisor
	if id == nil {
		return
	}
	go m.followEnclosed(ctx, s)
	go m.noticeKill(ctx, s)
	supervisor := proc.Open(*id)
	context.AfterFunc(ctx, supervisor.Close)
	supervisor.AfterExit(ctx, func() { m.end(s, ending{cause: api.EndClientGone}) })
}

// followEnclosed keeps a supervisor that is stopped or wedged from prolonging a
// step whose tasks have exited: it has the step's --stuck-after to report that.
func (m *Manager) followEnclosed(ctx context.Context, s *step) {
	for exited := 0; m.await(ctx, s, func() bool { return len(s.Enclosed) > exited }) == nil; {
		tasks := m.snapshot(s).Enclosed
		for ; exited < len(tasks); exited++ {
			task := proc.Open(tasks[exited])
			err := task.Wait(ctx)
			task.Close()
			if err != nil {
				return
			}
		}
		patience, cancel := context.WithTimeout(ctx, quantity.Duration(m.snapshot(s).Record.Limits.StuckAfterUSec))
		err := m.await(patience, s, func() bool { return len(s.Enclosed) > exited })
		cancel()
		if err != nil && ctx.Err() == nil {
			m.endWith(s, unreapedStatuses(tasks), nil)
			return
		}
	}
}

// killCheck spaces out the looks for a kill that has not worked, of which the
// kernel sends no word.
const killCheck = 5 * time.Second

// noticeKill ends a step whose supervisor has killed its tasks and waits for them
// in vain, so that it can become stuck and say why.
func (m *Manager) noticeKill(ctx context.Context, s *step) {
	looks := time.NewTicker(killCheck)
	defer looks.Stop()
	for before := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-looks.C:
		}
		now := onlyUnkillableLeft(m.snapshot(s).Enclosed)
		if before && now {
			m.end(s, ending{cause: api.EndKilled, grace: new(time.Duration(0))})
			return
		}
		before = now
	}
}

func onlyUnkillableLeft(tasks []proc.ID) (found bool) {
	for _, id := range tasks {
		task := proc.Open(id)
		exited := task.Exited()
		task.Close()
		if !exited && !proc.DefiesKill(id.PID) {
			return false
		}
		found = found || !exited
	}
	return found
}

// unreapedStatuses returns nil unless it can read them all.
func unreapedStatuses(tasks []proc.ID) (statuses []uint32) {
	for _, id := range tasks {
		task := proc.Open(id)
		status, known := task.ExitStatus()
		task.Close()
		if !known {
			return nil
		}
		statuses = append(statuses, uint32(status))
	}
	return statuses
}

// End takes the word that the tasks of an enclosed step have exited, or that the
// work of a job without a command is done, and ends what is left. It does not
// wait, and a target that has already finished is no error.
func (m *Manager) End(ctx context.Context, c Caller, target api.Target, statuses []uint32, grace *time.Duration) (api.Target, error) {
	found, err := m.resolve(ctx, target)
	if err != nil {
		return target, err
	}
	if s := found.step; s != nil {
		switch saved := m.snapshot(s); {
		case !c.is(saved.Requester):
			return target, api.Errorf(api.AccessDenied, "only the creator of %s, and root, may say how it ended; use \"stepmgr cancel\"", s.name())
		case len(saved.Tasks) > 0:
			return target, api.Errorf(api.InvalidArgument, "%s has a command of stepmgr's, and ends with that; use \"stepmgr cancel\"", s.name())
		case len(statuses) > api.MaxTasks:
			return target, api.Errorf(api.TooMany, "a step has at most %d exit statuses; give the highest alone", api.MaxTasks)
		}
		m.endWith(s, statuses, grace)
	}
	return api.Target{ID: target.ID, Key: found.record.Key}, nil
}

func (m *Manager) endWith(s *step, statuses []uint32, grace *time.Duration) {
	why := m.noteExit(s)
	why.grace = grace
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(s.Statuses) == 0 && s.Phase != store.Finished {
		s.Statuses = statuses
	}
	m.endLocked(s, why)
}
