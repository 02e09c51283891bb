package manager

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/prometheus/procfs"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/limits"
	"github.com/stepmgr/stepmgr/internal/placement"
)

const oomKillStepFlag = "oom-kill-step"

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
		effective = limits.Without(effective, cgroup.Resource(flag))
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
	if err := m.placer.RequestJobLimits(ctx, site, kernel); err != nil {
		return err
	}
	return m.placer.EnforceJobLimit(site, cgroup.Pids, kernel)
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
		return api.Errorf(api.Unenforceable, "%s; %s, or pass --best-effort to run without it", problem, e.placer.Remedy(e.site, r, err))
	}
	e.unenforced = append(e.unenforced, flag)
	if asked {
		e.warnings = append(e.warnings, problem+"; running without it")
	} else if r != cgroup.Swap || nodeHasSwap() {
		e.warnings = append(e.warnings, fmt.Sprintf("the implied limit on %s cannot be enforced here: %v", flag, err))
	}
	return nil
}

func nodeHasSwap() bool {
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return true
	}
	areas, err := fs.Swaps()
	return err != nil || len(areas) > 0
}

// enforceAtStart sets and reads back every limit of a new step, and of a new job.
func (m *Manager) enforceAtStart(s *step, bestEffort bool) error {
	m.mu.Lock()
	e := &enforcement{placer: m.placer, site: s.Site, bestEffort: bestEffort}
	own, effective := s.Own, s.effective()
	asked := limits.Kernel(own)
	kernel, jobKernel := limits.Kernel(effective), s.job.kernelLimits()
	jobLacks := s.job.main.Record.Unenforced
	m.mu.Unlock()

	for _, r := range cgroup.Resources() {
		if !kernel.Has(r) {
			continue
		}
		var err error
		if s.isMain() {
			err = m.placer.EnforceJobLimit(e.site, r, jobKernel)
		}
		if err == nil {
			err = s.payload.Set(r, kernel)
		}
		if err == nil {
			continue
		}
		// Only a limit that this kernel lacks is excused unasked: any other failure
		// would leave a step without a limit that its job has.
		excusable := errors.Is(err, cgroup.ErrUnsupported) && (r == cgroup.Swap || slices.Contains(jobLacks, string(r)))
		if r == cgroup.Swap && !asked.Has(r) && slices.Contains(e.unenforced, string(cgroup.Memory)) {
			continue
		}
		if err := e.excuse(string(r), r, asked.Has(r) || !excusable, err); err != nil {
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

	m.mu.Lock()
	defer m.mu.Unlock()
	s.Own, s.warnings = own, e.warnings
	s.Record.Unenforced = append(s.Record.Unenforced, e.unenforced...)
	s.Record.Limits = s.effective()
	return nil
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
