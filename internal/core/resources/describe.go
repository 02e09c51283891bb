package resources

import (
	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
)

// Describe returns what a node has to give, what is free, and who holds the rest.
func (l *Ledger) Describe(node Node) api.Node {
	holders := l.holders(Claim{}, everyHolding)
	described := api.Node{
		CPUs: api.NodeCPUs{
			Online: node.Online.String(), Reserved: node.ReservedCPUs.Intersect(node.Online).String(),
			Forbidden: node.ForbiddenCPUs.String(),
			Free:      node.usableCPUs().Minus(cpusOf(holders)).String(),
			Cores:     len(node.Topology.Cores), NUMANodes: len(node.Topology.Nodes), Holders: []api.CPUHolder{},
		},
		Memory:   api.NodeMemory{TotalBytes: node.Memory, ReservedBytes: node.ReservedMemory, Holders: []api.MemoryHolder{}},
		Gres:     []api.NodeResource{},
		Problems: []string{},
	}
	for _, fault := range node.Pool.Faults {
		described.Problems = append(described.Problems, fault.Error())
	}
	free, jobHasCPUs := node.memoryForJobs(), map[string]bool{}
	for _, h := range holders {
		if cpus, exclusive := h.cpus(); len(cpus) > 0 && !jobHasCPUs[h.JobKey] {
			jobHasCPUs[h.Key] = true
			described.CPUs.Holders = append(described.CPUs.Holders, api.CPUHolder{ID: h.Name, UID: h.Owner, CPUs: cpus.String(), Exclusive: exclusive})
		}
		if limit := h.memory(); limit > 0 && h.isJob() {
			described.Memory.Holders = append(described.Memory.Holders, api.MemoryHolder{ID: h.Name, UID: h.Owner, LimitBytes: limit})
			free -= min(free, limit)
		}
	}
	described.Memory.FreeBytes = free
	held := gresOf(l.holders(Claim{}, (*Holding).isJob))
	for _, resource := range node.Pool.Resources {
		free, names := gres.Free(resource, held)
		described.Gres = append(described.Gres, api.NodeResource{Resource: resource, Free: free, Holders: append([]string{}, names...)})
	}
	return described
}
