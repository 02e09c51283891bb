package resources

import (
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/resources/cores"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

const (
	root, alice, bob = 0, 1001, 1002
	gibibyte         = 1 << 30
)

// A bench is a ledger on a node with 8 CPUs, 16G and 2 GPUs. A holding's key is its id.
type bench struct {
	*testing.T
	Ledger
	node   Node
	policy Policy
	// owner gets the jobs, and requester asks for them.
	owner, requester uint32
	clock            time.Duration
}

func newBench(t *testing.T) *bench {
	cpus := cgroup.CPUSet{0, 1, 2, 3, 4, 5, 6, 7}
	gpu := func(index int) api.Resource {
		return api.Resource{Name: "gpu", Index: index, Count: 1, Devices: []api.Device{{Kind: "c", Major: 195, Minor: uint32(index)}}}
	}
	return &bench{
		T: t, owner: alice, requester: alice,
		policy: Policy{Grace: 10 * time.Second, StuckAfter: time.Minute, MaxSteps: 100, Memory: limits.ExactMemory()},
		node: Node{
			Online: cpus, Memory: 16 * gibibyte, Pool: gres.Pool{Resources: []api.Resource{gpu(0), gpu(1)}},
			Topology: cores.Topology{Cores: []cgroup.CPUSet{{0, 1}, {2, 3}, {4, 5}, {6, 7}}, Nodes: []cgroup.CPUSet{cpus}},
		},
	}
}

func cpus(count uint64) api.Limits   { return api.Limits{CPUs: &count} }
func cpuset(list string) api.Limits  { return api.Limits{CPUSet: &list} }
func devices(list string) api.Limits { return api.Limits{Gres: &list} }
func memory(gib uint64) api.Limits   { return api.Limits{MemoryBytes: new(gib * gibibyte)} }

// claim asks for a new holding, or for an update of one that is there.
func (b *bench) claim(id string, asked api.Limits) (Grant, error) {
	jobID, _, isStep := strings.Cut(id, ".")
	b.clock++
	holding, purpose := Holding{Key: id, JobKey: jobID, Name: id, Owner: b.owner, Requester: b.requester, Began: b.clock, InSlurm: b.node.InSlurm}, NewJob
	old := b.holdings[id]
	switch {
	case old != nil && isStep:
		holding, purpose = *old, StepUpdate
	case old != nil:
		holding, purpose = *old, JobUpdate
	case isStep:
		holding.Owner, purpose = b.holdings[jobID].Owner, NewStep
	}
	request, err := NewRequest(asked, purpose, b.requester == root, b.policy, b.node)
	if err != nil {
		return Grant{}, err
	}
	if merged := limits.Merge(holding.Limits, request.Limits); old != nil {
		holding.Attempted = &merged
	} else {
		holding.Limits = merged
	}
	return b.Reserve(Claim{holding, request})
}

// settle ends an update as one that has worked.
func (b *bench) settle(id string) {
	if h := *b.holdings[id]; h.Attempted != nil {
		h.Limits, h.Attempted = *h.Attempted, nil
		b.Set(h)
	}
}

func (b *bench) grants(id string, asked api.Limits) Grant {
	b.Helper()
	grant, err := b.claim(id, asked)
	if err != nil {
		b.Fatalf("%s is refused: %v", id, err)
	}
	return grant
}

func (b *bench) grantsCPUs(id string, asked api.Limits, want string) {
	b.Helper()
	if have := limits.CPUSet(b.grants(id, asked).Limits).String(); have != want {
		b.Fatalf("%s: want CPUs %q, have %q", id, want, have)
	}
}

func (b *bench) refuses(id string, asked api.Limits, code api.Code, words string) {
	b.Helper()
	before := b.Describe(b.node)
	if _, err := b.claim(id, asked); api.CodeOf(err) != code || !strings.Contains(err.Error(), words) {
		b.Fatalf("%s: want %s with %q, have %s: %v", id, code, words, api.CodeOf(err), err)
	}
	if after := b.Describe(b.node); !reflect.DeepEqual(before, after) {
		b.Fatalf("the refusal of %s has changed the node from %+v to %+v", id, before, after)
	}
}

func TestCPUsAreHeldUntilTheirHolderIsEmpty(t *testing.T) {
	b := newBench(t)
	b.grantsCPUs("a", cpus(6), "0-5")
	b.grantsCPUs("a.0", cpus(2), "0-1")
	b.refuses("a.1", cpus(5), api.Taken, "the job has 4 of 6 free; held by a.0.")
	b.refuses("a.1", cpus(7), api.InvalidArgument, "more than the 6 that the job has")
	b.refuses("b", cpus(3), api.Taken, "the node has 2 of 8 free; held by a.")
	b.refuses("b", cpuset("5-6"), api.Taken, "CPU 5 is taken; held by a.")
	b.Remove("a.0")
	empty := *b.holdings["a"]
	empty.Empty = true
	b.Set(empty)
	b.grantsCPUs("b", cpus(8), "0-7")
}

func TestNamedCPUsCanBeSharedButNotChosenForOthers(t *testing.T) {
	b := newBench(t)
	for job := range 10 {
		b.grantsCPUs(strconv.Itoa(job), cpuset("0-3"), "0-3")
	}
	b.refuses("x", cpus(5), api.Taken, "held by 0, 1, 2, 3, 4, 5, 6, 7 and 2 more")
	b.refuses("0.0", cpus(1), api.Taken, "the job has 0 of 4 free")
	b.grantsCPUs("x", cpus(4), "4-7")
}

func TestReservedCPUsGoToNoJob(t *testing.T) {
	b := newBench(t)
	b.node.ReservedCPUs = cgroup.CPUSet{0, 1}
	b.grantsCPUs("shares", api.Limits{}, "2-7")
	b.grantsCPUs("shares.0", cpus(2), "2-3")
	b.grantsCPUs("alone", cpus(4), "4-7")
	b.refuses("x", cpuset("1"), api.InvalidArgument, "CPU 1 is reserved")
	b.node.ReservedCPUs = b.node.Online
	b.refuses("x", api.Limits{}, api.InvalidArgument, "keeps every CPU")
}

func TestAnUpdateUnderWayHoldsTheOldAndTheNew(t *testing.T) {
	b := newBench(t)
	b.grantsCPUs("a", cpuset("0-1"), "0-1")
	b.grantsCPUs("a", cpuset("6-7"), "6-7")
	b.refuses("b", cpus(5), api.Taken, "4 of 8 free")
	b.settle("a")
	b.grantsCPUs("b", cpus(5), "0-4")
}

func TestAJobThatShrinksKeepsTheCPUsOfItsSteps(t *testing.T) {
	b := newBench(t)
	b.grantsCPUs("a", cpus(6), "0-5")
	b.grantsCPUs("a.0", cpuset("4-5"), "4-5")
	b.grantsCPUs("a", cpus(2), "4-5")
}

func TestDevices(t *testing.T) {
	b := newBench(t)
	if grant := b.grants("a", devices("gpu:2")); !reflect.DeepEqual(b.grants("a.all", api.Limits{}).Gres, grant.Gres) || len(grant.Gres) != 2 {
		t.Errorf("a step without --gres does not get its job's %+v", grant.Gres)
	}
	b.grants("a.0", devices("gpu:1"))
	b.refuses("a.1", devices("gpu:2"), api.Taken, "the job has 1 of 2 free; held by a.0.")
	b.refuses("b", devices("gpu:1"), api.Taken, "the node has 0 of 2 free; held by a.")
	b.refuses("b", devices("gpu:3"), api.InvalidArgument, "even with nothing held")
	b.refuses("b", devices("fpga"), api.InvalidArgument, "the node has only gpu")
	b.grants("b", api.Limits{})
	b.refuses("b.0", devices("gpu"), api.InvalidArgument, "the job has none at all")
	b.node.Pool.Faults = []gres.Fault{{Name: "gpu", Err: errors.New("no such file")}}
	b.refuses("c", devices("gpu"), api.Unenforceable, "load its driver")
	b.node.Pool, b.node.Private = gres.Pool{}, true
	b.refuses("c", devices("gpu"), api.InvalidArgument, "your own manager has none at all")
}

func TestWhoeverNamesADeviceTwiceSharesIt(t *testing.T) {
	b := newBench(t)
	b.grants("a", devices("gpu@1"))
	b.grants("b", devices("gpu@1"))
	b.owner, b.requester = bob, bob
	b.refuses("c", devices("gpu@1"), api.Taken, "held by a, b.")
}

func TestAUsersStepsAreBoundedInNumberAndInBytes(t *testing.T) {
	b := newBench(t)
	b.policy.MaxSteps = 2
	b.grants("a", api.Limits{})
	b.grants("a.0", api.Limits{})
	b.refuses("b", api.Limits{}, api.TooMany, "already has 2 live steps")

	finished := *b.holdings["a.0"]
	finished.Empty, finished.Announced, finished.StateBytes = true, true, MaxStateBytes+1
	b.Set(finished)
	b.refuses("b", api.Limits{}, api.TooMany, "of the manager's state")
	b.requester = root
	b.grants("b", api.Limits{})
	b.owner, b.requester = bob, bob
	b.grants("c", api.Limits{})
}

func TestDescribe(t *testing.T) {
	b := newBench(t)
	b.node.ReservedCPUs, b.node.ReservedMemory = cgroup.CPUSet{0, 1}, gibibyte
	b.grants("a", api.Limits{CPUs: new(uint64(2)), MemoryBytes: new(uint64(4 * gibibyte)), Gres: new("gpu")})
	b.grants("a.0", api.Limits{CPUs: new(uint64(1)), MemoryBytes: new(uint64(gibibyte))})
	b.grants("b", api.Limits{})
	b.grants("b.0", cpuset("7"))
	b.node.Pool.Faults = []gres.Fault{{Name: "fpga", Err: errors.New("no such file")}}
	want := api.Node{
		CPUs: api.NodeCPUs{Online: "0-7", Reserved: "0-1", Free: "4-6", Cores: 4, NUMANodes: 1, Holders: []api.CPUHolder{
			{ID: "a", UID: alice, CPUs: "2-3", Exclusive: true}, {ID: "b.0", UID: alice, CPUs: "7"},
		}},
		Memory: api.NodeMemory{
			TotalBytes: 16 * gibibyte, ReservedBytes: gibibyte, FreeBytes: 11 * gibibyte,
			Holders: []api.MemoryHolder{{ID: "a", UID: alice, LimitBytes: 4 * gibibyte}},
		},
		Gres: []api.NodeResource{
			{Resource: b.node.Pool.Resources[0], Holders: []string{"a"}}, {Resource: b.node.Pool.Resources[1], Free: 1, Holders: []string{}},
		},
		Problems: []string{"gres fpga: no such file"},
	}
	if have := b.Describe(b.node); !reflect.DeepEqual(have, want) {
		t.Errorf("want %+v\nhave %+v", want, have)
	}
}

func TestNoOrderOfClaimsSharesAJobsOwnCPUsOrPassesACeiling(t *testing.T) {
	granted := 0
	for seed := range uint64(100) {
		random, b := rand.New(rand.NewPCG(seed, 0)), newBench(t)
		b.policy.Ceilings, b.policy.Defaults = api.Limits{CPUs: new(uint64(5)), MemoryBytes: new(uint64(6 * gibibyte))}, memory(1)
		for range 100 {
			job, first := random.IntN(6), random.IntN(7)
			id := strconv.Itoa(job)
			b.owner = alice + uint32(job%2)
			b.requester = b.owner
			asked := []api.Limits{cpus(random.Uint64N(4)), cpuset(cgroup.CPUSet{first, first + 1}.String()), memory(random.Uint64N(5))}[random.IntN(3)]
			if b.holdings[id] != nil && b.holdings[id].Attempted != nil {
				b.settle(id)
			} else if random.IntN(4) == 0 {
				b.Remove(id)
			} else if _, err := b.claim(id, asked); err == nil {
				granted++
			}
			b.checkHoldings(seed)
		}
		for job := range 6 {
			b.Remove(strconv.Itoa(job))
		}
		if len(b.holdings) > 0 {
			t.Fatalf("seed %d leaves %+v", seed, b.Ledger)
		}
	}
	if granted < 1000 {
		t.Errorf("only %d claims were granted", granted)
	}
}

func (b *bench) checkHoldings(seed uint64) {
	cpusOfUser, memoryOfUser := map[uint32]cgroup.CPUSet{}, map[uint32]uint64{}
	both := func(h *Holding) []api.Limits {
		if h.Attempted == nil {
			return []api.Limits{h.Limits}
		}
		return []api.Limits{h.Limits, *h.Attempted}
	}
	for _, h := range b.holdings {
		var most uint64
		for _, own := range both(h) {
			most = max(most, *own.MemoryBytes)
			for _, other := range b.holdings {
				shares := func(theirs api.Limits) bool { return len(limits.CPUSet(theirs).Intersect(limits.CPUSet(own))) > 0 }
				if other != h && own.CPUs != nil && slices.ContainsFunc(both(other), shares) {
					b.Fatalf("seed %d: job %s shares its CPUs %s with job %s", seed, h.Name, *own.CPUSet, other.Name)
				}
			}
		}
		cpusOfUser[h.Owner] = cpusOfUser[h.Owner].Union(limits.CPUSet(h.Limits))
		if memoryOfUser[h.Owner] += most; len(cpusOfUser[h.Owner]) > 5 || memoryOfUser[h.Owner] > 6*gibibyte {
			b.Fatalf("seed %d: user %d holds CPUs %s and %d bytes", seed, h.Owner, cpusOfUser[h.Owner], memoryOfUser[h.Owner])
		}
	}
}
