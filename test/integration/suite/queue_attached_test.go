//go:build guest

package suite

import (
	"fmt"
	"os"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

// runQueued starts "run --queue" for a job with an id, which must have to wait.
func runQueued(t *testing.T, id, flags, script string) *process {
	t.Helper()
	p := background(scriptArgs("run --queue --id "+id+" "+flags, script)...)
	eventually(t, func() error {
		record, err := system.Status(t.Context(), api.Target{ID: id})
		if err == nil && record.State != api.Pending {
			err = fmt.Errorf("want it pending, have %s\n%s", asJSON(record), p.stderr.String())
		}
		return err
	})
	return p
}

func TestQueuedRunWaitsAttachedAndCanLeave(t *testing.T) {
	withQueue(t)
	holder := ok(t, "job", "create", "--cpus", "2")
	cancelled := runQueued(t, "dequeued", "", "touch ran")
	ok(t, "cancel", "dequeued")
	cancelled.wait().expect(t, 143, "cancelled while it waited")

	killed := runQueued(t, "abandoned", "", "touch ran")
	must(t, killed.Process.Kill())
	killed.wait()
	equal(t, "the cause", awaitState(t, "abandoned", api.Cancelled).Ending.Cause, api.EndClientGone)

	c := openConsole(t)
	c.press("stepmgr run --queue --id interrupted touch ran\n", "")
	awaitPending(t, "interrupted", api.PendingResources)
	c.press("\x03", "outer> ")
	c.press("echo status $?\n", "status 130")
	awaitState(t, "interrupted", api.Cancelled)

	patient := runQueued(t, "patient", "", "echo attached; exit 5")
	ok(t, "cancel", holder)
	equal(t, "its output", patient.wait().expect(t, 5).out(), "attached")
	equal(t, "ran", exists("ran"), false)
}

func TestSlowQueuedRunOutlastsTheManager(t *testing.T) {
	withQueue(t)
	holder := ok(t, "job", "create", "--cpus", "2")
	named := runQueued(t, "outlasting", "", "echo named >>runs; exit 5")
	numbered := background(scriptArgs("run --queue", "echo numbered >>runs; exit 6")...)
	awaitBoth := func() {
		eventually(t, func() error {
			if pending := queueState(t).Pending; pending != 2 {
				return fmt.Errorf("%d are pending\n%s\n%s", pending, named.stderr.String(), numbered.stderr.String())
			}
			return nil
		})
	}
	awaitBoth()
	crashManager(t)
	awaitBoth()
	mustSh(t, "systemctl restart stepmgr")
	awaitBoth()
	ok(t, "cancel", holder)
	named.wait().expect(t, 5)
	numbered.wait().expect(t, 6)
	equal(t, "runs", mustSh(t, "sort runs | xargs"), "named numbered")
}

func TestStepsQueueForTheirJobsCPUs(t *testing.T) {
	withQueue(t)
	// Two steps at once would fail to make the directory. The nested one needs the CPU that its parent counts as.
	must(t, os.WriteFile("step", []byte("mkdir alone && stepmgr run --queue sh -c 'echo $STEPMGR_JOB_ID >>runs' && rmdir alone"), 0o644))
	job := submit(t, "--cpus 1", "seq 2 | xargs -P 2 -n 1 stepmgr run --queue sh step")
	expectEnd(t, api.Completed, job)
	equal(t, "runs", linesOf("runs"), job+","+job)
}

func TestSlowWaitingStepEndsWithItsJob(t *testing.T) {
	withQueue(t)
	job := ok(t, "job", "create", "--mem", "100M")
	ok(t, "run", "--job", job, "--mem", "60M", "--detach", "sleep", "600")
	stepmgr("run", "--queue", "--job", job, "--mem", "200M", "true").expect(t, 125, "200M")
	waiting := background("run", "--queue", "--job", job, "--step", "second", "--mem", "60M", "touch", "ran")
	equal(t, "what it lacks", awaitPending(t, job+".second", api.PendingResources).Resource, "mem")
	ok(t, "cancel", job)
	waiting.wait().expect(t, 143, "has ended")
	equal(t, "ran", exists("ran"), false)
}
