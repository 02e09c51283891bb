//go:build guest

package suite

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

func TestSystemctlStopIsACancel(t *testing.T) {
	withService(t)
	// It exits 0 at once on SIGTERM, and must still not count as completed.
	const polite = "trap 'exit 0' TERM; sleep 600 & echo >ready$STEPMGR_STEP_ID; wait"
	start := func(job string) api.Record {
		step := startScript(t, job, api.Limits{}, polite)
		awaitFile(t, "ready"+step.ID)
		return step
	}
	stopped := func(id string) {
		t.Helper()
		record := finalRecord(t, id)
		equal(t, id, []any{record.State, record.Ending.Cause, record.ExitCode, oomVerdict(record)}, []any{api.Cancelled, api.EndSystemdStop, 0, "none"})
	}
	for _, unit := range []string{"stepmgr-%s.slice", "stepmgr-%s.scope"} {
		main := start("")
		first, second := start(main.Job), start(main.Job)
		mustSh(t, "timeout 60 systemctl stop "+*first.Unit)
		stopped(first.ID)
		equal(t, "its sibling", status(t, second.ID).State, api.Running)
		mustSh(t, "timeout 60 systemctl stop "+fmt.Sprintf(unit, main.Job))
		stopped(second.ID)
		stopped(main.ID)
	}

	// A stop that was asked for while no manager ran is found by the next.
	main := start("")
	mustSh(t, "systemctl stop stepmgr.socket stepmgr.service; systemctl stop --no-block "+*main.Unit+"; timeout 60 systemctl start stepmgr")
	stopped(main.ID)
}

func TestSystemctlKillLeavesTheManagerRight(t *testing.T) {
	withService(t)
	job := newJob(t)
	termed := startScript(t, job, api.Limits{}, "exec sleep 600")
	mustSh(t, "systemctl kill "+*termed.Unit)
	record := finalRecord(t, termed.ID)
	equal(t, "after SIGTERM", []any{record.State, record.Signal, oomVerdict(record)}, []any{api.StateFailed, 15, "none"})

	// SIGKILL takes the anchor too. What went with it is unknown, and is not made up.
	run := background("run", "--job", job, "--step", "attached", "sh", "-c", "echo >ready; exec sleep 600")
	awaitFile(t, "ready")
	mustSh(t, "systemctl kill -s KILL stepmgr-"+job+"-attached.scope")
	run.wait().expect(t, 137)
	equal(t, "attached", status(t, job+".attached").State, api.StateFailed)

	detached := startScript(t, job, api.Limits{}, "exec sleep 600")
	mustSh(t, "systemctl kill -s KILL stepmgr-"+job+".slice")
	stepmgr("wait", job).expect(t, 125, "killed from outside")
	if record = finalRecord(t, detached.ID); record.State == api.Completed || record.State == api.OutOfMemory || record.ExitCode != nil {
		t.Fatal(asJSON(record))
	}
}

func TestSystemctlFreezeLeavesTheManagerRight(t *testing.T) {
	withService(t)
	main := startScript(t, "", api.Limits{}, "exec sleep 600")
	step := startScript(t, main.Job, api.Limits{}, "exec sleep 600")
	slice := "stepmgr-" + main.Job + ".slice"
	if r := sh(t, "systemctl freeze "+*step.Unit); mode != "unified" {
		// systemd cannot freeze here, and nothing changes.
		equal(t, "after a refused freeze", []any{r.status, status(t, step.ID).State}, []any{1, api.Running})
		ok(t, "cancel", main.Job)
		return
	}
	awaitState(t, step.ID, api.Suspended)
	mustSh(t, "systemctl thaw "+*step.Unit)
	awaitState(t, step.ID, api.Running)

	mustSh(t, "systemctl freeze "+slice)
	awaitState(t, main.ID, api.Suspended)
	stepmgr("run", "--job", main.Job, "true").expect(t, 125, "suspended")
	ok(t, "resume", main.Job)
	equal(t, "systemd's view", mustSh(t, "systemctl show -P FreezerState "+slice), "running")

	mustSh(t, "systemctl freeze "+slice)
	ok(t, "cancel", "--grace", "1s", step.ID)
	ok(t, "cancel", "--grace", "10m", main.Job)
	equal(t, "it got its notice", status(t, main.Job).Signal, new(15))
}

func TestSlowServiceStatusJournalAndReload(t *testing.T) {
	withService(t)
	job := newJob(t)
	step := startScript(t, job, api.Limits{}, "exec sleep 600")
	eventually(t, func() error {
		if line := mustSh(t, "systemctl show -P StatusText stepmgr"); line != "1 job, 2 steps" {
			return fmt.Errorf("the status line is %q", line)
		}
		return nil
	})
	ok(t, "cancel", step.ID)
	eventually(t, func() error {
		if entries := mustSh(t, "journalctl -o cat STEPMGR_JOB_ID="+job+" STEPMGR_STEP_ID="+step.ID+" STEPMGR_STATE=cancelled"); !strings.Contains(entries, "SIGTERM") {
			return fmt.Errorf("the journal has %q", entries)
		}
		return nil
	})

	configure(t, "defaults:\n  grace: 7s\n")
	grace := func() uint64 { return *startScript(t, "", api.Limits{}, "true").Limits.GraceUSec }
	equal(t, "grace", grace(), 7_000_000)
	for text, phrase := range map[string]string{"defaults: {grace: 1s, graze: 2s}": `"defaults.graze"`, "defaults: {grace: soon}": "defaults.grace"} {
		mustSh(t, "echo '"+text+"' >"+configFile)
		stepmgr("daemon", "--check").expect(t, 125, phrase)
		sh(t, "systemctl reload stepmgr").expect(t, 1)
		equal(t, "grace after a failed reload", grace(), 7_000_000)
	}
	// Nor does a bad file leave live jobs without a manager.
	mustSh(t, "systemctl restart stepmgr")
	equal(t, "grace after a restart", grace(), 7_000_000)
}

// busAnswers waits for the API.
func busAnswers(t *testing.T, about string) {
	t.Helper()
	eventually(t, func() error {
		if r := sh(t, "busctl --auto-start=no call org.stepmgr1 /org/stepmgr1 org.stepmgr1.Manager ListSteps"); !strings.Contains(r.stdout, about) {
			return fmt.Errorf("%s", r)
		}
		return nil
	})
}

// The jobs start under an on-demand manager, before the package is there.
func TestSlowJobsOutliveInstallRestartsAndUpgrade(t *testing.T) {
	onDemand(t)
	run := background("run", "--id", "steady", "--mem", "64M", "sh", "-c", "mkfifo go; echo $$ >ready; read x <go; exit 3")
	task := awaitPID(t, "ready")
	detached := startScript(t, "steady", api.Limits{}, "mkfifo go2; read x <go2; exit 4")

	for _, action := range []string{
		"dpkg -i " + debianPackage(t),
		"systemctl restart stepmgr",
		"systemctl stop stepmgr.socket stepmgr.service && systemctl start stepmgr",
		"systemctl restart dbus && systemctl restart systemd-logind",
		// The same files under a higher version.
		"dpkg-deb -R " + debianPackage(t) + " next && sed -i 's/^Version: .*/Version: 999/' next/DEBIAN/control && dpkg-deb -Znone -b next next.deb && dpkg -i next.deb",
	} {
		before := mustSh(t, "systemctl show -P MainPID stepmgr")
		mustSh(t, action)
		if after := mustSh(t, "systemctl show -P MainPID stepmgr"); (after == before) != strings.Contains(action, "dbus") {
			t.Fatalf("after %s, the manager is %s and was %s", action, after, before)
		}
		busAnswers(t, detached.ID)
		equal(t, "tasks after "+action, []bool{alive(task), alive(detached.Pids[0])}, []bool{true, true})
	}
	equal(t, "the on-demand manager", sh(t, "systemctl is-active stepmgr-ondemand").out(), "inactive")
	mustSh(t, "echo >go2")
	stepmgr("wait", detached.ID).expect(t, 4)
	mustSh(t, "echo >go")
	if r := run.wait().expect(t, 3); r.stderr != "" {
		t.Fatal(r)
	}
}

// overrideService adds lines to the service's unit until the test ends.
func overrideService(t *testing.T, lines string) {
	t.Helper()
	const apply = "systemctl daemon-reload && systemctl restart stepmgr"
	mustSh(t, "mkdir -p /run/systemd/system/stepmgr.service.d; cat >/run/systemd/system/stepmgr.service.d/test.conf <<'END'\n[Service]\n"+lines+"\nEND\n"+apply)
	t.Cleanup(func() { mustSh(t, "rm -r /run/systemd/system/stepmgr.service.d; "+apply) })
}

func TestSlowWatchdogReplacesAHungManager(t *testing.T) {
	withService(t)
	overrideService(t, "WatchdogSec=4\nWatchdogSignal=SIGKILL")
	step := startScript(t, "", api.Limits{}, "exec sleep 600")
	hung := mustSh(t, "systemctl show -P MainPID stepmgr")
	mustSh(t, "kill -STOP "+hung)
	ok(t, "cancel", step.Job)
	equal(t, "restarts", mustSh(t, "systemctl show -P NRestarts stepmgr"), "1")
}

func TestSlowKernelWithoutPidfdsOrClone3(t *testing.T) {
	withService(t)
	overrideService(t, "SystemCallFilter=~pidfd_open pidfd_send_signal clone3\nSystemCallErrorNumber=ENOSYS")
	job := newJob(t, "--grace", "200ms")
	step := startScript(t, job, api.Limits{}, "trap '' TERM; sleep 600 & mkfifo go; echo >ready; read x <go; exit 3")
	run := background("run", "--job", job, "--step", "orphan", "sh", "-c", "echo >ready2; exec sleep 600")
	awaitFile(t, "ready")
	awaitFile(t, "ready2")
	mustSh(t, "systemctl restart stepmgr")
	equal(t, "pidfds held", sh(t, "ls -l /proc/$(systemctl show -P MainPID stepmgr)/fd | grep -c pidfd").out(), "0")
	mustSh(t, "echo >go")
	stepmgr("wait", step.ID).expect(t, 3, "1 straggler")
	must(t, run.Process.Kill())
	run.wait()
	equal(t, "cause", finalRecord(t, job+".orphan").Ending.Cause, api.EndClientGone)
}
