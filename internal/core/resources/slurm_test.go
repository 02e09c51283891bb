package resources

import (
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

func TestJobsInSlurmShareNothingWithTheNodeOrEachOther(t *testing.T) {
	b := newBench(t)
	all := api.Limits{CPUs: new(uint64(8)), Gres: new("gpu:2")}
	b.grants("local", all)

	// Slurm gives the same CPUs and card to steps that overlap, and to jobs that take turns.
	b.node.InSlurm = true
	for _, id := range []string{"slurm-7-0", "slurm-8-0"} {
		b.grants(id, api.Limits{CPUSet: new("2-3"), Gres: new("gpu@1"), MemoryBytes: new(uint64(gibibyte))})
		b.grantsCPUs(id+".0", api.Limits{CPUs: new(uint64(2)), Gres: new("gpu:1")}, "2-3")
		for _, more := range []api.Limits{cpus(1), devices("gpu:1")} {
			if _, err := b.claim(id+".1", more); api.CodeOf(err) != api.Taken || !strings.Contains(err.Error(), "held by "+id+".0.") {
				t.Errorf("a second step of %s: have %v", id, err)
			}
		}
	}

	b.node.InSlurm = false
	b.Remove("local")
	if node := b.Describe(b.node); node.CPUs.Free != "0-7" || node.Memory.FreeBytes != b.node.Memory || node.Gres[1].Free != 1 {
		t.Errorf("the node has only %+v", node)
	}
	b.grants("local", all)
}
