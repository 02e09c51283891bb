package manager

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/migrate"
)

func noSuchProcess(pid int) error {
	return api.Errorf(api.NoSuchProcess, "there is no live process %d; check the pid", pid)
}

// claim pins a process that a caller wants moved into a job, and refuses one
// that is not the caller's to move.
func (m *Manager) claim(c Caller, j *job, pid int) (*proc.Handle, proc.Stat, error) {
	handle, stat, err := proc.Pin(pid)
	if err != nil {
		return nil, stat, noSuchProcess(pid)
	}
	identity, errIdentity := proc.ReadIdentity(pid)
	where, errWhere := locate(pid)
	main := m.snapshot(j.main)
	refuse := func(reason string) error {
		return api.Errorf(api.AccessDenied, "process %d %s", pid, reason)
	}
	switch {
	// Checked last, this proves that all the above was read from the pinned process.
	case errIdentity != nil || errWhere != nil || handle.Exited():
		err = noSuchProcess(pid)
	case !c.root() && !identity.OwnedBy(c.UID):
		err = refuse("is not yours; ask root to move it")
	case pid == 1 || stat.KernelThread:
		err = refuse("belongs to the system and cannot be part of a job")
	case pid == os.Getpid() || where.Anchor || stat.Parent == os.Getpid():
		err = refuse("is part of stepmgr and cannot be part of a step")
	case identity.Leader != pid:
		err = api.Errorf(api.InvalidArgument, "%d is a thread; name its process, %d", pid, identity.Leader)
	case main.Site.Job != nil:
		err = where.mayEnter(main.Site.Job)
	default:
		err = where.mayEnter(main.Site.Root)
	}
	if err != nil {
		handle.Close()
		return nil, stat, err
	}
	return handle, stat, nil
}

// pinHeld claims the tasks of an attached step, and pins their parent.
func (m *Manager) pinHeld(s *step, o order) (tasks []*proc.Handle, client *proc.Handle, err error) {
	defer func() {
		if err != nil {
			for _, task := range tasks {
				task.Close()
			}
		}
	}()
	for _, pid := range o.spec.Held {
		task, stat, err := m.claim(o.caller, s.job, pid)
		if err != nil {
			return tasks, nil, err
		}
		if tasks = append(tasks, task); stat.Parent != o.caller.PID {
			return tasks, nil, api.Errorf(api.InvalidArgument, "process %d is not a child of the caller; run stepmgr in its manager's PID namespace", pid)
		}
	}
	if client, _, err = proc.Pin(o.caller.PID); err != nil {
		return tasks, nil, noSuchProcess(o.caller.PID)
	}
	return tasks, client, nil
}

// move is the one way into a payload. It confirms that the process has arrived,
// because the kernel accepts a dying one and moves nothing.
func (m *Manager) move(ctx context.Context, s *step, process *proc.Handle) error {
	if process.Exited() {
		return noSuchProcess(process.PID())
	}
	err := m.placer.For(m.snapshot(s).Site).Add(ctx, m.snapshot(s).Site, process.PID())
	where, errWhere := locate(process.PID())
	stat, errStat := process.Stat()
	switch {
	case errWhere != nil || errStat != nil || stat.Exiting:
		return noSuchProcess(process.PID())
	case err != nil:
		return fmt.Errorf("move process %d into the step: %w", process.PID(), err)
	case !s.payload.Location().Contains(where.at):
		return fmt.Errorf("process %d did not arrive in the step; it is in %v", process.PID(), where.at)
	}
	return m.checkPids(s)
}

// openForMoves keeps a running step from being frozen or ended until done is called.
func (m *Manager) openForMoves(s *step) (done func(), err error) {
	s.handling.Lock()
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := s.takesProcesses(); err != nil {
		s.handling.Unlock()
		return nil, err
	}
	return s.handling.Unlock, nil
}

// checkPids refuses a move that has gone above --pids, which the kernel checks only at a fork.
func (m *Manager) checkPids(s *step) error {
	m.mu.Lock()
	ofStep, ofJob, withAnchors := s.Record.Limits.Pids, s.job.main.Record.Limits.Pids, s.job.kernelLimits().Pids
	slice := m.placer.Node.Group(s.Site.Job)
	m.mu.Unlock()
	above := func(group *migrate.Group, most *uint64) bool {
		return most != nil && *cmp.Or(group.Usage().Pids, most) > *most
	}
	const full = "%s has no room within its --pids %d; wait for some of its processes to end, or have it raised with \"stepmgr update\""
	if ofJob != nil && above(slice, withAnchors) {
		return api.Errorf(api.TooMany, full, "job "+s.Record.Job, *ofJob)
	} else if above(s.payload, ofStep) {
		return api.Errorf(api.TooMany, full, s.name(), *ofStep)
	}
	return nil
}
