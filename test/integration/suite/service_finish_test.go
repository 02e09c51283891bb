//go:build guest

package suite

import (
	"strconv"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

func TestJobFinish(t *testing.T) {
	withService(t)
	for code, state := range map[int]api.State{0: api.Completed, 3: api.StateFailed} {
		job := newJob(t, "--owner", "alice")
		step := startScript(t, job, api.Limits{}, "exec sleep 600")
		alice.stepmgr("job", "finish", job).expect(t, 125, "only the creator")
		ok(t, "job", "finish", job, "--exit", strconv.Itoa(code))
		record := status(t, job)
		equal(t, "the job", []any{record.State, record.ExitCode}, []any{state, code})
		equal(t, "its step", status(t, step.ID).Ending.Cause, api.EndJobEnded)
		stepmgr("job", "finish", job, "--exit", "9").expect(t, 125, "already ended")
	}
}

func TestCoreJobUsageCoversAllSteps(t *testing.T) {
	requires(t, "memory.peak")
	withService(t)
	ok(t, "run", "--id", "sum", "--mem", "300M", "--", binary, "run", "--", "dd", "if=/dev/zero", "of=/dev/null", "bs=100M", "count=1", "status=none")
	for _, id := range []string{"sum", "sum.main"} {
		record := status(t, id)
		whole, own := record.UsageOfJob().MemoryPeakBytes, record.Usage.MemoryPeakBytes
		if record.JobUsage == nil || whole == nil || own == nil || *whole < 100<<20 || *own >= 100<<20 {
			t.Errorf("%s: the job must have held 100M, and its main step less: %s", id, asJSON(record))
		}
	}
}
