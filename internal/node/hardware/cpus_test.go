package hardware

import (
	"fmt"
	"testing"
	"testing/fstest"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/resources/cores"
)

func set(list string) cgroup.CPUSet {
	cpus, _ := cgroup.ParseCPUSet(list)
	return cpus
}

// twoSockets has four cores in each of two nodes. CPU n shares its core with n+8.
func twoSockets(t *testing.T, online string) cores.Topology {
	t.Helper()
	system := fstest.MapFS{
		"node/online":        {Data: []byte("0-2\n")},
		"node/node0/cpulist": {Data: []byte("0-3,8-11\n")},
		"node/node1/cpulist": {Data: []byte("4-7,12-15\n")},
		"node/node2/cpulist": {Data: []byte("\n")},
	}
	for cpu := range 16 {
		system[fmt.Sprintf("cpu/cpu%d/topology/thread_siblings_list", cpu)] = &fstest.MapFile{Data: fmt.Appendf(nil, "%d,%d\n", cpu%8, cpu%8+8)}
	}
	topology, err := Topology(system, set(online))
	if err != nil {
		t.Fatal(err)
	}
	return topology
}

func TestTopology(t *testing.T) {
	if got := fmt.Sprint(twoSockets(t, "0-1,4,8")); got != "{[0,8 1 4] [0-1,8 4]}" {
		t.Errorf("with CPUs offline: %s", got)
	}
	if bare, err := Topology(fstest.MapFS{}, set("0-1")); err != nil || fmt.Sprint(bare) != "{[0 1] [0-1]}" {
		t.Errorf("with no topology: %v, %v", bare, err)
	}
}
