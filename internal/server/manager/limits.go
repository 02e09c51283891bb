package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/hardware"
	"github.com/stepmgr/stepmgr/internal/node/placement"
)

// limitError wraps an error with the name of the limit that failed, and a remedy. It returns
// nil if err is nil.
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
	set.Above = s.boundsAbove(a.Step)
	set.PidsHitsAbove = s.payload().PidsHits().Above
	s.watch()
	if baseline, err := s.payload().OOM(); err == nil {
		set.Baseline = &baseline
	} else if cgroup.Shortage(err) {
		set.Err = err
	}
	return set
}

// boundsAbove reads the limits of the cgroups above the job, if any of them could matter.
func (s *step) boundsAbove(own cgroup.Limits) []cgroup.Bound {
	if !own.Has(cgroup.Memory) && !own.Has(cgroup.CPUQuota) && !own.Has(cgroup.Pids) {
		return nil
	}
	return s.m.placer.Node.Group(s.site().Job.Parent()).Bounds()
}

func (s *step) hasMemoryLimitAbove() bool {
	return slices.ContainsFunc(s.payload().Bounds(), func(bound cgroup.Bound) bool { return bound.Resource == cgroup.Memory })
}

// explainCPUs replaces the kernel's refusal of some CPUs, if a cpuset above the job is its cause.
func (s *step) explainCPUs(ctx context.Context, r cgroup.Resource, limits cgroup.Limits, err error) error {
	if r != cgroup.CPUs || err == nil || errors.Is(err, cgroup.ErrUnsupported) || cgroup.Shortage(err) {
		return err
	}
	if allowed, _ := s.runner.driver.AllowedCPUs(ctx, s.site()); allowed != nil && len(limits.CPUs.Minus(allowed)) > 0 {
		return fmt.Errorf("a cpuset above the job allows only CPU %s", allowed)
	}
	return err
}

// liftFailedLimit removes a limit that could not be set from a new step, and from a new job.
// The kernel may have applied part of the limit, while under --best-effort the record will say
// that there is none.
func (s *step) liftFailedLimit(ctx context.Context, r cgroup.Resource, a job.SetLimits) (err error) {
	driver := s.runner.driver
	if a.Job != nil {
		rest := a.Job.Without(r)
		err = cmp.Or(driver.RequestJobLimits(ctx, s.site(), rest), driver.EnforceJobLimit(s.site(), r, rest))
	}
	return cmp.Or(err, driver.SetStepLimit(ctx, s.site(), r, a.Step.Without(r)))
}

// setLimits sets and reads back every limit of a new step, and of a new job.
func (s *step) setLimits(ctx context.Context, a job.SetLimits) (err error) {
	for _, r := range cgroup.Resources() {
		if a.Job != nil && a.Job.Has(r) {
			err = s.runner.driver.EnforceJobLimit(s.site(), r, *a.Job)
		}
		if err == nil && a.Step.Has(r) {
			err = s.runner.driver.SetStepLimit(ctx, s.site(), r, a.Step)
		}
		if err == nil {
			continue
		}
		if err = s.explainCPUs(ctx, r, a.Step, err); !errors.Is(err, cgroup.ErrUnsupported) {
			if errBack := s.liftFailedLimit(ctx, r, a); errBack != nil {
				return errors.Join(err, errBack)
			}
		}
		return s.limitError(string(r), r, err)
	}
	if a.KillTogether {
		err = s.killTogether(true)
	}
	if err == nil && a.CapMemory {
		err = s.limitError(job.MemoryCapFlag, cgroup.Memory, s.runner.driver.CapMemory(ctx, s.site(), a.MemoryCap))
	}
	// Devices are denied once, on the scope, so that they are denied beside the payload too.
	// Neither systemd nor an update changes that.
	if err == nil && len(a.Deny) > 0 {
		err = s.limitError(job.GresFlag, job.GresFlag, s.members().Scope.Deny(a.Deny))
	}
	return err
}

// killTogether has the kernel end the whole step on an OOM kill. If the kernel cannot do that,
// the core does, which requires a readable counter of OOM kills.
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
						return s.limitError(string(r), r, s.explainCPUs(ctx, r, change.After, err))
					}
					return nil
				})
			}
		}
	}
	driver := s.runner.driver
	if a.Job != nil && !reflect.DeepEqual(a.Job.Before, a.Job.After) {
		// On cgroup v1 a group's quota may never exceed its parent's, so lower the steps'
		// quotas before the job's.
		for _, change := range a.Steps {
			if change.After.CPUQuota != nil && change.Before.Differs(cgroup.CPUQuota, change.After) {
				_ = driver.SetStepLimit(ctx, s.m.step(change.Step).site(), cgroup.CPUQuota, change.After) // A raise fails here, and is repeated below.
			}
		}
		try(func() error { return driver.RequestJobLimits(ctx, s.site(), a.Job.After) })
		each(*a.Job, false, func(r cgroup.Resource, l cgroup.Limits) error { return driver.EnforceJobLimit(s.site(), r, l) })
	}
	for _, change := range a.Steps {
		other := s.m.step(change.Step)
		// On cgroup v1, a step that had exactly its job's CPUs was changed together with the
		// job, so write its CPUs again.
		each(change, a.Job != nil && a.Job.Before.Differs(cgroup.CPUs, a.Job.After), func(r cgroup.Resource, l cgroup.Limits) error {
			return driver.SetStepLimit(ctx, other.site(), r, l)
		})
		if change.KillTogether != nil {
			try(func() error { return other.killTogether(*change.KillTogether) })
		}
	}
	// This comes last, because it cannot be taken back.
	for _, change := range a.Steps {
		if change.ClearAffinity {
			try(func() error { return placement.ClearAffinity(s.m.step(change.Step).members().Procs) })
		}
	}
	return job.LimitsChanged{
		Err: first, SwapUncounted: !s.payload().Controls(cgroup.Swap),
		Above: s.m.placer.Node.Group(s.site().Job.Parent()).Bounds(),
	}
}

// usage reads the step's counters.
func (s *step) usage() cgroup.Usage {
	return s.members().Usage().Or(s.m.placer.CPUUsage(s.site(), false))
}

// jobUsage reads the counters of a main step's whole job.
func (s *step) jobUsage() cgroup.Usage {
	return s.slice().Usage().Or(s.m.placer.CPUUsage(s.site(), true))
}
