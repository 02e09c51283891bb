package manager

import (
	"context"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// watchScope watches for a new cgroup beside the payload, so that it is noticed before a
// process is put there. Only the manager's own user can make such a cgroup, so the steps of
// other users need no watch. If they make one through sudo, it is noticed when a process moves
// there.
func (s *step) watchScope() (stop func(), err error) {
	if s.view().TaskUID() != s.m.uid {
		return func() {}, nil
	}
	return s.m.placer.Node.WatchChildren(s.members().Scope, s.monitor.scopeChanged)
}

// noticeSpread extends a step's limits and its watch for OOM kills to its whole scope, once it has spread.
func (s *step) noticeSpread(ctx context.Context) {
	w := &s.monitor
	if w.spread || !s.members().Spread() {
		return
	}
	w.spread = true
	w.addWatch(s.members().Scope.WatchOOM(w.oomChanged))
	s.post(job.SpreadSeen{})
	s.limitScope(ctx)
	s.observeOOM()
}

// limitScope puts the own limits of a spread step on its scope. The job's limits are already on
// the slice above.
func (s *step) limitScope(ctx context.Context) {
	// The lock ensures that the last writer has read the latest limits.
	s.limitingScope.Lock()
	defer s.limitingScope.Unlock()
	v := s.view()
	if s == s.runner.main || v.Counted || !s.members().Spread() {
		return
	}
	own := limits.Kernel(limits.Effective(v.Own, api.Limits{}))
	if own.Pids != nil {
		own.Pids = new(min(*own.Pids+1, limits.MaxPids)) // The anchor is in the scope too.
	}
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	if err := s.runner.driver.LimitScope(ctx, s.site(), own); err != nil {
		s.log().Warn("the cgroups that the step has made beside its payload are not under all its own limits", "error", err)
	}
}
