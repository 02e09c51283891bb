package manager

import (
	"context"
	"errors"
	"reflect"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// A limitError is a limit that the kernel would not take.
type limitError struct {
	flag     string
	resource cgroup.Resource
	err      error
}

func (e limitError) Error() string { return e.err.Error() }

// apply takes the kernel from one set of head's own limits to another. With
// restoring it goes on after errors.
func (m *Manager) apply(ctx context.Context, head *step, steps []*step, from, to api.Limits, restoring bool) error {
	var first error
	// ok notes a failure and says whether to go on.
	ok := func(flag string, r cgroup.Resource, err error) bool {
		implied := r == cgroup.Swap && to.SwapBytes == nil && errors.Is(err, cgroup.ErrUnsupported)
		if err != nil && !implied && first == nil {
			first = limitError{flag, r, err}
		}
		return first == nil || restoring
	}
	effective := func(s *step, headOwn api.Limits) api.Limits {
		m.mu.Lock()
		defer m.mu.Unlock()
		own, jobOwn := s.Own, s.job.main.Own
		if s == head {
			own = headOwn
		}
		if head.isMain() {
			jobOwn = headOwn
		}
		return limits.Effective(own, jobOwn)
	}
	// each sets the resources that differ between two sets of limits.
	each := func(before, after cgroup.Limits, set func(cgroup.Resource, cgroup.Limits) error) bool {
		for _, r := range cgroup.Resources() {
			if before.Differs(r, after) {
				if !ok(limits.Flag(to, r), r, set(r, after)) {
					return false
				}
			}
		}
		return true
	}

	if head.isMain() {
		// On cgroup v1 no group's quota may ever be above its parent's.
		for _, s := range steps {
			if after := limits.Kernel(effective(s, to)); after.CPUQuota != nil {
				_ = s.payload.Set(cgroup.CPUQuota, after) // A raise is refused now, and done below.
			}
		}
		head.job.resizing.Lock()
		defer head.job.resizing.Unlock()
		before, after := limits.Kernel(effective(head, from)), limits.Kernel(effective(head, to))
		m.mu.Lock()
		site, before, after := head.Site, head.job.withAnchors(before), head.job.withAnchors(after)
		m.mu.Unlock()
		if !reflect.DeepEqual(before, after) {
			if err := m.placer.For(site).RequestJobLimits(ctx, site, after); err != nil && !restoring {
				return err
			} else if err != nil {
				first = err
			}
		}
		if !each(before, after, func(r cgroup.Resource, l cgroup.Limits) error { return m.placer.For(site).EnforceJobLimit(site, r, l) }) {
			return first
		}
	}
	for _, s := range steps {
		before, after := effective(s, from), effective(s, to)
		if !each(limits.Kernel(before), limits.Kernel(after), s.payload.Set) {
			return first
		}
		// On cgroup v1 a step that had just its job's CPUs has followed the job's change.
		if s != head && after.CPUSet != nil && !reflect.DeepEqual(from.CPUSet, to.CPUSet) {
			if !ok(limits.Flag(to, cgroup.CPUs), cgroup.CPUs, s.payload.Set(cgroup.CPUs, limits.Kernel(after))) {
				return first
			}
		}
		if together := limits.KillsStep(after); together != limits.KillsStep(before) {
			if !ok(oomKillStepFlag, cgroup.Memory, killTogether(s, together)) {
				return first
			}
		}
	}
	return first
}
