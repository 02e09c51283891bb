//go:build guest

package suite

import (
	"fmt"
	"os"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

// stubborn notes its SIGTERM and works on.
const stubborn = "trap 'echo >termed' TERM; while :; do echo >>laps; sleep 0.05; done"

// cancelSlowly gives a step of the user's a grace that outlasts the test.
func (u user) cancelSlowly(t *testing.T, id string) {
	t.Helper()
	u.busctl("Cancel sa{sv} "+id+" 2 GraceUSec t 8640000000000 NoBlock b true").expect(t, 0)
}

func TestSlowJobsClockRunsUntilItsLastStepIsEmpty(t *testing.T) {
	withService(t)
	member := alice.inGroup(t, "stepmgr")
	for _, suspended := range []bool{false, true} {
		mustSh(t, "rm -f laps termed")
		job := member.stepmgr("job", "create", "--time", "1h", "--grace", "100ms").expect(t, 0).out()
		step := member.stepmgr("run", "--job", job, "--detach", "sh", "-c", stubborn).expect(t, 0).out()
		awaitFile(t, "laps")
		if suspended {
			member.stepmgr("suspend", job).expect(t, 0)
		}
		limit := *status(t, job).JobUsage.WallUSec + 4e6
		_, err := system.Update(t.Context(), api.Target{ID: job}, api.Limits{TimeUSec: &limit}, false)
		must(t, err)
		if suspended {
			member.cancelSlowly(t, step) // It is thawed while main stays frozen.
		} else {
			must(t, callManager(systemBus(t), "Cancel", job, options{"GraceUSec": uint64(3600e6), "NoBlock": true}).Err) // It works on once main is empty.
		}
		equal(t, "the step's signal", finalRecord(t, step).Signal, new(9))
		equal(t, "the job's clock has reached its limit", *finalRecord(t, job).JobUsage.WallUSec >= limit, true)
	}
}

func TestWhatRootSuspendedStaysFrozen(t *testing.T) {
	withService(t)
	job := newJob(t, "--owner", "alice")
	start := func() string {
		mustSh(t, "rm -f laps termed")
		step := alice.stepmgr("run", "--job", job, "--detach", "sh", "-c", stubborn).expect(t, 0).out()
		awaitFile(t, "laps")
		return step
	}

	step := start()
	ok(t, "suspend", step)
	alice.cancelSlowly(t, step)
	equal(t, "killed, and never thawed for a SIGTERM", []any{finalRecord(t, step).Signal, exists("termed")}, []any{9, false})

	// A step that was given a long grace beforehand is frozen with its job.
	step = start()
	alice.cancelSlowly(t, step)
	awaitFile(t, "termed")
	ok(t, "suspend", job)
	laps, err := os.ReadFile("laps")
	must(t, err)
	alice.stepmgr("resume", job).expect(t, 125, "suspended by somebody else")
	alice.stepmgr("cancel", job).expect(t, 0)
	equal(t, "laps since the suspension", mustSh(t, "wc -c <laps"), fmt.Sprint(len(laps)))
}

func TestSIGTERMOutlastsAShortageOfDescriptors(t *testing.T) {
	withService(t)
	step := ok(t, "run", "--detach", "--grace", "1h", "sh", "-c", "trap 'exit 7' TERM; sleep 600 & echo >ready; wait")
	awaitFile(t, "ready")
	ok(t, "update", step, "--time", fmt.Sprint(*status(t, step).Usage.WallUSec/1000+2500, "ms"))
	limit := "prlimit -p " + mustSh(t, "systemctl show -P MainPID stepmgr") + " --nofile="
	mustSh(t, limit+"3:")
	eventually(t, func() error {
		return execShell("journalctl -q -o cat STEPMGR_STEP_ID=" + step + " | grep -q 'cannot send SIGTERM yet'").Run()
	})
	mustSh(t, limit+"524288:")
	record := finalRecord(t, step)
	equal(t, "the end", []any{record.State, record.ExitCode, oomVerdict(record)}, []any{api.Timeout, 7, "none"})
}
