//go:build guest

package suite

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/test/bench"
)

// fillVariable makes the test binary submit that many jobs and exit, so that it can do so as any user.
const fillVariable = "STEPMGR_TEST_FILL"

func init() {
	if count, err := strconv.Atoi(os.Getenv(fillVariable)); err == nil {
		fillQueue(count)
		os.Exit(0)
	}
}

// fillQueue submits jobs that differ as those of a sweep do, and that all wait for the licence.
func fillQueue(count int) {
	const width = 10
	var all sync.WaitGroup
	for worker := range width {
		all.Go(func() {
			for i := worker; i < count; i += width {
				spec := scriptSpec("", api.Limits{Gres: new("licence")}, fmt.Sprintf("./train.py --data /srv/data/images --epochs 90 --seed %d", i))
				spec.Label, spec.CallerEnvironment = fmt.Sprint("sweep-", i), api.Texts(os.Environ()...)
				if _, err := system.Submit(context.Background(), api.Submission{Step: spec}); err != nil {
					log.Fatal(err)
				}
			}
		})
	}
	all.Wait()
}

// timeSubmit times a submission that has to wait, and then cancels it.
func timeSubmit(b *testing.B, flags string) bench.Contender {
	return func() time.Duration {
		var id string
		took := bench.Timed(func() { id = submit(b, "--gres licence "+flags, "true") })
		_, err := system.Cancel(b.Context(), api.Target{ID: id}, nil)
		must(b, err)
		return took
	}
}

// A queueWeight is what the manager takes up.
type queueWeight struct{ private, heap float64 }

func weighQueue(b *testing.B) queueWeight {
	settle(b)
	return queueWeight{float64(weigh(b).private), float64(managerFootprint(b).heapBytes)}
}

// withHeldLicence starts the service and a job that holds the only licence, so that other jobs must wait for it.
func withHeldLicence(b *testing.B) {
	withService(b)
	configure(b, oneLicence+"metrics: {listen: "+metricsPort+"}")
	newJob(b, "--gres", "licence")
	// This comes before the holder's end, which would let them all run.
	b.Cleanup(func() { mustSh(b, stopManager+"; rm -rf "+spoolDir+"*; systemctl start stepmgr") })
}

func BenchmarkPendingArray(b *testing.B) {
	withHeldLicence(b)
	one := timeSubmit(b, "")
	took := interleave(b, 151, one, timeSubmit(b, "--array 0-99999"), one, timeSubmit(b, "--array 0-1"))
	bench.RatioRow("`submit` of an array of 100,000, against one job", took[1], took[0], 1)
	bench.RatioRow("an array of 2, against one job", took[3], took[0], 0)
	bench.RatioRow("one job against itself, which shows the noise", took[2], took[0], 0)
}

func BenchmarkPendingJobs(b *testing.B) {
	const pending = 10_000
	withHeldLicence(b)
	one := timeSubmit(b, "")
	// The manager grows during its first requests. That growth must not count as the cost of pending jobs.
	interleave(b, 180, one)

	empty := weighQueue(b)
	self, err := os.Executable()
	must(b, err)
	var fillers []*process
	for _, u := range []user{alice, bob} {
		command := u.inGroup(b, "stepmgr").command(self)
		command.Env = append(command.Env, fmt.Sprint(fillVariable, "=", pending/2))
		fillers = append(fillers, spawn(command))
	}
	filling := bench.Timed(func() {
		for _, filler := range fillers {
			filler.wait().expect(b, 0)
		}
	})
	equal(b, "pending jobs", queueState(b).Pending, pending)
	growth := func(when string) {
		full := weighQueue(b)
		bench.Row("private kB for each pending job, "+when, (full.private-empty.private)/pending/1000, 2, "10,000 jobs")
		bench.Row("live heap in kB for each, "+when, (full.heap-empty.heap)/pending/1000, 0, "10,000 jobs")
	}
	growth("once submitted")
	bench.Row("submissions a second, 20 at a time", pending/filling.Seconds(), 0, "10,000 jobs")

	// The full spool and an empty one take turns.
	mustSh(b, "mkdir -m 700 "+spoolDir+".other")
	swap := fmt.Sprintf("systemctl stop stepmgr.service; mv %[1]s %[1]s.old; mv %[1]s.other %[1]s; mv %[1]s.old %[1]s.other", spoolDir)
	submits, restarts := map[int][]time.Duration{}, map[int][]time.Duration{}
	// A turn lasts long enough for the machine's speed to drift. A process that asks the manager nothing shows the drift.
	version := func() time.Duration { return bench.Timed(func() { ok(b, "--version") }) }
	relative := map[int][]float64{}
	for range 15 {
		for _, count := range []int{0, pending} {
			mustSh(b, swap)
			restarts[count] = append(restarts[count], bench.Timed(func() { equal(b, "pending jobs", queueState(b).Pending, count) }))
			took := interleave(b, 7, one, version)
			submits[count] = append(submits[count], took[0])
			relative[count] = append(relative[count], float64(took[0])/float64(took[1]))
		}
	}
	growth("after a restart")
	bench.RatioRow("`submit`, 10,000 pending jobs against none", bench.Median(submits[pending]), bench.Median(submits[0]), 1.2)
	withFull, withEmpty := bench.Median(relative[pending]), bench.Median(relative[0])
	bench.Row("the same, each as a multiple of `stepmgr --version`", withFull/withEmpty, 1.2, fmt.Sprintf("%.2f, %.2f", withFull, withEmpty))
	bench.RatioRow("a restart, 10,000 pending jobs against none", bench.Median(restarts[pending]), bench.Median(restarts[0]), 0)
	b.Logf("medians of submit with none: %v; with 10,000: %v", submits[0], submits[pending])
	b.Logf("as multiples with none: %.2f; with 10,000: %.2f", relative[0], relative[pending])
}
