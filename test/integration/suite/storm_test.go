//go:build guest

package suite

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

var (
	stormSteps   = flag.Int("storm", 80, "how many `steps` TestSlowStorm runs")
	stormSeed    = flag.Uint64("storm-seed", 1, "the `seed` of TestSlowStorm")
	stormManager = flag.String("storm-manager", "", "the `program` that is TestSlowStorm's manager, in place of the package's")
)

const managerKilled = "manager killed"

// A storm runs random steps while the manager, systemd and the bus are upset,
// and holds each step to its destiny.
type storm struct {
	t    *testing.T
	jobs []string

	mu sync.Mutex
	// ended has the final state of each step by its key, as first seen.
	ended map[string]api.State
	// orphans are the steps whose client was killed, by name, with the id that each would have.
	orphans map[string]string
	counts  map[string]int
}

func (s *storm) count(what string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts[what]++
}

func TestSlowStorm(t *testing.T) {
	withService(t)
	quietKernel(t)
	if *stormManager != "" {
		overrideService(t, "ExecStart=\nExecStart="+*stormManager+" daemon")
	}
	// An emulated systemd can take longer to re-execute than a start usually waits.
	configure(t, "{timeouts: {start: 5m}, metrics: {listen: "+metricsPort+"}}")
	began := mustSh(t, "date +@%s")
	dying := dyingCgroups(t)
	s := &storm{t: t, ended: map[string]api.State{}, orphans: map[string]string{}, counts: map[string]int{}}

	// A manager that keeps being replaced cannot show a leak, so the last fifth spares it.
	calm := *stormSteps / 5
	s.blow(0, *stormSteps-calm, true)
	before := managerFootprint(t)
	s.blow(*stormSteps-calm, *stormSteps, false)
	t.Logf("seed %d: %v", *stormSeed, s.counts)
	equal(t, "trouble in the manager's log", mustSh(t, "journalctl -o cat -u stepmgr --since "+began+" | grep -E -A40 'DATA RACE|^panic|^fatal error|resource busy' | head -150"), "")
	s.checkRecords()
	var after footprint
	eventually(t, func() error {
		if after = managerFootprint(t); after.descriptors > before.descriptors+3 || after.goroutines > before.goroutines+3 || after.heapBytes > before.heapBytes+4<<20 {
			return fmt.Errorf("the idle manager has grown from %+v to %+v", before, after)
		}
		return nil
	})
	// The disk helper maps the history, whose pages pin the cgroups of the killed managers that wrote them.
	mustSh(t, "systemctl stop stepmgr.service")
	var left int
	eventually(t, func() error {
		if left = dyingCgroups(t); left > dying+10+*stormSteps/100 {
			return fmt.Errorf("dying cgroups have grown from %d to %d", dying, left)
		}
		return nil
	})
	t.Logf("the idle manager went from %+v to %+v, and dying cgroups from %d to %d", before, after, dying, left)
}

// blow runs a range of steps, four at a time, and waits until nothing is left.
func (s *storm) blow(from, to int, killing bool) {
	s.jobs = []string{"", "", ok(s.t, "job", "create"), ok(s.t, "job", "create", "--mem", "1G", "--cpuset", "0-1", "--pids", "500")}
	begun, upsets := make(chan struct{}, to-from), make(chan error, 1)
	go func() { upsets <- s.upset(rand.New(rand.NewPCG(*stormSeed, ^uint64(from))), killing, begun) }()
	func() {
		defer close(begun)
		inParallel(s.t, to-from, 4, func(i int) error {
			begun <- struct{}{}
			if (from+i+1)%250 == 0 {
				s.t.Logf("%d steps", from+i+1)
			}
			// A long storm should not keep its faults until the end.
			if err := s.step("s"+strconv.Itoa(from+i), rand.New(rand.NewPCG(*stormSeed, uint64(from+i)))); err != nil {
				s.t.Error(time.Now().Format(time.TimeOnly), err)
			}
			return nil
		})
	}()
	must(s.t, <-upsets)
	// logind does not come back by itself once the bus has gone.
	mustSh(s.t, "systemctl reset-failed; systemctl restart systemd-logind")
	ok(s.t, "cancel", s.jobs[2], s.jobs[3])
	awaitClean(s.t)
}

// upset keeps pace with the steps that begin, so that a fast machine gets as
// many upsets as a slow one, and a short storm some of each kind.
func (s *storm) upset(random *rand.Rand, killing bool, begun <-chan struct{}) error {
	meanGap := min(max(*stormSteps/12, 1), 16)
	upsets := []string{"daemon-reload", "daemon-reexec", "restart dbus"}
	if killing {
		upsets = append(upsets, managerKilled, managerKilled, managerKilled)
	}
	for turn := 0; ; turn++ {
		if turn%len(upsets) == 0 {
			random.Shuffle(len(upsets), func(i, j int) { upsets[i], upsets[j] = upsets[j], upsets[i] })
		}
		for range 1 + random.IntN(2*meanGap) {
			if _, more := <-begun; !more {
				return nil
			}
		}
		time.Sleep(time.Duration(random.Int64N(int64(time.Second)))) // The delay is the input here, not a wait.
		what, err := upsets[turn%len(upsets)], error(nil)
		if what == managerKilled {
			err = killManager(1)
		} else if r := spawn(execShell("systemctl reset-failed dbus; systemctl " + what)).wait(); r.status != 0 {
			err = errors.New(r.String())
		}
		if s.count(what); err != nil {
			return err
		}
	}
}

// checkRecords finds every step in the history, as it was when first final.
func (s *storm) checkRecords() {
	missing, byID := maps.Clone(s.ended), map[string]api.Record{}
	must(s.t, system.History(s.t.Context(), api.Filter{}, func(r api.Record) error {
		if missing[r.Key] == r.State {
			delete(missing, r.Key)
		}
		byID[r.ID] = r
		return nil
	}))
	equal(s.t, "records that are lost or changed", missing, map[string]api.State{})
	for name, id := range s.orphans {
		record, started := byID[id]
		if runs := timesRun(name); (started && record.State != api.Cancelled) || runs > 1 || (runs == 1 && !started) {
			s.t.Fatalf("%s, whose client was killed, ran %d times, and has the record %s", id, runs, asJSON(record))
		}
	}
}
