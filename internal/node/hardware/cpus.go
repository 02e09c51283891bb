// Package hardware reads which CPUs and how much memory the node has.
package hardware

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/resources/cores"
)

// System is where the kernel describes CPUs and NUMA nodes.
func System() fs.FS { return os.DirFS("/sys/devices/system") }

// OnlineCPUs lists the CPUs that are online.
func OnlineCPUs(system fs.FS) (cgroup.CPUSet, error) { return readList(system, "cpu/online") }

func readList(system fs.FS, path string) (cgroup.CPUSet, error) {
	text, err := fs.ReadFile(system, path)
	if err != nil {
		return nil, fmt.Errorf("list this node's CPUs: %w", err)
	}
	return cgroup.ParseCPUSet(strings.TrimSpace(string(text)))
}

// Topology groups the given CPUs into cores and NUMA nodes. If the kernel does not provide
// that information, each CPU counts as a core of its own, and all CPUs as one node.
func Topology(system fs.FS, online cgroup.CPUSet) (cores.Topology, error) {
	var t cores.Topology
	for rest := online; len(rest) > 0; {
		core, err := readList(system, fmt.Sprintf("cpu/cpu%d/topology/thread_siblings_list", rest[0]))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return cores.Topology{}, err
		}
		core = core.Union(rest[:1]).Intersect(rest)
		t.Cores, rest = append(t.Cores, core), rest.Minus(core)
	}
	// Nodes are numbered in the same list format as CPUs.
	numbers, _ := readList(system, "node/online")
	rest := online
	for _, number := range numbers {
		cpus, err := readList(system, fmt.Sprintf("node/node%d/cpulist", number))
		if err != nil {
			return cores.Topology{}, err
		}
		if cpus = cpus.Intersect(rest); len(cpus) > 0 {
			t.Nodes, rest = append(t.Nodes, cpus), rest.Minus(cpus)
		}
	}
	if len(rest) > 0 {
		t.Nodes = append(t.Nodes, rest)
	}
	return t, nil
}
