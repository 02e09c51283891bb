package unmanaged

import (
	"cmp"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// splitLimits checks a request as a manager with the default configuration would. It
// returns the limits that can be enforced without a cgroup, and the flags of the requested
// limits that cannot.
func splitLimits(spec api.StepSpec, tasks int, online cgroup.CPUSet) (inForce api.Limits, unenforced []string, err error) {
	defaults := config.Default()
	policy := resources.Policy{Grace: defaults.Grace, StuckAfter: defaults.StuckAfter, Memory: limits.ExactMemory()}
	request, err := resources.NewRequest(spec.Limits, resources.NewJob, false, policy, resources.Node{Online: online})
	if err != nil {
		return api.Limits{}, nil, err
	}
	own := limits.Merge(api.Limits{}, request.Limits)
	if err := limits.Consistent(limits.Effective(own, own), tasks); err != nil {
		return api.Limits{}, nil, err
	}
	inForce = api.Limits{
		TimeUSec: own.TimeUSec, GraceUSec: own.GraceUSec, StuckAfterUSec: own.StuckAfterUSec,
		WaitStragglersUSec: own.WaitStragglersUSec, Signal: own.Signal, OOMKillStep: new(false),
	}
	return inForce, unenforceableFlags(own, spec.Queue), nil
}

func unenforceableFlags(own api.Limits, queue bool) []string {
	flags := []string{}
	add := func(flag string, asked bool) {
		if asked {
			flags = append(flags, flag)
		}
	}
	add(string(cgroup.Memory), own.MemoryBytes != nil)
	add(string(cgroup.Swap), *cmp.Or(own.SwapBytes, new(api.UnlimitedSwap)) != api.UnlimitedSwap)
	add(limits.Flag(own, cgroup.CPUs), own.CPUs != nil || own.CPUSet != nil)
	add(string(cgroup.CPUQuota), own.CPUQuotaPercent != nil)
	add(string(cgroup.Pids), own.Pids != nil)
	add(string(cgroup.IO), own.IOMax != nil)
	add(job.GresFlag, own.Gres != nil)
	add(job.OOMKillStepFlag, limits.KillsStep(own))
	add("on-oom", limits.TermsStep(own))
	add(limits.PrivateTmpFlag, limits.On(own.PrivateTmp))
	add(limits.DelegateFlag, limits.On(own.Delegate))
	add(limits.ContainFlag, limits.On(own.Contain))
	add("queue", queue)
	return flags
}

// warnings names all unenforced flags in a single line, because a script may run thousands of steps.
func warnings(unenforced []string) []string {
	if len(unenforced) == 0 {
		return nil
	}
	return []string{"no manager makes steps in this Slurm job; running without --" + strings.Join(unenforced, ", --")}
}
