package manager

import (
	"cmp"
	"context"
	"errors"
	"reflect"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/hardware"
)

// limitError names the limit that failed. It is nil for nil.
func (s *step) limitError(limit string, r cgroup.Resource, err error) error {
	if err == nil {
		return nil
	}
	return job.LimitError{Limit: limit, Err: err, Remedy: s.runner.driver.Remedy(s.site(), r, err), Moot: r == cgroup.Swap && !hardware.HasSwap()}
}

func (s *step) limitAndWatch(ctx context.Context, a job.SetLimits) (set job.LimitsSet) {
	if set.Err = s.setLimits(ctx, a); set.Err != nil {
		return set
	}
	s.watch()
	if baseline, err := s.payload().OOM(); err == nil {
		set.Baseline = &baseline
	} else if cgroup.Shortage(err) {
		set.Err = err
	}
	return set
}

// setLimits sets and reads back every limit of a new step, and of a new job.
func (s *step) setLimits(ctx context.Context, a job.SetLimits) (err error) {
	for _, r := range cgroup.Resources() {
		if a.Job != nil && a.Job.Has(r) {
			err = s.runner.driver.EnforceJobLimit(s.site(), r, *a.Job)
		}
		if err == nil && a.Step.Has(r) {
			err = s.payload().Set(r, a.Step)
		}
		if err != nil {
			return s.limitError(string(r), r, err)
		}
	}
	if a.KillTogether {
		err = s.killTogether(true)
	}
	if err == nil && a.CapMemory {
		err = s.limitError(job.MemoryCapFlag, cgroup.Memory, s.runner.driver.CapMemory(ctx, s.site(), a.MemoryCap))
	}
	// Devices are denied once, on the payload, where neither systemd nor an update changes them.
	if err == nil && len(a.Deny) > 0 {
		err = s.limitError(job.GresFlag, job.GresFlag, s.payload().Deny(a.Deny))
	}
	return err
}

// killTogether lets the kernel end the whole step on an OOM kill. Where it
// cannot, the job does, for which it needs the kill counter.
func (s *step) killTogether(together bool) error {
	err := s.payload().KillTogether(together)
	if errors.Is(err, cgroup.ErrUnsupported) {
		if _, err = s.payload().OOM(); !together {
			return nil
		}
	}
	return s.limitError(job.OOMKillStepFlag, cgroup.Memory, err)
}

func (s *step) resizeJob(ctx context.Context, limits cgroup.Limits) error {
	if err := s.runner.driver.RequestJobLimits(ctx, s.site(), limits); err != nil {
		return err
	}
	return s.runner.driver.EnforceJobLimit(s.site(), cgroup.Pids, limits)
}

func (s *step) changeLimits(ctx context.Context, a job.ChangeLimits) job.LimitsChanged {
	var first error
	try := func(write func() error) {
		if first == nil || a.Restoring {
			first = cmp.Or(first, write())
		}
	}
	each := func(change job.LimitChange, alsoCPUs bool, set func(cgroup.Resource, cgroup.Limits) error) {
		for _, r := range cgroup.Resources() {
			if change.Before.Differs(r, change.After) || (alsoCPUs && r == cgroup.CPUs && change.After.Has(r)) {
				try(func() error {
					if err := set(r, change.After); r != cgroup.Swap || !a.SwapImplied || !errors.Is(err, cgroup.ErrUnsupported) {
						return s.limitError(string(r), r, err)
					}
					return nil
				})
			}
		}
	}
	if driver := s.runner.driver; a.Job != nil && !reflect.DeepEqual(a.Job.Before, a.Job.After) {
		// On cgroup v1 no group's quota may ever be above its parent's.
		for _, change := range a.Steps {
			if change.After.CPUQuota != nil {
				_ = s.m.step(change.Step).payload().Set(cgroup.CPUQuota, change.After) // A raise is refused now, and done below.
			}
		}
		try(func() error { return driver.RequestJobLimits(ctx, s.site(), a.Job.After) })
		each(*a.Job, false, func(r cgroup.Resource, l cgroup.Limits) error { return driver.EnforceJobLimit(s.site(), r, l) })
	}
	for _, change := range a.Steps {
		other := s.m.step(change.Step)
		// On cgroup v1 a step that had just its job's CPUs has followed the job's change.
		each(change, a.Job != nil && a.Job.Before.Differs(cgroup.CPUs, a.Job.After), other.payload().Set)
		if change.KillTogether != nil {
			try(func() error { return other.killTogether(*change.KillTogether) })
		}
	}
	return job.LimitsChanged{Err: first, SwapUncounted: !s.payload().Controls(cgroup.Swap)}
}
