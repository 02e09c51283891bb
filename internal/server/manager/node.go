package manager

import (
	"context"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/core/resources"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
	"github.com/stepmgr/stepmgr/internal/node/hardware"
	"github.com/stepmgr/stepmgr/migrate"
)

// resolveLimits checks a request for limits against the node and the owner's policy.
// r is the job, or nil for a new one.
func (m *Manager) resolveLimits(ctx context.Context, c Caller, r *runner, owner uint32, asked api.Limits, purpose resources.Purpose, bestEffort bool) (resources.Request, error) {
	settings := m.Settings()
	policy, err := slurmPolicy(settings), error(nil)
	if !r.inSlurm() {
		if policy, err = m.policyOf(ctx, settings, owner); err != nil {
			return resources.Request{}, err
		}
	}
	choosesCPUs := asked.CPUs != nil || (purpose == resources.NewJob && policy.Defaults.CPUs != nil)
	node, err := m.readNode(ctx, c, r, settings, choosesCPUs || asked.CPUSet != nil, choosesCPUs)
	if err != nil {
		return resources.Request{}, err
	}
	addCapacity(&node, asked)
	request, err := resources.NewRequest(asked, purpose, c.Root(), policy, node)
	if err != nil {
		return resources.Request{}, err
	}
	// A caller on D-Bus gets no warnings, so the log has them too.
	for _, warning := range request.Shortfalls(nil) {
		m.log.Warn(warning, "uid", c.UID)
	}
	return onWholeDisks(request, bestEffort)
}

func (m *Manager) policyOf(ctx context.Context, settings config.Config, owner uint32) (resources.Policy, error) {
	own, err := m.logins.Policy(ctx, settings, owner)
	policy := commonPolicy(settings)
	policy.Defaults, policy.Ceilings = own.Defaults, own.Ceilings
	return policy, err
}

// commonPolicy returns the part of a policy that is the same for every user.
func commonPolicy(settings config.Config) resources.Policy {
	return resources.Policy{
		Grace: settings.Grace, StuckAfter: settings.StuckAfter, WaitStragglersUSec: settings.WaitStragglersUSec,
		OnOOM: settings.OnOOM, Signal: settings.Signal, MaxSteps: settings.StepsPerUser, Memory: settings.Memory,
	}
}

// addCapacity reads how much the node has of each thing that is to be limited.
func addCapacity(node *resources.Node, asked api.Limits) {
	if asked.SwapBytes != nil {
		node.Swap = hardware.Swap()
	}
	if asked.Pids != nil {
		node.MaxThreads = hardware.MaxThreads()
	}
	if asked.CPUQuotaPercent != nil && node.Online == nil {
		node.Online, _ = hardware.OnlineCPUs(hardware.System()) // They are needed only for a warning.
	}
}

// onWholeDisks replaces each partition in a request by its disk. It refuses device numbers that
// belong to no disk, which systemd would accept and ignore. With bestEffort such numbers stay,
// and the limit is dropped later, when it cannot be read back.
func onWholeDisks(request resources.Request, bestEffort bool) (resources.Request, error) {
	var whole cgroup.IOLimits
	for _, limit := range limits.Kernel(request.Limits).IO {
		disk, err := limit.Disk.Whole()
		if cgroup.Shortage(err) {
			return request, err
		} else if err == nil {
			limit.Disk = disk
		} else if !bestEffort {
			return request, api.Errorf(api.InvalidArgument, "--io-max: %s is no disk of this node; name one that lsblk lists", limit.Disk)
		}
		whole = whole.Lesser(cgroup.IOLimits{limit})
	}
	if whole != nil {
		request.Limits.IOMax = new(whole.String())
		request.Asked.IOMax = request.Limits.IOMax
	}
	return request, nil
}

// allowedCPUs lists the CPUs that the cpusets above a job allow. If r is nil, the job is one
// that the caller would create. The list is nil if nothing is known of any cpuset.
func (m *Manager) allowedCPUs(ctx context.Context, c Caller, r *runner) (cgroup.CPUSet, error) {
	if r != nil {
		return r.driver.AllowedCPUs(ctx, r.main.site())
	}
	from, _ := migrate.Locate(c.PID) // Only direct placement needs it, and fails below without it.
	if site, err := m.placer.PlanJob("", from, m.Settings().Placement); err == nil {
		return m.placer.For(site).AllowedCPUs(ctx, site)
	}
	return nil, nil // A start will be refused with the reason.
}

// readNode reads what the node has to give. It reads the CPUs and their topology only on
// request, since most starts need neither.
func (m *Manager) readNode(ctx context.Context, c Caller, r *runner, settings config.Config, withCPUs, withTopology bool) (node resources.Node, err error) {
	node = resources.Node{
		ReservedCPUs: settings.ReservedCPUs, Memory: hardware.Memory(), ReservedMemory: settings.ReservedMemory,
		Pool: hardware.Pool(settings.Gres), Private: !m.placer.System,
	}
	if r.inSlurm() {
		node = slurmNode(settings, len(r.main.view().Record.Gres) > 0)
	}
	if withCPUs || len(node.ReservedCPUs) > 0 {
		node.Online, err = hardware.OnlineCPUs(hardware.System())
	}
	if err == nil && node.Online != nil {
		var allowed cgroup.CPUSet
		if allowed, err = m.allowedCPUs(ctx, c, r); allowed != nil {
			node.ForbiddenCPUs = node.Online.Minus(allowed)
		}
	}
	if err == nil && withTopology {
		node.Topology, err = hardware.Topology(hardware.System(), node.Online)
	}
	return node, err
}

// Node returns what the node has to give, what is free, and who holds the rest.
func (m *Manager) Node(c Caller) (api.Node, error) {
	ctx, cancel := m.changeContext()
	defer cancel()
	node, err := m.readNode(ctx, c, nil, m.Settings(), true, true)
	if err != nil {
		return api.Node{}, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.ledger.Describe(node), nil
}
