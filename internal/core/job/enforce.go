package job

import (
	"errors"
	"fmt"
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// The names of the limits that are no cgroup.Resource.
const (
	OOMKillStepFlag = "oom-kill-step"
	GresFlag        = "gres"
	MemoryCapFlag   = "reserved.memory"
)

// missingDevices is listed as unenforced while a file of the pool cannot be denied.
const missingDevices = "missing-devices"

// A LimitError is the failure to set one limit in the kernel.
type LimitError struct {
	// Limit is a cgroup.Resource, or one of the names above.
	Limit string
	Err   error
	// Remedy says what would make the limit enforceable.
	Remedy string
	// Moot says that going without the limit changes nothing, as for swap on a node that has
	// none.
	Moot bool
}

func (e LimitError) Error() string { return e.Err.Error() }
func (e LimitError) Unwrap() error { return e.Err }

// An enforcement collects the limits of one request that could not be set.
type enforcement struct {
	bestEffort    bool
	bestEffortFor []string
	// updating says that a limit which cannot be set keeps its old value.
	updating bool
	// dropped has the Limit of each LimitError. unenforced has the flags to list in the
	// record.
	dropped, unenforced, warnings []string
}

// refuseOrMarkUnenforced handles a limit that could not be set. It refuses the request,
// unless the caller gave --best-effort or never asked for the limit.
func (e *enforcement) refuseOrMarkUnenforced(flag string, asked bool, failed LimitError) error {
	problem := fmt.Sprintf("--%s cannot be enforced here: %v", flag, failed.Err)
	switch {
	case e.updating && !e.bestEffort:
		return api.Errorf(api.Unenforceable, "%s; %s, or pass --best-effort to update the other limits", problem, failed.Remedy)
	case e.updating:
		e.warnings = append(e.warnings, problem+"; that limit stays as it was")
	case asked && !e.bestEffort && !slices.Contains(e.bestEffortFor, flag):
		return api.Errorf(api.Unenforceable, "%s; %s, or pass --best-effort to run without it", problem, failed.Remedy)
	case asked:
		e.warnings = append(e.warnings, problem+"; running without it")
	case !failed.Moot:
		e.warnings = append(e.warnings, fmt.Sprintf("the implied limit on %s cannot be enforced here: %v", flag, failed.Err))
	}
	e.unenforced = append(e.unenforced, flag)
	return nil
}

// refuseDemanded returns the error for a limit that the configuration requires, and that
// --best-effort therefore may not drop.
func refuseDemanded(flag, setting string, failed LimitError) error {
	return api.Errorf(api.Unenforceable, "--%s cannot be enforced here: %v; %s. Because of %s in the configuration, not even --best-effort runs without it",
		flag, failed.Err, failed.Remedy, setting)
}

// hasOwnCPUs reports whether a step runs on CPUs that were asked for, by itself or by its job.
func (j *Job) hasOwnCPUs(s *step) bool {
	ofStep, _ := limits.Held(s.Own)
	ofJob, _ := limits.Held(j.main.Own)
	if j.traits.InSlurm {
		ofJob = nil // Slurm has bound the caller on purpose, as for "srun --cpu-bind".
	}
	return len(ofStep)+len(ofJob) > 0 && s.Record.Limits.CPUSet != nil
}

// setLimits asks for all of a new step's limits that have not been dropped.
func (j *Job) setLimits(s *step) {
	start, own := s.start, j.inForce(s)
	wanted := func(limit string) bool { return !slices.Contains(start.dropped, limit) }
	for _, limit := range start.dropped {
		own = limits.Without(own, cgroup.Resource(limit))
	}
	set := SetLimits{Step: limits.Kernel(own), KillTogether: limits.KillsStep(own) && wanted(OOMKillStepFlag)}
	if s == j.main {
		set.Job, set.CapMemory, set.MemoryCap = new(j.withAnchors(own)), wanted(MemoryCapFlag), start.Limits.Node.MemoryCap()
	}
	if wanted(GresFlag) && !slices.Contains(s.Record.Unenforced, GresFlag) {
		set.Deny = start.Limits.Node.Pool.Denied(s.Record.Gres)
	}
	j.do(s, set)
}

func (e LimitsSet) apply(j *Job, s *step) {
	start := s.start
	// A shortage is temporary, so it fails the start rather than drop a limit for the step's
	// whole life.
	if failed, oneLimit := errors.AsType[LimitError](e.Err); oneLimit && !cgroup.Shortage(e.Err) && !slices.Contains(start.dropped, failed.Limit) {
		start.dropped = append(start.dropped, failed.Limit)
		j.continueStart(s, j.dropLimit(s, failed), Limiting)
		return
	}
	own := &s.Own
	for _, flag := range start.unenforced {
		if *own = limits.Without(*own, limits.ResourceOf(flag)); flag == OOMKillStepFlag {
			own.OOMKillStep = new(false)
		}
	}
	if faults := start.Limits.Node.Pool.Faults; len(faults) > 0 {
		start.unenforced = append(start.unenforced, missingDevices)
		start.warnings = append(start.warnings, fmt.Sprintf("%v; the step is not denied a device that appears there later", faults[0]))
	}
	s.Record.Unenforced = append(slices.Clone(s.Record.Unenforced), start.unenforced...)
	s.Record.Limits = j.inForce(s)
	start.warnings = append(start.warnings, start.Limits.Shortfalls(e.Above)...)
	j.limited(s, e)
}

// dropLimit decides whether a step may start without a limit.
func (j *Job) dropLimit(s *step, failed LimitError) error {
	start, lacking := s.start, errors.Is(failed, cgroup.ErrUnsupported)
	switch failed.Limit {
	case OOMKillStepFlag:
		return start.refuseOrMarkUnenforced(OOMKillStepFlag, true, failed)
	case MemoryCapFlag:
		if !lacking {
			return fmt.Errorf("keep reserved.memory for the system: %w", failed.Err)
		}
		start.warnings = append(start.warnings, fmt.Sprintf("reserved.memory cannot be enforced here: %v", failed.Err))
		return nil
	case GresFlag:
		// Tasks that the anchor forks already have their environment, in which the GPUs are
		// numbered as if the other devices were denied.
		unconfined := s.gpuEnvironment(false)
		if s.ForkedByAnchor() && !slices.Equal(s.Record.GPUEnvironment, unconfined) {
			return api.Errorf(api.Unenforceable, "--gres cannot be enforced here: %v; to run without that, use \"stepmgr job create --best-effort\" and add the step to it", failed.Err)
		}
		s.Record.GPUEnvironment = unconfined
		asked := start.Limits.Limits.Gres != nil || !lacking
		if asked && start.Limits.HasGresCeiling() {
			return refuseDemanded(GresFlag, "the ceiling on gres", failed)
		}
		return start.refuseOrMarkUnenforced(GresFlag, asked, failed)
	}
	r, own := cgroup.Resource(failed.Limit), s.Own
	asked := limits.Kernel(own)
	asked.CPUs, _ = limits.Held(own)
	if r == cgroup.Swap && !asked.Has(r) && slices.Contains(start.dropped, string(cgroup.Memory)) {
		return nil // The swap limit was only implied by the memory limit, which has been dropped.
	}
	flag, setting := limits.Flag(j.inForce(s), r), start.Limits.JobMustHave(r)
	if r == cgroup.CPUs && !lacking && len(start.Limits.Node.ReservedCPUs) > 0 {
		setting = "reserved.cpus" // Without a cpuset, the job would also run on the reserved CPUs.
	}
	// Only the main step needs this check, because the job's limits apply to its other steps
	// whatever those drop.
	if s == j.main && setting != "" {
		return refuseDemanded(flag, setting, failed)
	}
	// A limit that the step did not ask for is dropped only if this kernel lacks it. After
	// any other failure, the step would run without a limit that its job has.
	optional := lacking && (r == cgroup.Swap || (r == cgroup.CPUs && s == j.main) || slices.Contains(j.main.Record.Unenforced, failed.Limit))
	return start.refuseOrMarkUnenforced(flag, asked.Has(r) || !optional, failed)
}
