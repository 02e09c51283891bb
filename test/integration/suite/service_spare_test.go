//go:build guest

package suite

import (
	"fmt"
	"os"
	"strconv"
	"syscall"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

func awaitScope(t *testing.T, unit string, wanted bool) {
	t.Helper()
	eventually(t, func() error {
		if exists("/run/systemd/transient/"+unit) != wanted {
			return fmt.Errorf("%s: want it to exist: %v", unit, wanted)
		}
		return nil
	})
}

// awaitActive gives up soon enough for the next step to follow briskly.
func awaitActive(unit string) error {
	return execShell("timeout 2 sh -c 'until systemctl -q is-active " + unit + "; do sleep 0.1; done'").Run()
}

func TestScopeMadeInAdvanceChangesNothingThatAStepSees(t *testing.T) {
	withService(t)
	quietKernel(t)
	job := newJob(t, "--id", "brisk", "--cpuset", "0-1")
	next := 0
	run := func(status int, args ...string) api.Record {
		t.Helper()
		stepmgr(append([]string{"run", "--job", job, "--report", "report"}, args...)...).expect(t, status)
		record := report(t, "report")
		equal(t, "the step's number", record.Step, strconv.Itoa(next))
		next++
		return record
	}
	// withSpare runs short steps until the next one's scope is there.
	withSpare := func() (unit string) {
		t.Helper()
		eventually(t, func() error {
			run(0, "true")
			unit = fmt.Sprintf("stepmgr-brisk-%d.scope", next)
			return awaitActive(unit)
		})
		return unit
	}

	withSpare()
	stepmgr("status", fmt.Sprint(job, ".", next)).expect(t, 125, "has no step")
	equal(t, "live steps", len(decode[[]api.Record](t, ok(t, "list", "--json"))), 1)
	equal(t, "its verdict", oomVerdict(run(137, "--mem", "8M", "sh", "-c", overrun)), "1 by step-limit of 8M")
	withSpare()
	ok(t, "update", job, "--cpuset", "1")
	run(0, "grep", "-q", "Cpus_allowed_list:.1$", "/proc/self/status")
	withSpare()
	run(0, "--grace", "1h", "sh", "-c", "systemctl show -P TimeoutStopUSec stepmgr-brisk-${STEPMGR_STEP_ID#*.}.scope | grep -q ^1h")
	withSpare()
	run(0, "--detach", "true")
	for _, upset := range []string{"stop UNIT", "kill -s KILL UNIT", "kill -s KILL stepmgr"} {
		t.Setenv("UNIT", withSpare())
		sh(t, "set -- "+upset+"; systemctl ${*/UNIT/$UNIT}")
		run(3, "sh", "-c", "exit 3")
	}
	awaitScope(t, withSpare(), false)
	withSpare() // The job's end takes this one along.
}

func TestFullJobGetsNoScopeInAdvance(t *testing.T) {
	withService(t)
	// Both jobs run the same steps, the full one first, so its scope would come first too.
	full, roomy := newJob(t, "--id", "full", "--mem", "32M"), newJob(t, "--id", "roomy", "--mem", "32M")
	t.Cleanup(func() { os.Remove(ballast) }) //nolint:errcheck // The leak check follows.
	ok(t, "run", "--job", full, "fallocate", "-l", "30M", ballast)
	ok(t, "run", "--job", roomy, "true")
	next := 1
	eventually(t, func() error {
		for _, job := range []string{full, full, roomy, roomy} {
			ok(t, "run", "--job", job, "true")
		}
		next += 2
		return awaitActive(fmt.Sprintf("stepmgr-roomy-%d.scope", next))
	})
	equal(t, "a scope in the full job", exists(fmt.Sprintf("/run/systemd/transient/stepmgr-full-%d.scope", next)), false)
}

func TestLostLauncherIsReplaced(t *testing.T) {
	withService(t)
	running := startScript(t, "", api.Limits{}, "exec sleep 600")
	launcher, err := strconv.Atoi(mustSh(t, "pgrep -P $(systemctl show -P MainPID stepmgr) -x "+hold.LauncherName))
	must(t, err)
	must(t, syscall.Kill(launcher, syscall.SIGKILL))
	ok(t, "run", "true")
	equal(t, "its earlier step", status(t, running.ID).State, api.Running)
	ok(t, "cancel", running.Job)
}
