package manager

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/failpoint"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
	"github.com/stepmgr/stepmgr/internal/node/private"
	"github.com/stepmgr/stepmgr/internal/node/users"
)

// planNamespaces decides which namespaces a step needs, and returns nil if it needs none. It
// must run before the step is first saved, so that the next manager knows which directories to
// remove.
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
	if spec := start.namespaceSpec; spec != nil {
		var place func(pid int) error
		if spec.CgroupMount != "" {
			place = s.payload().Add
		}
		err := start.namespaces.Make(start.ctx, *spec, place)
		if err == nil && spec.Join != 0 && s.runner.main.anchor.Exited() {
			err = errors.New("the job's anchor has gone") // Its pid may have been reused, so the namespaces may be another process's.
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
	// Give the owner's group access only if it is the owner's private group.
	login, errLogin := s.m.logins.Lookup(start.ctx, record.UID)
	if gid, err := users.LookupGroup(start.ctx, login.Name); errLogin != nil || err != nil || gid != login.GID {
		return nil
	}
	return s.m.placer.ShareTasksWithRoot(site, login.GID)
}

// closeNamespaces closes the descriptors that kept the namespaces alive during the start.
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
	// The step is meant to replace the namespaces of the node, and of the step that the caller
	// is in. So do not warn the caller that the tasks lack those.
	start.inheritance = start.inheritance.WithoutSurroundingsOf(os.Getpid())
	if around := s.m.stepAround(start.from); around != nil {
		start.inheritance = start.inheritance.WithoutSurroundingsOf(around.view().Anchor.PID)
	}
}
