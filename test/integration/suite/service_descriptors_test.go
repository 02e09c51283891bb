//go:build guest

package suite

import (
	"fmt"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

func TestCoreVerdictsHoldWhileDescriptorsAreScarce(t *testing.T) {
	withService(t)
	overrideService(t, "LimitNOFILE=240")
	mustSh(t, "systemctl restart stepmgr")
	holdsPidfd := func(pid int) bool {
		return execShell(fmt.Sprintf(`grep -qsE '^Pid:\s+%d$' /proc/%d/fdinfo/*`, pid, managerPID(t))).Run() == nil
	}
	// The tasks of a step with a time limit keep their pidfds, so these take over three quarters of the descriptors.
	filler := status(t, ok(t, "run", "--detach", "--time", "1h", "-n", "165", "sleep", "1h"))
	polled := startScript(t, "", megabytes(64), "exec sleep 1h")
	eventually(t, func() error {
		if holdsPidfd(polled.Pids[0]) {
			return fmt.Errorf("the manager still holds a pidfd of task %d", polled.Pids[0])
		}
		return nil
	})
	equal(t, "a pidfd for the last task with a time limit", holdsPidfd(filler.Pids[len(filler.Pids)-1]), true)

	mustSh(t, fmt.Sprint("kill -USR1 ", polled.Pids[0]))
	equal(t, "the state of the step that was polled", finalRecord(t, polled.ID).State, api.StateFailed)
	job := ok(t, "job", "create", "--mem", "128M")
	const overrun = "exec dd if=/dev/zero of=/dev/null bs=200M count=1"
	for _, c := range []struct {
		limits api.Limits
		cause  string
	}{{megabytes(32), "step-limit"}, {api.Limits{}, "job-limit"}} {
		record := finalRecord(t, startScript(t, job, c.limits, overrun).ID)
		equal(t, "the state", record.State, api.OutOfMemory)
		equal(t, "the cause", string(*record.OOM.Cause), c.cause)
	}
	ok(t, "cancel", "--grace", "0", job, filler.Job)
}
