//go:build integration

// Package integration runs the tests of ./suite inside guests, and holds the
// tests that must watch a guest from outside. See docs/testing.md.
package integration

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/test/integration/vm"
	"github.com/stepmgr/stepmgr/test/integration/vm/payload"
)

const (
	testTimeout = 6 * time.Minute
	// answerTimeout is how long a guest may stay silent when it owes a reply.
	answerTimeout = time.Minute
)

var (
	matrix = flag.Bool("matrix", false, "run every test on every guest")
	arm64  = flag.Bool("arm64", false, "build for arm64, and run TestGuests on the arm64 guest alone")
)

// suiteGuests returns the guests on which TestGuests runs the suite.
func suiteGuests() []vm.Guest {
	if *arm64 {
		return []vm.Guest{vm.TrixieARM64}
	}
	return vm.Guests
}

// spotChecks names, for each guest that mostly repeats the others, the tests of what sets it apart.
var spotChecks = map[string][]string{
	// It tracks, freezes and kills as a unified node does, and limits as a legacy one.
	vm.BookwormHybrid.Name: {
		"TestCoreRunNamesTheLimitAndLeavesNothing", "TestCoreForkBombIsCancelledInFull", "TestCoreNoFalseOOM", "TestCoreDirectPlacement",
	},
	// Linux 5.10 lacks cgroup.kill and memory.peak, and can show a wrong exit status in /proc.
	vm.Bullseye.Name: {
		"TestCoreRunNamesTheLimitAndLeavesNothing", "TestCoreForkBombIsCancelledInFull", "TestStatusIsNotTheMainThreads",
	},
	// Memory and the freezer share one directory here.
	vm.BullseyeComount.Name: {
		"TestCoreRunNamesTheLimitAndLeavesNothing", "TestCoreForkBombIsCancelledInFull", "TestCoreDirectPlacement",
	},
}

// runsOn says whether a test of the suite runs on a guest.
func runsOn(g vm.Guest, test string) bool {
	if g.Containers || needsContainers(test) {
		return g.Containers && needsContainers(test)
	} else if *matrix || g.Name == vm.Trixie.Name {
		return true
	} else if names, listed := spotChecks[g.Name]; listed {
		return slices.Contains(names, test)
	}
	return strings.HasPrefix(test, "TestCore")
}

var (
	build *payload.Payload
	slots = make(chan struct{}, len(vm.Seats()))
	// startErrors holds, by guest name, the test in which a guest did not start,
	// so that its remaining tests fail without each waiting for it again.
	startErrors sync.Map
)

func TestMain(m *testing.M) {
	flag.Parse()
	if err := buildAndRun(m); err != nil {
		log.Fatal(err)
	}
}

func buildAndRun(m *testing.M) error {
	scratch, err := os.MkdirTemp("", "stepmgr-integration-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	ctx := context.Background()
	if build, err = payload.BuildFor(ctx, suiteGuests()[0].Arch(), scratch); err != nil {
		return err
	}
	if err := build.AddSuite(ctx); err != nil {
		return err
	}
	m.Run()
	return nil
}

// TestGuests runs each test of the suite as TestGuests/<guest>/<test>.
func TestGuests(t *testing.T) {
	t.Parallel()
	tests, err := build.Tests(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for _, g := range vm.Guests {
		for _, name := range spotChecks[g.Name] {
			if !slices.Contains(tests, name) {
				t.Errorf("the suite has no %s; give spotChecks its new name", name)
			}
		}
	}
	runSuite(t, suiteGuests(), tests)
}

// runSuite runs on each guest the tests that are meant for it, with as many machines as there are seats.
func runSuite(t *testing.T, guests []vm.Guest, tests []string) {
	var work schedule
	for _, g := range guests {
		q := &queue{guest: g}
		for _, test := range tests {
			if runsOn(g, test) {
				q.tests = append(q.tests, test)
			}
		}
		work.queues = append(work.queues, q)
	}

	var workers sync.WaitGroup
	for range vm.Seats() {
		workers.Go(func() {
			for q := work.join(); q != nil; q = work.join() {
				drain(t, &work, q)
			}
		})
	}
	workers.Wait()
}

// drain runs tests from q on one machine, which it replaces after a failure.
func drain(t *testing.T, work *schedule, q *queue) {
	var m *vm.Machine
	discard := func() {
		if m != nil {
			release(m)
			m = nil
		}
	}
	defer discard()
	for test, ok := work.take(q); ok; test, ok = work.take(q) {
		t.Run(q.guest.Name+"/"+test, func(t *testing.T) {
			// Starting here spares the guests that -run selects nothing for.
			if m == nil {
				m = acquire(t, q.guest)
			}
			t.Cleanup(func() {
				if t.Failed() {
					saveLogs(t, m, test)
					discard()
				}
			})
			runSuiteTest(t, m, test)
		})
	}
}

// runSuiteTest runs one test of the suite in m and adopts its result.
func runSuiteTest(t *testing.T, m *vm.Machine, test string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout+answerTimeout)
	defer cancel()
	out, err := m.Run(ctx, payload.Prelude(m.Guest)+payload.Suite+" -test.v -test.timeout="+testTimeout.String()+
		" -test.run="+vm.Quote("^"+test+"$"+subtestPattern())+" 2>&1")

	// The host prints the test's own frame, so show only what is inside it.
	frame := regexp.MustCompile(`(?m)^(=== RUN +` + test + `|--- (PASS|SKIP): ` + test + ` \(.*|PASS)\n`)
	if inside := strings.TrimRight(frame.ReplaceAllString(out, ""), "\n"); inside != "" {
		t.Log("\n" + inside)
	}
	switch {
	case err != nil:
		t.Fatalf("in the guest: %v", errors.Unwrap(err)) // without the long command
	case strings.Contains(out, "--- SKIP: "+test+" ("):
		t.SkipNow()
	case !strings.Contains(out, "--- PASS: "+test+" ("):
		t.Fatal("the suite exited without a result for this test")
	}
}

var subtestLevels = regexp.MustCompile(`^(?:[^/|]*/){2}[^/|]*(/[^|]+)$`)

// subtestPattern returns what -run asks for below TestGuests/<guest>/<test>.
func subtestPattern() string {
	if match := subtestLevels.FindStringSubmatch(flag.Lookup("test.run").Value.String()); match != nil {
		return match[1]
	}
	return ""
}

// startGuest gives a test a machine of its own with the build installed. The
// machine ends with the test, and leaves its logs if the test failed.
func startGuest(t testing.TB, g vm.Guest) *vm.Machine {
	t.Helper()
	m := acquire(t, g)
	t.Cleanup(func() {
		defer release(m)
		if t.Failed() {
			saveLogs(t, m, t.Name())
		}
	})
	return m
}

// mustRun runs a shell command as root and returns its trimmed output.
func mustRun(t testing.TB, m *vm.Machine, command string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	out, err := m.Run(ctx, command)
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return strings.TrimSpace(out)
}

// acquire waits for a slot and starts a machine in it.
func acquire(t testing.TB, g vm.Guest) *vm.Machine {
	t.Helper()
	if first, failed := startErrors.Load(g.Name); failed {
		t.Fatalf("%s does not start: see %s", g.Name, first)
	}
	slots <- struct{}{}
	m, err := build.Start(t.Context(), g)
	if err != nil {
		<-slots
		startErrors.Store(g.Name, t.Name())
		t.Fatal(err)
	}
	return m
}

func release(m *vm.Machine) {
	m.Close()
	<-slots
}

func saveLogs(t testing.TB, m *vm.Machine, test string) {
	cache, err := vm.CacheDir()
	if err != nil {
		t.Error(err)
		return
	}
	// The test's own context has ended by the time cleanups run.
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	dir := filepath.Join(cache, "failures", m.Guest.Name+"-"+strings.ReplaceAll(test, "/", "-"))
	if err := m.SaveLogs(ctx, dir); err != nil {
		t.Logf("logs are incomplete: %v", err)
	}
	t.Logf("journal and console: %s", dir)
}

// A queue holds the tests that have yet to start on one guest.
type queue struct {
	guest  vm.Guest
	tests  []string
	joined bool
}

// A schedule shares queues among workers.
type schedule struct {
	mu     sync.Mutex
	queues []*queue
}

// join returns a queue to work on, or nil if no test is left. A second machine
// for a guest costs a restore, so workers share a queue, the longest, only
// once every guest has had a worker.
func (s *schedule) join() *queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		if !q.joined {
			q.joined = true
			return q
		}
	}
	longest := slices.MaxFunc(s.queues, func(a, b *queue) int { return len(a.tests) - len(b.tests) })
	if len(longest.tests) == 0 {
		return nil
	}
	return longest
}

func (s *schedule) take(q *queue) (test string, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(q.tests) == 0 {
		return "", false
	}
	test, q.tests = q.tests[0], q.tests[1:]
	return test, true
}
