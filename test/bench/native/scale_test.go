//go:build native

package native

import (
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/test/bench"
)

var liveSteps = flag.Int("steps", 10_000, "the `number` of live steps in BenchmarkLiveSteps, a multiple of 100")

// stepsPerJob includes the job's main step.
const stepsPerJob = 100

// A crowd is how the node behaves with some number of live steps.
type crowd struct {
	step, peer  time.Duration
	resident    uint64
	descriptors int
}

func BenchmarkLiveSteps(b *testing.B) {
	if *liveSteps <= stepsPerJob || *liveSteps%stepsPerJob != 0 {
		b.Fatalf("-steps must be a multiple of %[1]d, and more than %[1]d", stepsPerJob)
	}
	checkPids(b)
	manager, err := procfs.NewProc(startManager(b))
	must(b, err)
	step := bench.Whole(b, stepLine(b))
	measure := func() crowd {
		took := interleave(b, 101, step, bench.Whole(b, peerLine))
		return crowd{took[0], took[1], bench.Resident(b, manager.PID), descriptors(b, manager)}
	}

	checkDescriptors(b, manager)
	addJobOfSleepers(b)
	few := measure()
	filling := bench.Timed(func() {
		for live := stepsPerJob; live < *liveSteps; live += stepsPerJob {
			addJobOfSleepers(b)
		}
	})
	many := measure()
	if running := countRunning(b); running < *liveSteps {
		b.Fatalf("only %d of %d steps are running", running, *liveSteps)
	}
	cancelling := bench.Timed(func() { cancelAll(b) })
	if running := countRunning(b); running > 0 {
		b.Fatalf("%d steps are running after the cancel", running)
	}

	steps := fmt.Sprintf("%d live steps", *liveSteps)
	bench.RatioRow("native: a step's start, "+steps+" against 100", many.step, few.step, 1.5)
	bench.RatioRow("native: `timeout 9 true` beside it, which shows the drift", many.peer, few.peer, 0)
	bench.Row("native: MB resident in the manager and its helpers", float64(many.resident)/bench.Megabyte, 0, fmt.Sprintf("%s; %d with 100", steps, few.resident/bench.Megabyte))
	bench.Row("native: the manager's descriptors", float64(many.descriptors), 0, fmt.Sprintf("%s; %d with 100", steps, few.descriptors))
	bench.Row("native: seconds to start all but the first 100, four at a time", filling.Seconds(), 0, steps)
	bench.Row("native: seconds to cancel them all", cancelling.Seconds(), 0, steps)
}

func addJobOfSleepers(b *testing.B) {
	spec := api.StepSpec{Job: stepmgr(b, "job", "create"), Limits: api.Limits{MemoryBytes: new(uint64(64 * bench.Megabyte))}, Command: api.Texts("sleep", "1d")}
	var starts errgroup.Group
	starts.SetLimit(4)
	for range stepsPerJob - 1 {
		starts.Go(func() error {
			_, err := client.System().Start(b.Context(), spec)
			return err
		})
	}
	must(b, starts.Wait())
}

func countRunning(b *testing.B) int {
	records, err := client.System().List(b.Context(), api.Filter{States: []api.State{api.Running}})
	must(b, err)
	return len(records)
}

func descriptors(b *testing.B, p procfs.Proc) int {
	count, err := p.FileDescriptorsLen()
	must(b, err)
	return count
}

// checkPids keeps the benchmark from using up the node's pids. Each step has an anchor and a task.
func checkPids(b *testing.B) {
	const forOthers = 4000
	text, err := os.ReadFile("/proc/sys/kernel/pid_max")
	must(b, err)
	most, err := strconv.Atoi(strings.TrimSpace(string(text)))
	must(b, err)
	if need := 2**liveSteps + forOthers; need > most {
		b.Fatalf("%d live steps need a kernel.pid_max of %d, and it is %d; raise it, or ask for fewer with LIVE_STEPS", *liveSteps, need, most)
	}
}

// checkDescriptors goes by what a step needs on cgroup v1 once descriptors are scarce, with room for those before.
func checkDescriptors(b *testing.B, manager procfs.Proc) {
	limits, err := manager.Limits()
	must(b, err)
	if need := 2 * *liveSteps; uint64(need) > limits.OpenFiles {
		b.Fatalf("%d live steps need %d descriptors in the manager, and its RLIMIT_NOFILE is %d; raise \"ulimit -Hn\", or ask for fewer with LIVE_STEPS",
			*liveSteps, need, limits.OpenFiles)
	}
}
