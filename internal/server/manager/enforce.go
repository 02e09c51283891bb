package manager

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
	"github.com/stepmgr/stepmgr/internal/node/placement"
)

// The flags whose limits are no cgroup.Resource.
const (
	oomKillStepFlag = "oom-kill-step"
	gresFlag        = "gres"
)

// missingDevices is listed as unenforced while a file of the pool cannot be denied.
const missingDevices = "missing-devices"

// kernelLimits are the limits on the job's slice. It holds the anchors too,
// which must not count against the user's pids. m.mu must be held.
func (j *job) kernelLimits() cgroup.Limits { return j.withAnchors(limits.Kernel(j.main.effective())) }

func (j *job) withAnchors(kernel cgroup.Limits) cgroup.Limits {
	if kernel.Pids != nil {
		kernel.Pids = new(min(*kernel.Pids+uint64(len(j.steps)), limits.MaxPids))
	}
	return kernel
}

// effective returns the step's limits, less those that could not be set. m.mu must be held.
func (s *step) effective() api.Limits {
	effective := limits.Effective(s.Own, s.job.main.Own)
	for _, flag := range s.Record.Unenforced {
		effective = limits.Without(effective, limits.ResourceOf(flag))
	}
	return effective
}

// countAnchors brings a job's limit on pids in line with its number of steps.
func (m *Manager) countAnchors(ctx context.Context, j *job) error {
	j.resizing.Lock()
	defer j.resizing.Unlock()
	m.mu.Lock()
	kernel, site, active := j.kernelLimits(), j.main.Site, j.main.active()
	m.mu.Unlock()
	if kernel.Pids == nil || !active {
		return nil
	}
	if err := m.placer.For(site).RequestJobLimits(ctx, site, kernel); err != nil {
		return err
	}
	return m.placer.For(site).EnforceJobLimit(site, cgroup.Pids, kernel)
}

// An enforcement is the outcome of setting a step's limits one by one.
type enforcement struct {
	placer     *placement.Placer
	site       placement.Site
	bestEffort bool

	unenforced, warnings []string
}

// excuse decides about a limit that could not be set: it is refused, unless the
// caller allowed for that or never asked for it.
func (e *enforcement) excuse(flag string, r cgroup.Resource, asked bool, err error) error {
	problem := fmt.Sprintf("--%s cannot be enforced here: %v", flag, err)
	if asked && !e.bestEffort {
		return api.Errorf(api.Unenforceable, "%s; %s, or pass --best-effort to run without it", problem, e.placer.For(e.site).Remedy(e.site, r, err))
	}
	e.unenforced = append(e.unenforced, flag)
	if asked {
		e.warnings = append(e.warnings, problem+"; running without it")
	} else if r != cgroup.Swap || nodeHasSwap() {
		e.warnings = append(e.warnings, fmt.Sprintf("the implied limit on %s cannot be enforced here: %v", flag, err))
	}
	return nil
}

// enforceAtStart sets and reads back every limit of a new step, and of a new job.
func (m *Manager) enforceAtStart(ctx context.Context, s *step, o order) error {
	m.mu.Lock()
	e := &enforcement{placer: m.placer, site: s.Site, bestEffort: o.spec.BestEffort}
	own, effective := s.Own, s.effective()
	asked := limits.Kernel(own)
	asked.CPUs, _ = limits.Held(own)
	kernel, jobKernel := limits.Kernel(effective), s.job.kernelLimits()
	jobLacks := s.job.main.Record.Unenforced
	m.mu.Unlock()

	for _, r := range cgroup.Resources() {
		if !kernel.Has(r) {
			continue
		}
		var err error
		if s.isMain() {
			err = m.placer.For(e.site).EnforceJobLimit(e.site, r, jobKernel)
		}
		if err == nil {
			err = s.payload.Set(r, kernel)
		}
		if err == nil {
			continue
		}
		// Only a limit that this kernel lacks is excused unasked: any other failure
		// would leave a step without a limit that its job has.
		excusable := errors.Is(err, cgroup.ErrUnsupported) && (r == cgroup.Swap || (r == cgroup.CPUs && s.isMain()) || slices.Contains(jobLacks, string(r)))
		if r == cgroup.Swap && !asked.Has(r) && slices.Contains(e.unenforced, string(cgroup.Memory)) {
			continue
		}
		if err := e.excuse(limits.Flag(effective, r), r, asked.Has(r) || !excusable, err); err != nil {
			return err
		}
		own, kernel, jobKernel = limits.Without(own, r), kernel.Without(r), jobKernel.Without(r)
	}
	if limits.KillsStep(effective) {
		if err := killTogether(s, true); err != nil {
			if err := e.excuse(oomKillStepFlag, cgroup.Memory, true, err); err != nil {
				return err
			}
			own.OOMKillStep = new(false)
		}
	}
	if s.isMain() {
		if err := m.placer.For(e.site).CapMemory(ctx, e.site, o.terms.memoryCap); errors.Is(err, cgroup.ErrUnsupported) {
			e.warnings = append(e.warnings, fmt.Sprintf("reserved.memory cannot be enforced here: %v", err))
		} else if err != nil {
			return fmt.Errorf("keep reserved.memory for the system: %w", err)
		}
	}
	if err := e.confine(s, m.snapshot(s).Record, o); err != nil {
		return err
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	s.Own, s.warnings = own, e.warnings
	s.Record.Unenforced = append(s.Record.Unenforced, e.unenforced...)
	s.Record.Limits = s.effective()
	return nil
}

// confine denies a new step the pool's devices that it was not given. It is done
// once, on the payload, where neither systemd nor an update changes it.
func (e *enforcement) confine(s *step, record api.Record, o order) error {
	if faults := o.terms.pool.Faults; len(faults) > 0 {
		e.unenforced = append(e.unenforced, missingDevices)
		e.warnings = append(e.warnings, fmt.Sprintf("%v; the step is not denied a device that appears there later", faults[0]))
	}
	denied := o.terms.pool.Denied(record.Gres)
	if len(denied) == 0 || slices.Contains(record.Unenforced, gresFlag) {
		return nil
	}
	err := s.payload.Deny(denied)
	if err == nil {
		return nil
	}
	// Detached tasks have their environment by now, numbered as if they were confined.
	if o.detached() && !slices.Equal(gres.Environment(record.Gres, true), gres.Environment(record.Gres, false)) {
		return api.Errorf(api.Unenforceable, "--gres cannot be enforced here: %v; to run without that, use \"stepmgr job create --best-effort\" and add the step to it", err)
	}
	return e.excuse(gresFlag, gresFlag, o.terms.request.Gres != nil || !errors.Is(err, cgroup.ErrUnsupported), err)
}

// killTogether lets the kernel end the whole step on an OOM kill. Where it
// cannot, the manager does, for which it needs the kill counter.
func killTogether(s *step, together bool) error {
	err := s.payload.KillTogether(together)
	if errors.Is(err, cgroup.ErrUnsupported) {
		if _, err = s.payload.OOM(); !together {
			return nil
		}
	}
	return err
}
