package manager

import (
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/node/hardware"
)

// Node returns what the node has to give, what is free, and who holds the rest.
func (m *Manager) Node() (api.Node, error) {
	settings := m.Settings()
	online, err := hardware.OnlineCPUs(hardware.System())
	if err != nil {
		return api.Node{}, err
	}
	topology, err := hardware.Topology(hardware.System(), online)
	if err != nil {
		return api.Node{}, err
	}
	pool := gres.Survey(settings.Gres, cgroup.StatDevice)
	node := api.Node{
		CPUs: api.NodeCPUs{
			Online: online.String(), Reserved: settings.ReservedCPUs.Intersect(online).String(),
			Cores: len(topology.Cores), NUMANodes: len(topology.Nodes), Holders: []api.CPUHolder{},
		},
		Memory:   api.NodeMemory{TotalBytes: physicalMemory(), ReservedBytes: settings.ReservedMemory, Holders: []api.MemoryHolder{}},
		Gres:     []api.NodeResource{},
		Problems: []string{},
	}
	for _, fault := range pool.Faults {
		node.Problems = append(node.Problems, fault.Error())
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	steps := holders(m.steps, func(*step) bool { return true })
	slices.SortFunc(steps, byStart)
	node.CPUs.Free = online.Minus(settings.ReservedCPUs).Minus(allHeldCPUs(steps)).String()
	free := node.Memory.TotalBytes - min(settings.ReservedMemory, node.Memory.TotalBytes)
	for _, s := range steps {
		ofJob, _ := s.job.main.heldCPUs()
		if cpus, exclusive := s.heldCPUs(); len(cpus) > 0 && (s.isMain() || len(ofJob) == 0) {
			node.CPUs.Holders = append(node.CPUs.Holders, api.CPUHolder{ID: s.name(), UID: s.Record.UID, CPUs: cpus.String(), Exclusive: exclusive})
		}
		if limit := s.promisedMemory(); limit > 0 && s.isMain() {
			node.Memory.Holders = append(node.Memory.Holders, api.MemoryHolder{ID: s.name(), UID: s.Record.UID, LimitBytes: limit})
			free -= min(free, limit)
		}
	}
	node.Memory.FreeBytes = free
	held := holdings(slices.DeleteFunc(steps, func(s *step) bool { return !s.isMain() }))
	for _, resource := range pool.Resources {
		free, names := gres.Free(resource, held)
		node.Gres = append(node.Gres, api.NodeResource{Resource: resource, Free: free, Holders: append([]string{}, names...)})
	}
	return node, nil
}
