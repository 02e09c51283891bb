//go:build integration

package integration

import (
	"flag"
	"fmt"
	"testing"

	"github.com/stepmgr/stepmgr/test/integration/vm"
	"github.com/stepmgr/stepmgr/test/integration/vm/payload"
)

var (
	soakSteps = flag.Int("soak", 5000, "how many `steps` TestSoak runs in all")
	soakSeed  = flag.Int("soak-seed", 1, "the `seed` of TestSoak")
	soakRace  = flag.Bool("soak-race", false, "build the manager of TestSoak with the race detector")
)

// TestSoak is the suite's TestSlowStorm at length, on unified and on legacy.
func TestSoak(t *testing.T) {
	guests := []vm.Guest{vm.Trixie, vm.BookwormLegacy}
	flags := fmt.Sprintf("-test.run='^TestSlowStorm$' -storm=%d -storm-seed=%d", (*soakSteps+1)/len(guests), *soakSeed)
	if *soakRace {
		if err := build.AddRace(t.Context()); err != nil {
			t.Fatal(err)
		}
		flags += " -storm-manager=" + payload.Race
	}
	for _, g := range guests {
		t.Run(g.Name, func(t *testing.T) {
			t.Parallel()
			runAtLength(t, startGuest(t, g), flags)
		})
	}
}

// runAtLength runs the suite under the host's deadline alone, and shows its output as it comes.
func runAtLength(t testing.TB, m *vm.Machine, flags string) {
	t.Helper()
	session, err := m.Session()
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	session.Stdout = t.Output()
	if err := session.Run(payload.Prelude(m.Guest) + payload.Suite + " -test.v " + flags + " 2>&1"); err != nil {
		t.Fatalf("in the guest: %v", err)
	}
}
