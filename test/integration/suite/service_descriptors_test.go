//go:build guest

package suite

import (
	"fmt"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

func TestSlowVerdictsHoldWhileDescriptorsAreScarce(t *testing.T) {
	withService(t)
	overrideService(t, "LimitNOFILE=240")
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
	equal(t, "the verdict with a limit on the step", oomVerdict(finalRecord(t, startScript(t, job, megabytes(32), overrun).ID)), "1 by step-limit of 32M")
	equal(t, "the verdict with the job's limit alone", oomVerdict(finalRecord(t, startScript(t, job, api.Limits{}, overrun).ID)), "1 by job-limit of 128M")
	ok(t, "cancel", "--grace", "0", job, filler.Job)
}
