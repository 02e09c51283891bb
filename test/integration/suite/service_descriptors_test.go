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
	awaitPidfd := func(step api.Record, want bool) {
		eventually(t, func() error {
			if held := holdsPidfd(step.Pids[0]); held != want {
				return fmt.Errorf("the manager holds a pidfd for the task of %s: %v", step.ID, held)
			}
			return nil
		})
	}
	polled := startScript(t, "", megabytes(64), "exec sleep 1h")
	awaitPidfd(polled, false)
	equal(t, "a pidfd for the last task with a time limit", holdsPidfd(filler.Pids[len(filler.Pids)-1]), true)

	mustSh(t, fmt.Sprint("kill -USR1 ", polled.Pids[0]))
	equal(t, "the state of the step that was polled", finalRecord(t, polled.ID).State, api.StateFailed)
	job := ok(t, "job", "create", "--mem", "128M")
	for _, limited := range []string{job + ".0", job} {
		step := startScript(t, job, api.Limits{}, "exec sleep 1h")
		awaitPidfd(step, false)
		ok(t, "update", limited, "--time", "1h")
		awaitPidfd(step, true)
		mustSh(t, fmt.Sprint("kill -USR1 ", step.Pids[0]))
		equal(t, "the state after a time limit on "+limited, finalRecord(t, step.ID).State, api.StateFailed)
	}
	equal(t, "the verdict with a limit on the step", oomVerdict(finalRecord(t, startScript(t, job, megabytes(32), overrun).ID)), "1 by step-limit of 32M")
	equal(t, "the verdict with the job's limit alone", oomVerdict(finalRecord(t, startScript(t, job, api.Limits{}, overrun).ID)), "1 by job-limit of 128M")
	ok(t, "cancel", "--grace", "0", job, filler.Job)
}
