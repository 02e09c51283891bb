package resources

import (
	"cmp"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/resources/cores"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// A Purpose is what limits are asked for.
type Purpose int

// The purposes.
const (
	NewJob Purpose = iota
	NewStep
	JobUpdate
	StepUpdate
)

// A Policy is the configuration as it applies to one owner.
type Policy struct {
	Defaults, Ceilings api.Limits
	Grace, StuckAfter  time.Duration
	WaitStragglersUSec *uint64
	OnOOM              *api.OOMAction
	Signal             *api.Warning
	MaxSteps           int
	Memory             limits.MemoryRule
}

// A Node describes what the node has to give. Online and Topology are needed only if CPUs are
// asked for or reserved. Pool is not needed for an update.
type Node struct {
	Online, ReservedCPUs cgroup.CPUSet
	// ForbiddenCPUs are online, but a cpuset above the job leaves them out.
	ForbiddenCPUs          cgroup.CPUSet
	Topology               cores.Topology
	Memory, ReservedMemory uint64
	Pool                   gres.Pool
	// Swap and MaxThreads are needed only if a limit on them is asked for.
	Swap, MaxThreads uint64
	// Private says that the manager is a user's own.
	Private bool
	// InSlurm says that the job has its resources from a step of Slurm.
	InSlurm bool
}

func (n Node) usableCPUs() cgroup.CPUSet {
	return n.Online.Minus(n.ReservedCPUs).Minus(n.ForbiddenCPUs)
}

func (n Node) memoryForJobs() uint64 { return n.Memory - min(n.ReservedMemory, n.Memory) }

// MemoryCap is the most that all jobs may use together, or nil if nothing is reserved.
func (n Node) MemoryCap() *uint64 {
	if n.ReservedMemory == 0 {
		return nil
	}
	return new(n.memoryForJobs())
}

// A Request is a checked request for limits, with all that it takes to decide on it.
type Request struct {
	// Limits have the defaults and the memory rule applied.
	Limits api.Limits
	// Asked is what must fit in the job: Limits without the swap that the rule adds.
	Asked api.Limits
	Node  Node
	// Queued says that the request has waited in the queue. Such a request never shares a CPU
	// or device, even one that it names.
	Queued bool
	ByRoot bool

	// given is what the caller wrote, without defaults.
	given api.Limits
	// ceilings is empty for root, who may give a user more.
	ceilings api.Limits
	// needsCPUs forbids a job without CPUs of its own. It is false for root.
	needsCPUs bool
	// capsMemory says that the memory rule gives every job a limit.
	capsMemory bool
	// asksForMemory is false if the limit on memory, if any, is only that cap.
	asksForMemory bool
	newJob        bool
	maxSteps      int
}

// NewRequest checks limits, and completes them by the owner's policy.
func NewRequest(asked api.Limits, purpose Purpose, byRoot bool, policy Policy, node Node) (Request, error) {
	r := Request{Node: node, ByRoot: byRoot, given: asked, maxSteps: policy.MaxSteps, newJob: purpose == NewJob}
	if !byRoot {
		r.ceilings, r.needsCPUs = policy.Ceilings, policy.Defaults.CPUs != nil
		r.capsMemory = policy.Memory.MaxRAMPercent != nil
		if r.ceilings.TimeUSec != nil {
			// A job can go on working during its grace, so a ceiling on time must bound the
			// grace too.
			r.ceilings.GraceUSec = quantity.USec(policy.Grace)
		}
	}
	if flag := limits.ContainmentFlag(asked); flag != "" && (purpose == JobUpdate || purpose == StepUpdate) {
		return Request{}, api.Errorf(api.InvalidArgument, "--%s cannot be updated, since the processes already have their cgroups and mounts; start a new job", flag)
	}
	if purpose == NewJob {
		asked = withDefaults(asked, policy, r.ceilings)
	}
	if asked.OnOOM != nil {
		asked.OOMKillStep = new(*asked.OnOOM == api.OOMKill)
	}
	if warning, limit := r.given.Signal, asked.TimeUSec; warning != nil && warning.Number != 0 && limit != nil && *limit != 0 && warning.BeforeUSec >= *limit {
		return Request{}, api.Errorf(api.InvalidArgument, "--signal would come %s before the time limit of %s, which is at the very start; give a shorter time after the @",
			quantity.FormatDuration(quantity.Duration(&warning.BeforeUSec)), quantity.FormatDuration(quantity.Duration(limit)))
	}
	r.asksForMemory = asked.MemoryBytes != nil && *asked.MemoryBytes != 0
	asked.Gres = node.Pool.SpellOutTypes(asked.Gres)
	if err := limits.Check(asked, node.Online); err != nil {
		return Request{}, err
	}
	rule := policy.Memory
	rule.NodeMemory = cmp.Or(rule.NodeMemory, node.Memory)
	r.Limits = rule.Apply(asked, purpose == NewJob || purpose == JobUpdate)
	if r.Asked = r.Limits; asked.SwapBytes == nil {
		r.Asked.SwapBytes = nil
	}
	if most := node.MemoryCap(); most != nil && (*most < limits.MinMemory || *cmp.Or(asked.MemoryBytes, most) > *most) {
		return Request{}, api.Errorf(api.InvalidArgument, "--mem: the node has %s for jobs, after the %s that reserved.memory keeps for the system; ask for less",
			quantity.FormatSize(*most), quantity.FormatSize(node.ReservedMemory))
	}
	return r, nil
}

// withDefaults applies the defaults to a new job's request. A ceiling that applies to each
// single job also serves as its default.
func withDefaults(asked api.Limits, policy Policy, ceilings api.Limits) api.Limits {
	asked.MemoryBytes = cmp.Or(asked.MemoryBytes, policy.Defaults.MemoryBytes, new(uint64(0)))
	asked.Pids = cmp.Or(asked.Pids, policy.Defaults.Pids, ceilings.Pids)
	asked.TimeUSec = cmp.Or(asked.TimeUSec, policy.Defaults.TimeUSec, ceilings.TimeUSec)
	asked.GraceUSec = cmp.Or(asked.GraceUSec, quantity.USec(policy.Grace))
	asked.StuckAfterUSec = cmp.Or(asked.StuckAfterUSec, quantity.USec(policy.StuckAfter))
	asked.WaitStragglersUSec = cmp.Or(asked.WaitStragglersUSec, policy.WaitStragglersUSec)
	if asked.OOMKillStep == nil {
		asked.OnOOM = cmp.Or(asked.OnOOM, policy.OnOOM)
	}
	asked.OOMKillStep = cmp.Or(asked.OOMKillStep, new(false))
	asked.Signal = cmp.Or(asked.Signal, policy.Signal)
	asked = limits.WithDefaultContainment(asked, policy.Defaults)
	if asked.CPUSet == nil {
		asked.CPUs = cmp.Or(asked.CPUs, policy.Defaults.CPUs)
	}
	return asked
}

// Within refuses a step's request for more than its job has.
func (r Request) Within(job api.Limits) error {
	if r.Node.InSlurm {
		return limits.WithinSlurmStep(r.Asked, job)
	}
	return limits.Within(r.Asked, job)
}

// MostMemory returns the highest --mem that a queued job of this owner could ever get.
// asked is the --mem of this request, which must not be 0.
func (r Request) MostMemory(asked uint64) uint64 {
	most := r.Node.memoryForJobs()
	most = min(most, *cmp.Or(r.ceilings.MemoryBytes, &most))
	// The memory rule may turn a request into a higher limit.
	if limit := *r.Limits.MemoryBytes; limit > asked {
		most = uint64(float64(most) * float64(asked) / float64(limit))
	}
	return most
}

func asksForCPUs(l api.Limits) bool { return l.CPUs != nil || l.CPUSet != nil }
