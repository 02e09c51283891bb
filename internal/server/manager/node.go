package manager

import (
	"context"
	"os"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/core/resources"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
	"github.com/stepmgr/stepmgr/internal/node/hardware"
)

// resolveLimits checks a request for limits against the node and the owner's policy.
func (m *Manager) resolveLimits(ctx context.Context, c Caller, owner uint32, asked api.Limits, purpose resources.Purpose) (resources.Request, error) {
	settings := m.Settings()
	policy, err := m.logins.Policy(ctx, settings, owner)
	if err != nil {
		return resources.Request{}, err
	}
	choosesCPUs := asked.CPUs != nil || (purpose == resources.NewJob && policy.Defaults.CPUs != nil)
	node, err := m.readNode(settings, choosesCPUs || asked.CPUSet != nil, choosesCPUs)
	if err != nil {
		return resources.Request{}, err
	}
	request, err := resources.NewRequest(asked, purpose, c.Root(), resources.Policy{
		Defaults: policy.Defaults, Ceilings: policy.Ceilings,
		Grace: settings.Grace, StuckAfter: settings.StuckAfter, MaxSteps: settings.StepsPerUser, Memory: settings.Memory,
	}, node)
	// systemd would accept and ignore numbers that are no disk's.
	for _, limit := range limits.Kernel(request.Limits).IO {
		if _, err := os.Stat("/sys/dev/block/" + limit.Disk.String() + "/queue"); err != nil {
			return request, api.Errorf(api.InvalidArgument, "--io-max: %s is not a whole disk of this node; name one that lsblk lists", limit.Disk)
		}
	}
	return request, err
}

// readNode reads of the CPUs only as much as is needed, since most starts need nothing.
func (m *Manager) readNode(settings config.Config, withCPUs, withTopology bool) (node resources.Node, err error) {
	node = resources.Node{
		ReservedCPUs: settings.ReservedCPUs, Memory: hardware.Memory(), ReservedMemory: settings.ReservedMemory,
		Pool: gres.Survey(settings.Gres, cgroup.StatDevice), Private: !m.placer.System,
	}
	if withCPUs || len(node.ReservedCPUs) > 0 {
		node.Online, err = hardware.OnlineCPUs(hardware.System())
	}
	if err == nil && withTopology {
		node.Topology, err = hardware.Topology(hardware.System(), node.Online)
	}
	return node, err
}

// Node returns what the node has to give, what is free, and who holds the rest.
func (m *Manager) Node() (api.Node, error) {
	node, err := m.readNode(m.Settings(), true, true)
	if err != nil {
		return api.Node{}, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.ledger.Describe(node), nil
}
