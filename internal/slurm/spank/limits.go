package spank

import (
	"cmp"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/node/hardware"
)

// limits translates Slurm's allocations into the limits of the job and the step. order has
// the CPUs of each core, indexed by Slurm's number for the core.
func (i Items) limits(order []cgroup.CPUSet) (job, step api.Limits, err error) {
	// Slurm enforces the time limit, so turn off any default that the node has.
	job = api.Limits{MemoryBytes: new(i.Job.MemoryMiB << 20), TimeUSec: new(uint64(0)), Gres: gpuRequest(i.Job.GPUs)}
	if job.CPUSet, err = cpusOf(i.Job.Cores, order); err != nil {
		return job, step, err
	}
	if step.CPUSet, err = cpusOf(i.Step.Cores, order); err != nil {
		return job, step, err
	}
	// If the step has all of the job's memory, give it no limit of its own, so that an OOM
	// verdict names the job's limit.
	if own := i.Step.MemoryMiB; own > 0 && (own < i.Job.MemoryMiB || i.Job.MemoryMiB == 0) {
		step.MemoryBytes = new(own << 20)
	}
	// The batch, extern and interactive steps get all of the job's GPUs. A numbered step
	// gets those that Slurm has given it, and the manager checks that they belong to the
	// job.
	if i.numbered() && job.Gres != nil {
		step.Gres = cmp.Or(gpuRequest(i.Step.GPUs), new(gres.None))
	}
	// Ignore the flag for a batch step. At its start, the plugin sees only the value that
	// the job has inherited from its submitter.
	step.OOMKillStep = new(i.OOMKillStep && i.ID.Step != "batch")
	return job, step, nil
}

func gpuRequest(indexes string) *string {
	if indexes == "" {
		return nil
	}
	return new("gpu@" + strings.ReplaceAll(indexes, ",", ",gpu@"))
}

func cpusOf(slurmCores string, order []cgroup.CPUSet) (*string, error) {
	numbers, err := cgroup.ParseCPUSet(slurmCores)
	if err != nil || len(numbers) == 0 {
		return nil, err
	}
	var cpus cgroup.CPUSet
	for _, number := range numbers {
		if number >= len(order) {
			return nil, fmt.Errorf("the allocation has core %d, and this node only %d cores; describe it in slurm.conf as \"slurmd -C\" does", number, len(order))
		}
		cpus = cpus.Union(order[number])
	}
	return new(cpus.String()), nil
}

// coreOrder lists the cores in the order in which Slurm numbers them. Slurm follows hwloc,
// which walks depth first through the sockets, NUMA nodes and caches, and sorts each level
// by its lowest CPU.
func coreOrder(system fs.FS) ([]cgroup.CPUSet, error) {
	online, err := hardware.OnlineCPUs(system)
	if err != nil {
		return nil, err
	}
	topology, err := hardware.Topology(system, online)
	if err != nil {
		return nil, err
	}
	paths := map[int][]int{}
	for _, core := range topology.Cores {
		around := slices.DeleteFunc(slices.Clone(topology.Nodes), func(node cgroup.CPUSet) bool { return !slices.Contains(node, core[0]) })
		for _, file := range []string{"topology/core_siblings_list", "topology/die_cpus_list", "cache/index3/shared_cpu_list", "topology/cluster_cpus_list"} {
			text, _ := fs.ReadFile(system, fmt.Sprintf("cpu/cpu%d/%s", core[0], file)) // Not every machine has each level.
			if set, err := cgroup.ParseCPUSet(strings.TrimSpace(string(text))); err == nil && len(set) > 0 {
				around = append(around, set)
			}
		}
		slices.SortFunc(around, func(a, b cgroup.CPUSet) int { return len(b) - len(a) })
		for _, set := range append(around, core) {
			paths[core[0]] = append(paths[core[0]], set[0])
		}
	}
	slices.SortFunc(topology.Cores, func(a, b cgroup.CPUSet) int { return slices.Compare(paths[a[0]], paths[b[0]]) })
	return topology.Cores, nil
}
