//go:build guest

package suite

// The storm runs random work while the manager, systemd, the bus and the state disk
// are upset. docs/storm.md describes it.
//
//	storm_scene_test.go      how one piece of work is played, and how it fails
//	storm_destiny_test.go    what a step does, and what it must end as
//	storm_jobs_test.go       the scenes that start at once
//	storm_queue_test.go      the scenes that wait in the queue
//	storm_faults_test.go     what goes wrong meanwhile
//	storm_checks_test.go     what must hold in the end
//	storm_footprint_test.go  what the manager and the kernel may keep

import (
	"flag"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var (
	stormSteps   = flag.Int("storm", 80, "how many `steps` TestSlowStorm runs")
	stormSeed    = flag.Uint64("storm-seed", 1, "the `seed` of TestSlowStorm")
	stormManager = flag.String("storm-manager", "", "the `program` that is TestSlowStorm's manager, in place of the package's")
)

const (
	scenesAtOnce = 4
	// longStorm is the number of steps from which every kind of work and of fault must happen.
	longStorm = 1000
	// mostFailures ends a storm early, since further reports would tell nothing new.
	mostFailures = 25
)

// A storm keeps what its scenes have done, and what they expect of the history.
type storm struct {
	t     *testing.T
	began time.Time
	// scenes and faults count those that have begun, and failures those of either that have failed.
	scenes, faults, failures atomic.Int64
	disk                     diskOutages

	mu sync.Mutex
	// steps counts the commands that were started. Each job of an array and each attempt is one.
	steps int
	// stepBegun has a signal for each step that the faults have not kept pace with.
	stepBegun chan struct{}
	counts    map[string]int
	// expected has each record that the history must have, by its attemptName.
	expected map[string]expectation
}

func TestSlowStorm(t *testing.T) {
	prepareForStorm(t)
	journalSince := mustSh(t, "date +@%s")
	dying := dyingCgroups(t)
	s := &storm{t: t, began: time.Now(), counts: map[string]int{}, expected: map[string]expectation{}}

	// A manager that keeps being replaced cannot show a leak, so the last fifth spares it.
	s.blow(*stormSteps-*stormSteps/5, true)
	s.play("warm-up", "", rand.New(rand.NewPCG(*stormSeed, 0)), warmUp)
	var before footprint
	s.check("the idle manager", func(t testing.TB) { before = managerFootprint(t) })
	s.blow(*stormSteps, false)

	s.check("the counts", s.checkCounts)
	s.check("the manager's log", func(t testing.TB) { checkJournal(t, journalSince) })
	s.check("the history", s.checkHistory)
	s.check("the queue's files", checkSpoolEmpties)
	s.check("the idle manager", func(t testing.TB) { checkFootprint(t, before) })
	s.check("dying cgroups", func(t testing.TB) { checkDyingCgroups(t, dying) })
}

func prepareForStorm(t *testing.T) {
	ownStateDisk(t)
	// A long storm's history needs more room than the other tests' does.
	mustSh(t, `loop=$(losetup -nO NAME -j /var/tmp/state.img); truncate -s 512M /var/tmp/state.img; losetup -c $loop
		dmsetup reload state --table "0 1048576 linear $loop 0" && dmsetup resume state && resize2fs /dev/mapper/state`)
	enterScratch(t, "/srv") // A private /var/tmp would hide the usual directory.
	quietKernel(t)
	configureLogind(t, "KillUserProcesses=yes")
	mustSh(t, "usermod -aG stepmgr alice")
	t.Cleanup(func() { mustSh(t, "gpasswd -d alice stepmgr") })
	if *stormManager != "" {
		overrideService(t, "ExecStart=\nExecStart="+*stormManager+" daemon")
	}
	// An emulated systemd can take longer to re-execute than a start usually waits.
	configure(t, "{timeouts: {start: 5m}, metrics: {listen: "+metricsPort+"}, queue: {requeue_completed_for: 1m, requeue_failed_for: 1m}}")
}

// blow plays scenes among faults until the storm has had so many steps, and then waits until nothing is left.
func (s *storm) blow(steps int, killing bool) {
	stepBegun := make(chan struct{}, steps)
	s.signalSteps(stepBegun)
	var faults, players sync.WaitGroup
	faults.Go(func() { s.upset(killing, stepBegun) })
	for range scenesAtOnce {
		players.Go(func() {
			for s.stepsSoFar() < steps && s.failures.Load() < mostFailures {
				s.playNextScene()
			}
		})
	}
	players.Wait()
	s.signalSteps(nil) // A fault that is under way may still start a step.
	close(stepBegun)
	faults.Wait()
	s.check("what is left", checkNothingIsLeft)
}

// sceneKinds has the work that the storm draws from. The weights favour what is
// cheap, since an emulated guest spends most of a second on a step.
func sceneKinds() []choice[func(*scene)] {
	return []choice[func(*scene)]{
		{"job", 20, playJob},
		{"job of steps", 16, playJobOfSteps},
		{"job with private directories", 4, playPrivateJob},
		{"submitted job", 12, playSubmittedJob},
		{"run --queue", 4, playQueuedRun},
		{"dependencies", 6, playDependencies},
		{"cancel while pending", 5, playCancelWhilePending},
		{"array", 7, playArray},
		{"retries", 6, playRetries},
	}
}

// A choice is drawn in proportion to its weight, and counted under its name.
type choice[T any] struct {
	name   string
	weight int
	value  T
}

func draw[T any](random *rand.Rand, choices []choice[T]) choice[T] {
	var lots []int
	for i, c := range choices {
		for range c.weight {
			lots = append(lots, i)
		}
	}
	return choices[lots[random.IntN(len(lots))]]
}

// playNextScene begins with one of each kind, so that a short storm has them all.
// A scene's number and the seed decide all that it draws.
func (s *storm) playNextScene() {
	number := int(s.scenes.Add(1))
	random, kinds := rand.New(rand.NewPCG(*stormSeed, uint64(number))), sceneKinds()
	kind := draw(random, kinds)
	if number <= len(kinds) {
		kind = kinds[number-1]
	}
	s.play("s"+strconv.Itoa(number), "", random, func(c *scene) {
		c.count(kind.name)
		kind.value(c)
	})
}

func (s *storm) count(what string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts[what]++
}

func (s *storm) stepsSoFar() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.steps
}

func (s *storm) signalSteps(on chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stepBegun = on
}

func (s *storm) countStep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.steps++; s.steps%100 == 0 {
		s.t.Logf("%d steps after %s, with %d failures", s.steps, time.Since(s.began).Round(time.Second), s.failures.Load())
	}
	select {
	case s.stepBegun <- struct{}{}:
	default:
	}
}
