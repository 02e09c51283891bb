//go:build guest

package suite

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/cli/doctor"
)

// examine runs doctor without its test job, which is the costly part.
func examine(t *testing.T, status int, flags ...string) doctor.Report {
	t.Helper()
	return doctorReport(t, stepmgr(append([]string{"doctor", "--json", "--skip", "test-job"}, flags...)...), status)
}

func doctorReport(t *testing.T, r result, status int) doctor.Report {
	t.Helper()
	return decode[doctor.Report](t, r.expect(t, status).stdout)
}

// doctorFinding returns the finding with that code that mentions the phrase.
func doctorFinding(t *testing.T, r doctor.Report, code doctor.Code, phrase string) doctor.Finding {
	t.Helper()
	at := slices.IndexFunc(r.Findings, func(f doctor.Finding) bool { return f.Code == code && strings.Contains(f.Message, phrase) })
	if at < 0 {
		t.Fatalf("want %s about %q, have %s", code, phrase, asJSON(r.Findings))
	}
	return r.Findings[at]
}

func doctorCodes(r doctor.Report, check string) (codes []doctor.Code) {
	for _, f := range r.Findings {
		if f.Check == check {
			codes = append(codes, f.Code)
		}
	}
	return codes
}

func TestDoctor(t *testing.T) {
	onDemand(t)
	r := doctorReport(t, stepmgr("doctor", "--json"), 0)
	equal(t, "mode", string(r.Mode), mode)
	equal(t, "the test job's findings", doctorCodes(r, "test-job"), nil)
	equal(t, "leftovers", doctorCodes(r, "leftovers"), nil)
	equal(t, "co-mounts found", doctorCodes(r, "co-mounts") != nil, os.Getenv("STEPMGR_TEST_GUEST") == "bullseye-comount")
	if mode != "unified" {
		equal(t, "advice", doctorFinding(t, r, doctor.Code("layout-"+mode), "").Fix, "stepmgr migrate plan")
	}
	equal(t, "promises", len(r.Promises), 5)
	for _, p := range r.Promises {
		equal(t, p.Name, p.Status, doctor.Holds)
	}
	equal(t, "use of cgroup.kill", strings.Contains(r.Promises[1].Mechanism, "cgroup.kill"), !lacks("cgroup.kill"))
	awaitClean(t)

	// A manager that loses all its state leaves a job that nobody owns.
	ok(t, "run", "--detach", "--id", "lost", "--", "sleep", "1000")
	stopOnDemand(t)
	doctorFinding(t, examine(t, 0), doctor.NoManager, "1 live step")
	mustSh(t, "rm /run/stepmgr/steps/* /var/lib/stepmgr/history.db")
	live := newJob(t, "--mem", "64M")
	mustSh(t, "systemctl start stepmgr-leak.slice")
	r = examine(t, 1, "--fix")
	doctorFinding(t, r, doctor.LeakRemoved, "stepmgr-leak.slice")
	equal(t, "leftovers", len(doctorCodes(r, "leftovers")), 2)
	sh(t, strings.TrimSuffix(doctorFinding(t, r, doctor.UnownedProcesses, "stepmgr-lost.slice").Fix, "; stepmgr doctor --fix"))
	eventually(t, func() error {
		if r := stepmgr("doctor", "--fix", "--skip", "test-job"); r.status != 0 {
			return fmt.Errorf("%s", r)
		}
		return nil
	})
	equal(t, "the live job", status(t, live).State, api.Running)
}

func TestSlowDoctorNamesAStuckStep(t *testing.T) {
	onDemand(t)
	mustSh(t, "truncate -s 16M disk && mkfs.ext4 -q disk && mkdir frozen && mount -o loop disk frozen && fsfreeze -f frozen")
	t.Cleanup(func() { mustSh(t, "umount frozen") })
	thaw := func() { sh(t, "fsfreeze -u frozen") }
	t.Cleanup(thaw)
	id := ok(t, "run", "--detach", "--stuck-after", "1s", "--", "touch", "frozen/file")
	pid := status(t, id).Pids[0]
	whySays(t, id, "(touch) is blocked in openat")
	stepmgr("cancel", "--grace", "0", id).expect(t, 125)
	doctorFinding(t, doctorReport(t, alice.stepmgr("doctor", "--json", "--skip", "test-job"), 1), doctor.StepStuck, id)
	stopOnDemand(t)
	equal(t, "fix", doctorFinding(t, examine(t, 1), doctor.StepStuck, fmt.Sprintf("process %d (touch)", pid)).Fix, "stepmgr why "+id)
	thaw()
	awaitGone(t, pid)
	examine(t, 0)
	// The next manager finds it stuck at first, and wait does not wait for that.
	eventually(t, func() error {
		if record := status(t, id); !record.State.Final() {
			return fmt.Errorf("it is %s", record.State)
		}
		return nil
	})
	stepmgr("wait", id).expect(t, 137)
}

func TestSlowDoctorDoesNotBlameTheNodeForItsCaller(t *testing.T) {
	onDemand(t)
	doctorFinding(t, doctorReport(t, stepmgr("run", "--", binary, "doctor", "--json"), 0), doctor.TestJobSkipped, "inside a job")
	bob.stopOwnSystemd(t)
	doctorFinding(t, doctorReport(t, bob.stepmgr("doctor", "--json"), 0), doctor.TestJobSkipped, "this user")
	r := doctorReport(t, alice.login(t, "stepmgr doctor --json"), 0)
	equal(t, "a user's test job ran", doctorCodes(r, "test-job") == nil, !lacks("user-limits"))

	stopOnDemand(t)
	const unit = "/run/systemd/system/stepmgr.service"
	must(t, os.WriteFile(unit, []byte("[Service]\nExecStart="+binary+" daemon\n"), 0o644))
	defer os.Remove(unit)
	doctorFinding(t, doctorReport(t, stepmgr("doctor", "--json"), 0), doctor.ServiceStopped, "stopped")
}

func TestDoctorFindsFaultsOfTheNode(t *testing.T) {
	onDemand(t)
	inNamespace := func(fault string) doctor.Report {
		return doctorReport(t, sh(t, "unshare --mount sh -ec '"+fault+"; stepmgr doctor --json --skip test-job'"), 1)
	}
	must(t, os.MkdirAll("/var/lib/stepmgr", 0o700))
	doctorFinding(t, inNamespace("mount -t tmpfs -o size=64k none /var/lib/stepmgr"), doctor.HistoryFull, "/var/lib/stepmgr")
	r := inNamespace(`mount -t tmpfs -o ro none /var/lib/stepmgr; findmnt -rno TARGET -t cgroup,cgroup2 | xargs -n1 mount -o remount,bind,ro`)
	doctorFinding(t, r, doctor.HistoryUnwritable, "read-only")
	doctorFinding(t, r, doctor.ReadOnly, "/sys/fs/cgroup")

	configure(t, "placement: nowhere\n")
	r = doctorReport(t, stepmgr("doctor", "--json"), 1)
	doctorFinding(t, r, doctor.BadConfig, "placement")
	doctorFinding(t, r, doctor.TestJobFailed, "placement")
	stepmgr("doctor", "--skip", "nothing").expect(t, 125, "no check")
	stepmgr("doctor", "--fix", "--mounts", "/proc/mounts").expect(t, 125, "only one")
}

func TestSlowDoctorFixSparesStartingSteps(t *testing.T) {
	onDemand(t)
	// Reusing one id makes each job's cgroups look like the last one's leftovers.
	jobs := spawn(exec.Command("sh", "-c", "trap 'touch done' EXIT; for i in $(seq 10); do stepmgr run --id again --mem 64M -- true || exit; done"))
	for !exists("done") {
		equal(t, "leftovers", doctorCodes(examine(t, 0, "--fix"), "leftovers"), nil)
	}
	jobs.wait().expect(t, 0)
}
