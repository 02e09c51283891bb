package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/failpoint"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
	"github.com/stepmgr/stepmgr/internal/node/hardware"
	"github.com/stepmgr/stepmgr/internal/node/private"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/users"
)

// cleanupPatience bounds podman's removal of a step's containers.
const cleanupPatience = 30 * time.Second

// attached reports whether a step stays with its caller.
func attached(spec api.StepSpec) bool { return len(spec.Held) > 0 || spec.Relay != nil }

// checkContainment refuses what would fail only once a request has used up a number, or has
// had its turn in the queue. jobID is that of a live job, or "" for a new one.
func (m *Manager) checkContainment(request *startRequest, jobID string) error {
	spec, uid := request.spec, request.caller.UID
	if !m.abilities.Mounts || len(spec.Command) == 0 {
		return nil
	}
	m.mu.Lock()
	main := m.jobs[jobID]
	m.mu.Unlock()
	var inForce api.Limits
	if jobID == "" {
		policy, err := m.policyOf(request.ctx, m.Settings(), uid)
		if err != nil {
			return err
		}
		own := limits.WithDefaultContainment(spec.Limits, policy.Defaults)
		inForce = limits.Effective(own, own)
	} else if main != nil && request.caller.MayUse(main.view().Record) == nil {
		ofJob := main.view().Record.Limits
		inForce = limits.Effective(spec.Limits, ofJob)
		inForce.PrivateTmp = ofJob.PrivateTmp
	}
	switch {
	case len(spec.Held) > 0 && m.abilities.OwnMounts(inForce, uid):
		return job.ErrNeedsRelay
	case spec.Relay != nil && !proc.InOwnPIDNamespace(request.caller.PID):
		return api.Errorf(api.InvalidArgument, "the caller could not signal its tasks; run stepmgr in its manager's PID namespace, or use --detach")
	case !limits.On(inForce.PrivateTmp), m.sharesPrivateDirs(request, main):
		return nil
	}
	// A step of a live job may well run a program that an earlier step has put there.
	if hidden := private.Hides(string(spec.Command[0])); hidden != "" && jobID == "" {
		return api.Errorf(api.InvalidArgument, "the command %.200q is in the node's %s, and the job has its own %[2]s; move it elsewhere", spec.Command[0], hidden)
	}
	return checkNotHidden(spec)
}

// sharesPrivateDirs reports whether a caller has the private directories of a main step's job.
func (m *Manager) sharesPrivateDirs(request *startRequest, main *step) bool {
	around := m.stepAround(request.from)
	return around != nil && around.runner.main == main && limits.On(around.view().Record.Limits.PrivateTmp)
}

// checkNotHidden refuses paths that mean one thing to the caller and another in the job.
// Output that went there would be lost without a word.
func checkNotHidden(spec api.StepSpec) error {
	dir := string(directoryOf(spec))
	if hidden := private.Hides(dir); hidden != "" {
		return api.Errorf(api.InvalidArgument, "the working directory %.200q is in the node's %s, and the job has its own %[2]s; change to another directory, or start a job with --private-tmp=false", dir, hidden)
	}
	for _, file := range []api.Text{spec.Stdout, spec.Stderr} {
		if hidden := private.Hides(inDirectory(dir, string(file))); hidden != "" {
			return api.Errorf(api.InvalidArgument, "the output file %.200q would be in the job's own %s, and go with the job; name a file elsewhere", file, hidden)
		}
	}
	return nil
}

// planNamespaces returns nil for a step that has the manager's. It comes before the
// step is first saved, so that the next manager knows which directories to remove.
func (s *step) planNamespaces(start *startRequest) *private.Spec {
	v, can := s.view(), s.m.abilities
	inForce, hasTasks, spec := v.Record.Limits, len(start.spec.Command) > 0, &private.Spec{}
	switch {
	case !limits.On(inForce.PrivateTmp):
	case s != s.runner.main:
		spec.Join = s.runner.main.view().Anchor.PID
	case inForce.PrivateTmpBytes != nil:
		spec.Tmp = &private.Tmp{Bytes: *inForce.PrivateTmpBytes}
	default:
		site := s.site()
		site.PrivateDirs = private.NewDirs()
		s.setSite(site)
		spec.Tmp = &private.Tmp{Dirs: site.PrivateDirs}
	}
	if hasTasks && can.OwnCgroupRoot(inForce, v.TaskUID()) {
		v2, _ := s.m.placer.Node.Layout.V2() // Only a unified node delegates.
		spec.CgroupMount = v2.Mounts[0].Point
	}
	if hasTasks && limits.On(inForce.Contain) {
		spec.Contain = &private.Contain{UID: v.TaskUID(), Cgroups: spec.CgroupMount != ""}
	}
	if *spec == (private.Spec{}) {
		return nil
	}
	return spec
}

// contain makes the namespaces of a step whose scope is open, and delegates its payload.
func (s *step) contain(start *startRequest) error {
	if spec := start.planned; spec != nil {
		var place func(pid int) error
		if spec.CgroupMount != "" {
			place = s.payload().Add
		}
		err := start.namespaces.Make(start.ctx, *spec, place)
		if err == nil && spec.Join != 0 && s.runner.main.anchor.Exited() {
			err = errors.New("the job's anchor has gone") // So its pid may have been another process's.
		}
		if err != nil {
			return fmt.Errorf("give the step its own mounts: %w", err)
		}
		failpoint.Reach("start-mounted")
	}
	record := s.view().Record
	if !limits.On(record.Limits.Delegate) {
		return nil
	}
	site, err := s.m.placer.Delegate(s.site(), record.UID)
	if s.setSite(site); err != nil || record.UID == 0 || !limits.On(record.Limits.Contain) {
		return err
	}
	// Only a group that is the owner's alone may stand in for the owner.
	login, errLogin := s.m.logins.Lookup(start.ctx, record.UID)
	if gid, err := users.LookupGroup(start.ctx, login.Name); errLogin != nil || err != nil || gid != login.GID {
		return nil
	}
	return s.m.placer.ShareTasksWithRoot(site, login.GID)
}

// removeContainers comes after the counters are read, so that nothing it does can change the verdict.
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

// runPodmanCleanup runs programs of the user's choosing, so they must get no more than the step had.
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
	ctx, cancel := context.WithTimeout(s.life, min(cleanupPatience, job.StuckAfter(v.Record.Limits)/2))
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

// removePrivateDirs waits for only so long, since the job's id is not free until it returns.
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

// sweepPrivateDirs removes what a reboot, or a manager's death, has left of finished jobs.
func (m *Manager) sweepPrivateDirs() {
	// A job's site names its directories before they are made, so the list is read first.
	left := private.ListDirs()
	m.mu.Lock()
	for _, main := range m.jobs {
		left = slices.DeleteFunc(left, func(dir string) bool { return slices.Contains(main.site().PrivateDirs, dir) })
	}
	m.mu.Unlock()
	m.removeDirs(left)
}

// closeNamespaces lets go of those that were kept for a start.
func (start *startRequest) closeNamespaces() {
	if start.namespaces != nil {
		start.namespaces.Close()
	}
}

// adaptInheritance adapts what the tasks inherit to a step with mounts of its own.
func (s *step) adaptInheritance(start *startRequest) {
	if limits.On(s.view().Record.Limits.PrivateTmp) && !s.m.sharesPrivateDirs(start, s.runner.main) {
		start.spec.CallerEnvironment = slices.DeleteFunc(slices.Clone(start.spec.CallerEnvironment), func(entry api.Text) bool { return private.NamesHiddenPath(string(entry)) })
	}
	// The caller is not warned that the tasks lack the namespaces which the step is meant
	// to replace: the node's, and those of the step that the caller is in.
	start.inheritance = start.inheritance.WithoutSurroundingsOf(os.Getpid())
	if around := s.m.stepAround(start.from); around != nil {
		start.inheritance = start.inheritance.WithoutSurroundingsOf(around.view().Anchor.PID)
	}
}
