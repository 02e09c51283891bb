package resources

import (
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
)

func TestCeilingsOnEachJobBindAllButRoot(t *testing.T) {
	for words, asked := range map[string]api.Limits{
		"--time: the configuration allows a job of user 1001 at most 1h": {TimeUSec: quantity.USec(2 * time.Hour)},
		"--time:":  {TimeUSec: new(uint64(0))},
		"--grace:": {GraceUSec: quantity.USec(time.Minute)},
		"--pids:":  {Pids: new(uint64(101))},
	} {
		b := newBench(t)
		b.policy.Ceilings = api.Limits{TimeUSec: quantity.USec(time.Hour), Pids: new(uint64(100))}
		b.refuses("a", asked, api.TooMany, words)
		b.grants("a", api.Limits{})
		b.refuses("a", asked, api.TooMany, words)
		b.requester = root
		b.grants("a", asked)
	}
}

func TestTheCeilingOnMemoryIsForAllOfAUsersJobs(t *testing.T) {
	b := newBench(t)
	b.policy.Ceilings = memory(8)
	b.refuses("a", api.Limits{}, api.TooMany, "each needs a limit")
	b.grants("a", memory(5))
	b.grants("a.0", memory(5))
	b.refuses("b", memory(4), api.TooMany, "would hold 9G together")
	b.grants("b", memory(3))
	b.refuses("b", memory(4), api.TooMany, "would hold 9G together")

	// The old limit counts until the kernel has the new one.
	b.grants("a", memory(1))
	b.refuses("c", memory(1), api.TooMany, "would hold 9G together")
	b.settle("a")
	b.grants("c", memory(1))
	b.owner, b.requester = bob, bob
	b.grants("d", memory(8))
}

func TestTheCeilingsOnCPUsAndDevicesAreForAllOfAUsersJobs(t *testing.T) {
	b := newBench(t)
	b.policy.Ceilings = api.Limits{CPUs: new(uint64(3)), Gres: new("gpu:1")}
	b.grants("a", api.Limits{CPUs: new(uint64(2)), Gres: new("gpu")})
	b.grants("a.0", cpus(2))
	b.refuses("b", devices("gpu"), api.TooMany, "--gres: the jobs of user 1001 would hold 2 together")
	b.refuses("b", cpuset("6-7"), api.TooMany, "would hold 4 CPUs together")
	b.grants("b", api.Limits{})
	b.refuses("b.0", cpus(2), api.TooMany, "would hold 4 CPUs together")
}

func TestALoweredCeilingStillLetsAJobShrink(t *testing.T) {
	b := newBench(t)
	b.grants("a", api.Limits{CPUs: new(uint64(6)), MemoryBytes: new(uint64(8 * gibibyte))})
	b.policy.Ceilings = api.Limits{CPUs: new(uint64(1)), MemoryBytes: new(uint64(gibibyte)), TimeUSec: quantity.USec(time.Hour)}
	for _, asked := range []api.Limits{cpus(4), memory(4), {Pids: new(uint64(5))}} {
		b.grants("a", asked)
		b.settle("a")
	}
	b.refuses("a", cpus(5), api.TooMany, "--cpus")
	b.refuses("a", memory(5), api.TooMany, "--mem")
}
