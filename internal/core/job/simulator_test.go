package job_test

// The simulator drives jobs through Apply against a model of all that is around them.
//
//	simulator_world_test.go    one run: its clock, its queue and its trace
//	simulator_moves_test.go    what users, administrators and bad luck do
//	simulator_kernel_test.go   the truth about processes, cgroups and units
//	simulator_shell_test.go    the immediate effects, the observations, crash and recovery
//	simulator_workers_test.go  the effects that take time
//	simulator_checks_test.go   what must hold when something happens
//	simulator_limits_test.go   what must hold of limits, holders and time

import (
	"flag"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/stepmgr/stepmgr/api"
)

var (
	onlySeed    = flag.Uint64("seed", 0, "run the simulator with this seed alone")
	firstSeed   = flag.Uint64("first-seed", 1, "the seed of the simulator's first run")
	stepsWanted = flag.Int("steps", 100_000, "how many steps the simulator must start")
)

const runsInABatch = 128

// A tally counts what has happened, to show that the runs reach what they are meant to.
type tally map[string]int

func TestSimulator(t *testing.T) {
	if *onlySeed != 0 {
		w := newWorld(newPlan(*onlySeed), tally{})
		if w.run(); w.broken != nil {
			reportBroken(t, w)
		}
		return
	}
	wanted := *stepsWanted
	if raceDetector || testing.Short() {
		wanted = min(wanted, 3000)
	}
	defer debug.SetGCPercent(debug.SetGCPercent(2000)) // Little lives long, so collecting often is a waste.
	seen := tally{}
	for seed := *firstSeed; seen["steps started"] < wanted; seed += runsInABatch {
		before := seen["steps started"]
		if simulateBatch(t, seed, seen); seen["runs"] > 100+seen["steps started"] {
			t.Fatalf("hardly any step starts: %v", seen)
		} else if millions := seen["steps started"] / 1e6; millions > before/1e6 {
			t.Logf("%d million steps, up to seed %d", millions, seed+runsInABatch-1)
		}
	}
	expected := []string{"crashes", "steps recovered", "saves failed", "starts undone", "updates taken back", "stuck hooks"}
	for _, state := range api.States() {
		if state.Final() {
			expected = append(expected, "ended as "+string(state))
		}
	}
	for _, what := range expected {
		if seen[what] == 0 {
			t.Errorf("no run had any %q", what)
		}
	}
	for _, what := range slices.Sorted(maps.Keys(seen)) {
		t.Logf("%8d %s", seen[what], what)
	}
}

// simulateBatch shares its runs among the CPUs. The tally, and which failure is reported, do not depend on their number.
func simulateBatch(t *testing.T, first uint64, seen tally) {
	var tallies [runsInABatch]tally
	var broken [runsInABatch]*world
	var runs errgroup.Group
	runs.SetLimit(runtime.GOMAXPROCS(0))
	for i := range tallies {
		runs.Go(func() error {
			w := newWorld(newPlan(first+uint64(i)), tally{})
			if w.run(); w.broken != nil {
				broken[i] = w
			}
			tallies[i] = w.seen
			return nil
		})
	}
	_ = runs.Wait() // No run returns an error.
	for i, w := range broken {
		if w != nil {
			reportBroken(t, w)
		}
		for what, count := range tallies[i] {
			seen[what] += count
		}
	}
}

func reportBroken(t *testing.T, w *world) {
	seed := w.plan.seed
	shrunk := newWorld(shrink(w.plan, w.broken.rule), tally{})
	shrunk.trace = &strings.Builder{}
	shrunk.run()
	t.Fatalf("seed %d breaks the rule: %s\n%s\nshrunk from %d moves to %d, with %+v:\n%s\nagain: go test ./internal/core/job -run TestSimulator -seed %d",
		seed, w.broken.rule, shrunk.broken.detail, len(w.plan.moves), len(shrunk.plan.moves), shrunk.plan.conditions, shrunk.trace, seed)
}

// shrink leaves out moves and kinds of fault for as long as the same rule is broken.
func shrink(p plan, rule string) plan {
	try := func(simpler plan) bool {
		w := newWorld(simpler, tally{})
		if w.run(); w.broken == nil || w.broken.rule != rule {
			return false
		}
		p = simpler
		return true
	}
	for before := -1; before != len(p.moves); {
		before = len(p.moves)
		for _, simplify := range []func(*conditions){
			func(c *conditions) { c.failPercent = 0 },
			func(c *conditions) { c.slowPercent = 0 },
			func(c *conditions) { c.saveFailPercent = 0 },
			func(c *conditions) { c.lacks = "" },
		} {
			simpler := p
			simplify(&simpler.conditions)
			try(simpler)
		}
		for size := len(p.moves) / 2; size > 0; size /= 2 {
			for at := len(p.moves) - size; at >= 0; at -= size {
				simpler := p
				simpler.moves = slices.Delete(slices.Clone(p.moves), at, at+size)
				try(simpler)
			}
		}
	}
	return p
}

func TestTheSameSeedGivesTheSameRun(t *testing.T) {
	traceOf := func(p plan) (string, plan) {
		w := newWorld(p, tally{})
		w.trace = &strings.Builder{}
		w.run()
		return w.trace.String(), w.plan
	}
	for seed := uint64(1); seed <= 3; seed++ {
		first, played := traceOf(newPlan(seed))
		second, _ := traceOf(newPlan(seed))
		replayed, _ := traceOf(played)
		if first == "" || first != second || first != replayed {
			t.Errorf("seed %d: the traces have %d, %d and, replayed, %d bytes", seed, len(first), len(second), len(replayed))
		}
	}
}
