package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// Update changes the limits of a live step or job: all that are asked for, or none.
func (m *Manager) Update(ctx context.Context, c Caller, target api.Target, request api.Limits, bestEffort bool) (api.Result, error) {
	if request == (api.Limits{}) {
		return api.Result{}, api.Errorf(api.InvalidArgument, "there is nothing to update; give a limit, such as --mem 2G")
	} else if request.Gres != nil {
		return api.Result{}, api.Errorf(api.InvalidArgument, "--gres cannot be updated, since a device that is open cannot be taken back; start a new job or step")
	}
	head, steps, release, err := m.hold(ctx, c, target)
	if err != nil {
		return api.Result{}, err
	}
	defer release()
	ctx, cancel := m.startContext()
	defer cancel()

	what := forStepUpdate
	if head.isMain() {
		what = forJobUpdate
	}
	t, err := m.readTerms(ctx, c, head.Record.UID, request, what)
	if err != nil {
		return api.Result{}, err
	}

	e := &enforcement{placer: m.placer, site: m.snapshot(head).Site, bestEffort: bestEffort}
	for {
		err := m.tryUpdate(ctx, c, head, steps, t)
		failed, ok := errors.AsType[limitError](err)
		if !ok {
			if err != nil {
				return api.Result{}, err
			}
			break
		}
		if err := e.excuse(failed.flag, failed.resource, true, failed.err); err != nil {
			return api.Result{}, err
		}
		shorter := limits.Without(t.request, limits.ResourceOf(failed.flag))
		if failed.flag == oomKillStepFlag {
			shorter.OOMKillStep = nil
		}
		if shorter == t.request {
			return api.Result{}, fmt.Errorf("cannot update %s: %w", target.ID, failed.err)
		}
		t.request = shorter
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if c.root() {
		head.Controller = c.UID
	}
	// A limit that is still in force at its old value is not unenforced.
	for _, flag := range e.unenforced {
		if limits.Without(head.Record.Limits, limits.ResourceOf(flag)) == head.Record.Limits && !slices.Contains(head.Record.Unenforced, flag) {
			head.Record.Unenforced = append(slices.Clone(head.Record.Unenforced), flag)
		}
	}
	m.save(head)
	for _, s := range steps {
		m.publish(api.EventStepChanged, s)
	}
	head.log.Info("limits updated")
	return api.Result{Record: head.view(), Warnings: e.warnings}, nil
}

// tryUpdate leaves either the new limits or the old ones, in the kernel and in the
// saved state. The old ones stay saved until the kernel has taken all the new.
func (m *Manager) tryUpdate(ctx context.Context, c Caller, head *step, steps []*step, t terms) error {
	old := m.snapshot(head).Own
	next, err := m.attempt(c, head, steps, t)
	if err != nil {
		return err
	}
	if err := m.apply(ctx, head, steps, old, next, false); err != nil {
		m.restore(head, steps, next, old)
		return err
	}
	m.settle(head, steps, next)
	return nil
}

// restore takes back an update that may have been carried out in part.
func (m *Manager) restore(head *step, steps []*step, attempted, old api.Limits) {
	ctx, cancel := m.startContext()
	defer cancel()
	if err := m.apply(ctx, head, steps, attempted, old, true); err != nil {
		head.log.Error("cannot put the old limits back", "error", err)
	}
	m.settle(head, steps, old)
}

// settle saves the limits that the kernel now has.
func (m *Manager) settle(head *step, steps []*step, own api.Limits) {
	m.mu.Lock()
	defer m.mu.Unlock()
	head.Own = own
	for _, s := range steps {
		effective := limits.Effective(s.Own, s.job.main.Own)
		unenforced := slices.DeleteFunc(slices.Clone(s.Record.Unenforced), func(flag string) bool {
			return flag == string(cgroup.Swap) || limits.Kernel(effective).Has(limits.ResourceOf(flag))
		})
		if effective.SwapBytes != nil && !s.payload.Controls(cgroup.Swap) {
			unenforced = append(unenforced, string(cgroup.Swap))
		}
		s.Record.Unenforced = unenforced
		s.Record.Limits = s.effective()
		cgroup.Notify(s.clockChanged)
		m.save(s)
	}
	head.Attempted = nil
	m.save(head)
}

// attempt decides on an update, and saves its own limits as attempted. From then
// on the step holds their CPUs too.
func (m *Manager) attempt(c Caller, head *step, steps []*step, t terms) (next api.Limits, err error) {
	var held uint64
	for _, s := range steps {
		held += *cmp.Or(s.payload.HeldMemory(), new(uint64))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if next = limits.Merge(head.Own, t.request); head.isMain() {
		next = t.capped(next, head.Site)
	} else if err := limits.Within(t.asked, head.job.main.Own); err != nil {
		return next, err
	}
	if asksForCPUs(t.request) {
		if next, err = m.assignCPUs(t, next, head.job, head); err != nil {
			return next, err
		}
	}
	if err := checkUpdate(c, head, steps, t.asked, next, held); err != nil {
		return next, err
	}
	if head.isMain() {
		err = m.checkCeilings(t, next, nil, head)
	} else {
		err = m.checkCPUCeiling(t, next, head)
	}
	if err == nil {
		head.Attempted = &next
		m.save(head)
	}
	return next, err
}

// checkUpdate is given the memory that the steps hold. m.mu must be held.
func checkUpdate(c Caller, head *step, steps []*step, request, next api.Limits, held uint64) error {
	jobOwn := head.job.main.Own
	before := limits.Effective(head.Own, jobOwn)
	if head.isMain() {
		jobOwn = next
	}
	after := limits.Effective(next, jobOwn)
	// A step's own limit counts even while the job's is lower, since that may be raised.
	if flag := cmp.Or(limits.Raised(before, after), limits.Raised(head.Own, next)); flag != "" {
		if err := c.mayControl(head, "raise --"+flag); err != nil {
			return err
		}
	}
	if memory := request.MemoryBytes; memory != nil && *memory != 0 && *memory < held {
		return api.Errorf(api.InvalidArgument, "--mem %s is less than the %s in use, and the kernel would kill for it; ask for more", quantity.FormatSize(*memory), quantity.FormatSize(held))
	}
	for _, s := range steps {
		if s != head && limits.Within(api.Limits{CPUSet: s.Own.CPUSet}, jobOwn) != nil {
			return api.Errorf(api.InvalidArgument, "step %s has CPUs %s, which the job would lose; update or cancel it first", s.Record.ID, *s.Own.CPUSet)
		}
	}
	return limits.Consistent(after, 0)
}

// reapply puts the saved limits back after a manager died in the middle of an update.
func (m *Manager) reapply(s *step) {
	saved := m.snapshot(s)
	head, steps, release, err := m.hold(m.life, Caller{}, api.Target{ID: saved.Record.ID, Key: saved.Record.Key})
	if err != nil {
		return // It is ending.
	}
	defer release()
	if saved = m.snapshot(s); saved.Attempted != nil {
		m.restore(head, steps, *saved.Attempted, saved.Own)
	}
}
