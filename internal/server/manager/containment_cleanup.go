package manager

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
	"github.com/stepmgr/stepmgr/internal/node/hardware"
	"github.com/stepmgr/stepmgr/internal/node/private"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/users"
)

// cleanupTimeout bounds podman's removal of a step's containers.
const cleanupTimeout = 30 * time.Second

// removeContainers has podman remove a contained step's containers. It runs after the counters
// have been read, so that it cannot change the verdict.
func (s *step) removeContainers() error {
	if s.cleanedUp || !limits.On(s.view().Record.Limits.Contain) || !private.UsedPodman(s.anchor.PID()) || s.anchor.Exited() || !s.payload().Exists() {
		return nil
	}
	s.cleanedUp = true
	if err := s.runPodmanCleanup(); err != nil {
		s.log().Warn("cannot remove the step's containers; \"podman ps --external\" lists them", "error", err)
	}
	return s.kill()
}

// runPodmanCleanup runs podman's cleanup inside the step. That can run programs of the user's
// choosing, so it must have no more rights or resources than the step had.
func (s *step) runPodmanCleanup() error {
	v := s.view()
	// The anchor has the confinement that the tasks have inherited.
	ofAnchor, errAnchor := proc.ReadFields(s.anchor.PID())
	own, err := proc.ReadFields(os.Getpid())
	if err = cmp.Or(err, errAnchor); err != nil {
		return err
	} else if s.payload().Frozen() || ofAnchor["NoNewPrivs"] != own["NoNewPrivs"] || ofAnchor["CapBnd"] != own["CapBnd"] {
		return errors.New("the step is suspended, or its caller was confined")
	}
	ctx, cancel := context.WithTimeout(s.life, min(cleanupTimeout, job.StuckAfter(v.Record.Limits)/2))
	defer cancel()
	login, err := s.m.logins.Lookup(ctx, v.TaskUID())
	if err != nil {
		return err
	}
	s.m.placer.LimitDelegated(s.site(), 1)
	if err := s.members().RemoveChildren(ctx); err != nil {
		return err
	}
	if devices := hardware.Pool(s.m.Settings().Gres).Denied(nil); len(devices) > 0 {
		_ = s.payload().Deny(devices) // The step's own filter holds in any case.
	}
	cleanup := private.Cleanup{Anchor: s.anchor.PID(), UID: v.TaskUID(), GID: login.GID, Groups: login.GIDs, Home: login.Home, Path: users.LoginPath}
	return cleanup.Run(ctx, func(pid int) error {
		defer s.followPID(pid)
		return s.runner.driver.Add(ctx, s.site(), pid)
	})
}

// removePrivateDirs removes a job's private directories. It waits for a limited time, because
// the job's id is not free until it returns. The removal then goes on in the background.
func (s *step) removePrivateDirs() {
	if len(s.site().PrivateDirs) == 0 {
		return
	}
	removed := make(chan struct{})
	go func() {
		defer close(removed)
		s.m.removeDirs(s.site().PrivateDirs)
	}()
	select {
	case <-removed:
	case <-time.After(job.RemovalPatience):
	}
}

func (m *Manager) removeDirs(dirs []string) {
	if err := proc.RetryShortage(m.life, func() error { return private.Remove(m.life, dirs) }); err != nil && m.life.Err() == nil {
		m.log.Error("cannot remove a job's private directories; the next manager tries again", "error", err)
	}
}

// sweepPrivateDirs removes the private directories of finished jobs that a reboot or a
// manager's crash has left behind.
func (m *Manager) sweepPrivateDirs() {
	// List the directories before looking at the jobs. A job's site names its directories
	// before they are made, so this order never removes those of a live job.
	left := private.ListDirs()
	m.mu.Lock()
	for _, main := range m.jobs {
		left = slices.DeleteFunc(left, func(dir string) bool { return slices.Contains(main.site().PrivateDirs, dir) })
	}
	m.mu.Unlock()
	m.removeDirs(left)
}
