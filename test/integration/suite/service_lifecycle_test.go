//go:build guest

package suite

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

func TestDetachedSteps(t *testing.T) {
	withService(t)
	job := newJob(t)
	must(t, os.WriteFile("out", []byte("from an earlier run\n"), 0o644))
	step := ok(t, "run", "--job", job, "--step", "solve", "-n", "2", "--detach", "-o", "out", "-e", "err", "sh", "-c",
		`trap 'echo out$STEPMGR_TASK_ID; echo err >&2; exit $((STEPMGR_TASK_ID + 3))' USR1; sleep 600 & echo >ready$STEPMGR_TASK_ID; wait`)
	equal(t, "id", step, job+".solve")
	awaitFile(t, "ready0")
	awaitFile(t, "ready1")
	stepmgr("wait", "--timeout", "100ms", step).expect(t, 125, "has not ended within 100ms")
	stepmgr("signal", step, "NOPE").expect(t, 125, "not a signal")
	ok(t, "signal", step, "usr1")
	stepmgr("wait", step).expect(t, 4)
	stepmgr("wait", step).expect(t, 4)
	equal(t, "output", mustSh(t, "sort out; cat err"), "out0\nout1\nerr\nerr")

	stepmgr("run", "--job", job, "--detach", "no-such-command").expect(t, 127, "not found")
	stepmgr("run", "--job", job, "--detach", "-o", "/no/dir/out", "touch", "ran").expect(t, 125, "cannot open the output file")
	equal(t, "ran", exists("ran"), false)
}

func TestCoreSuspendStopsTasksAndClock(t *testing.T) {
	withService(t)
	job := newJob(t)
	step := startScript(t, job, api.Limits{}, "trap 'exit 7' TERM; while :; do echo >>laps; sleep 0.01; done")
	// CPU time cannot show that the work has stopped: before Linux 6.1, the v1
	// freezer lets a sleeper's timer wake it in the kernel, and that is charged.
	laps := func() int {
		data, err := os.ReadFile("laps")
		must(t, err)
		return len(data)
	}
	awaitFile(t, "laps")
	ok(t, "suspend", job)
	lapsWhenFrozen := laps()
	frozen := awaitState(t, step.ID, api.Suspended)
	if lacks("cgroup2") {
		equal(t, "freezer", mustSh(t, "cat /sys/fs/cgroup/freezer/$(sed -n 's/.*freezer.*://p' /proc/"+strconv.Itoa(step.Pids[0])+"/cgroup)/freezer.state"), "FROZEN")
	} else {
		contains(t, mustSh(t, "cat $(findmnt -rn -t cgroup2 -o TARGET)"+step.Cgroup+"/cgroup.events"), "frozen 1")
	}
	stepmgr("run", "--job", job, "true").expect(t, 125, "suspended", "stepmgr resume")
	mustSh(t, "systemctl restart stepmgr")
	later := status(t, step.ID)
	equal(t, "state, clock and laps", []any{later.State, later.Usage.WallUSec, laps()}, []any{api.Suspended, frozen.Usage.WallUSec, lapsWhenFrozen})
	equal(t, "CPU time is kept", *later.Usage.CPUUSec >= *frozen.Usage.CPUUSec, true)
	ok(t, "resume", job)
	equal(t, "state", status(t, step.ID).State, api.Running)
	eventually(t, func() error {
		if laps() == lapsWhenFrozen {
			return errors.New("the work has not gone on")
		}
		return nil
	})

	// A suspended step is thawed to take its notice.
	ok(t, "suspend", step.ID)
	ok(t, "cancel", "--grace", "10m", step.ID)
	equal(t, "exit code", status(t, step.ID).ExitCode, new(7))
}

func TestSlowTimeLimitDoesNotCountSuspension(t *testing.T) {
	withService(t)
	const limit = 3 * time.Second
	main := startScript(t, "", api.Limits{TimeUSec: new(uint64(limit.Microseconds()))}, "exec sleep 600")
	other := startScript(t, main.Job, api.Limits{}, "exec sleep 600")
	must(t, system.Suspend(t.Context(), api.Target{ID: main.Job}))
	// This one's whole life passes while the first is suspended.
	stepmgr("run", "--time", limit.String(), "sleep", "600").expect(t, 124)
	equal(t, "state", status(t, main.Job).State, api.Suspended)
	ok(t, "resume", main.Job)
	stepmgr("wait", main.Job).expect(t, 124, "time limit of 3s")
	stepmgr("wait", other.ID).expect(t, 124, "its job reached")
}

func TestCoreUpdate(t *testing.T) {
	withService(t)
	job := newJob(t, "--mem", "64M", "--cpuset", "0", "--cpu-quota", "50", "--pids", "20")
	step := startScript(t, job, api.Limits{}, "dd if=/dev/zero bs=12M count=1 | (head -c1 >/dev/null; echo >ready; sleep 600)")
	awaitFile(t, "ready")
	for _, c := range []struct{ id, flags, job, step string }{
		{job, "--mem 128M --swap 8M --cpuset 0-1 --cpu-quota 150 --pids 40", "mem=128M swap=8M cpus=0-1 quota=150000 pids=42", "mem=128M swap=8M cpus=0-1 quota=150000 pids=40"},
		{step.ID, "--mem 48M", "mem=128M swap=8M cpus=0-1 quota=150000 pids=42", "mem=48M swap=0M cpus=0-1 quota=150000 pids=40"},
		{job, "--mem 40M --cpuset 1 --cpu-quota 60", "mem=40M swap=8M cpus=1 quota=60000 pids=42", "mem=40M swap=0M cpus=1 quota=60000 pids=40"},
	} {
		ok(t, append([]string{"update", c.id}, strings.Fields(c.flags)...)...)
		equal(t, "job after "+c.flags, kernelLimits(t, sliceOf(job)), c.job)
		equal(t, "step after "+c.flags, kernelLimits(t, step.Cgroup), c.step)
	}
	stepmgr("update", job, "--pids", "10", "--mem", "4M").expect(t, 125, "in use")
	stepmgr("update", step.ID, "--mem", "1G").expect(t, 125, "more than the job's")
	stepmgr("update", job).expect(t, 125, "nothing to update")
	mustSh(t, "systemctl daemon-reload")
	equal(t, "job in the end", kernelLimits(t, sliceOf(job)), "mem=40M swap=8M cpus=1 quota=60000 pids=42")
	equal(t, "the record", status(t, step.ID).Limits.MemoryBytes, new(uint64(40<<20)))
	ok(t, "update", step.ID, "--time", "1ms")
	equal(t, "state", finalRecord(t, step.ID).State, api.Timeout)
}

func TestSlowFailedUpdateChangesNothing(t *testing.T) {
	withService(t)
	restriction, undo, flags := "AllowedCPUs=0", "AllowedCPUs=0-1", []string{"--cpuset", "1"}
	if mode != "unified" {
		restriction, undo, flags = "CPUQuota=70%", "CPUQuota=", []string{"--cpu-quota", "90"}
	}
	job := newJob(t, "--mem", "64M", "--cpuset", "0", "--cpu-quota", "50", "--pids", "20")
	mustSh(t, "systemctl set-property --runtime stepmgr.slice "+restriction)
	defer mustSh(t, "systemctl set-property --runtime stepmgr.slice "+undo+" && systemctl revert stepmgr.slice")
	before := kernelLimits(t, sliceOf(job))
	stepmgr(append([]string{"update", job, "--mem", "128M"}, flags...)...).expect(t, 125, flags[0]+" cannot be enforced")
	equal(t, "limits", kernelLimits(t, sliceOf(job)), before)
	equal(t, "systemd's", mustSh(t, "systemctl show -P MemoryMax stepmgr-"+job+".slice"), "67108864")
	equal(t, "the record", status(t, job).Limits.MemoryBytes, new(uint64(64<<20)))
}

func TestOOMInAnAdoptedProcessMarksOnlyExtern(t *testing.T) {
	withService(t)
	quietKernel(t)
	main := startScript(t, "", megabytes(24), "mkfifo end; echo >ready; read x <end")
	sibling := startScript(t, main.Job, api.Limits{}, "mkfifo end2; echo >ready2; read x <end2")
	login := spawn(execShell("mkfifo go; echo >ready3; read x <go; " + overrun + "; echo >over; exec sleep 600"))
	for _, file := range []string{"ready", "ready2", "ready3"} {
		awaitFile(t, file)
	}
	ok(t, "adopt", main.Job, strconv.Itoa(login.Process.Pid))
	mustSh(t, "echo >go")
	awaitFile(t, "over")
	mustSh(t, "echo >end2")
	finalRecord(t, sibling.ID)
	mustSh(t, "echo >end")
	stepmgr("wait", main.Job).expect(t, 0)
	login.wait().expect(t, 143)
	var steps []string
	for _, step := range status(t, main.Job).Steps {
		steps = append(steps, fmt.Sprintf("%s %s %s", step.Step, step.State, oomVerdict(step)))
	}
	equal(t, "steps", steps, []string{"main completed none", "0 completed none", "extern out-of-memory 1 by job-limit of 24M"})
}

// This is what gives Slurm its false verdicts on v1, where removal notifies too.
func TestSlowHundredCleanJobsWithAnAdoptedProcess(t *testing.T) {
	withService(t)
	inParallel(t, 100, 4, func(i int) error {
		login := exec.Command("sleep", "600")
		if err := login.Start(); err != nil {
			return err
		}
		defer login.Wait() //nolint:errcheck // It is killed with its job.
		started, err := system.Start(t.Context(), api.StepSpec{Limits: megabytes(32), Command: api.Texts("sleep", "600")})
		if err != nil {
			return err
		}
		job := api.Target{ID: started.Record.Job}
		if _, err := system.Adopt(t.Context(), job, login.Process.Pid); err != nil {
			return err
		}
		// Half end by themselves, and half are cancelled.
		want := "main failed none; extern completed none; "
		if i%2 == 0 {
			err = system.Signal(t.Context(), api.Target{ID: started.Record.ID}, 15)
		} else {
			want = "main cancelled none; extern cancelled none; "
			_, err = system.Cancel(t.Context(), job, nil)
		}
		if err == nil {
			_, err = system.Wait(t.Context(), job, nil)
		}
		record, errStatus := system.Status(t.Context(), job)
		got := ""
		for _, step := range record.Steps {
			got += fmt.Sprintf("%s %s %s; ", step.Step, step.State, oomVerdict(step))
		}
		if got != want || err != nil || errStatus != nil {
			return fmt.Errorf("want %q, have %q (%w, %w)", want, got, err, errStatus)
		}
		return nil
	})
	must(t, leftovers())
	expectNoBusyInJournal(t)
}

func expectNoBusyInJournal(t *testing.T) {
	t.Helper()
	if lines := sh(t, "journalctl -q -o cat -u stepmgr | grep -i 'resource busy'").out(); lines != "" {
		t.Fatal(lines)
	}
}

func TestSlowTwentyCancelsOfTwoHundredProcesses(t *testing.T) {
	withService(t)
	inParallel(t, 20, 2, func(i int) error {
		id := fmt.Sprint("crowd", i)
		if r := sh(t, "mkfifo never"+id+" ready"+id); r.status != 0 {
			return fmt.Errorf("%s", r)
		}
		// Forks without exec, which an emulated guest makes quickly. Half ignore their notice.
		script := `[ $1 = 1 ] && trap '' TERM; n=1; while [ $n -lt 200 ]; do n=$((n+1)); read x <never$0 & done; echo >ready$0; wait`
		run := background("run", "--id", id, "--mem", "256M", "--grace", "200ms", "sh", "-c", script, id, strconv.Itoa(i%2))
		if _, err := os.ReadFile("ready" + id); err != nil {
			return err
		}
		before, err := system.Status(t.Context(), api.Target{ID: id})
		if err != nil || *before.Usage.Pids != 200 {
			return fmt.Errorf("want 200 processes in %s (%w)", asJSON(before), err)
		}
		after, err := system.Cancel(t.Context(), api.Target{ID: id}, nil)
		r := run.wait()
		if err != nil || after.State != api.Cancelled || oomVerdict(after) != "none" || strings.Count(r.stderr, "\n") != 1 || !strings.Contains(r.stderr, "cancelled") {
			return fmt.Errorf("%s\n%s (%w)", r, asJSON(after), err)
		}
		return nil
	})
	must(t, leftovers())
	expectNoBusyInJournal(t)
}

func TestAdoptRefusals(t *testing.T) {
	withService(t)
	job := newJob(t)
	other := startScript(t, newJob(t), api.Limits{}, "exec sleep 600")
	for pid, phrase := range map[string]string{
		"1":                         "belongs to the system",
		"2":                         "belongs to the system",
		"4000000":                   "no live process",
		strconv.Itoa(other.Pids[0]): "inside another job",
		strconv.Itoa(procStat(other.Pids[0]).PPID):     "part of stepmgr",
		mustSh(t, "systemctl show -P MainPID stepmgr"): "part of stepmgr",
	} {
		stepmgr("adopt", job, pid).expect(t, 125, phrase)
	}
	equal(t, "steps", len(status(t, job).Steps), 1)
}

func TestEventsAndSelection(t *testing.T) {
	withService(t)
	events := background("events", "--json")
	defer events.wait()
	defer events.Process.Kill() //nolint:errcheck // It runs until killed.
	eventually(t, func() error {
		if ok(t, "run", "--id", "probe", "true"); events.stdout.String() == "" {
			return fmt.Errorf("no events yet")
		}
		return nil
	})
	hers, his := newJob(t, "--owner", "alice"), newJob(t, "--owner", "bob")
	step := startScript(t, hers, api.Limits{}, "exec sleep 600")
	ok(t, "suspend", step.ID)
	ids := func(flags ...string) (listed []string) {
		for _, record := range decode[[]api.Record](t, ok(t, append([]string{"list", "--json"}, flags...)...)) {
			listed = append(listed, record.ID)
		}
		return listed
	}
	equal(t, "by user", ids("--user", "alice"), []string{hers + ".main", step.ID})
	equal(t, "by state", ids("--state", "suspended"), []string{step.ID})
	ok(t, "cancel", "--state", "suspended")
	ok(t, "cancel", "--user", "alice")
	equal(t, "left", ids(), []string{his + ".main"})

	eventually(t, func() error {
		var seen []string
		for line := range strings.Lines(events.stdout.String()) {
			if event := decode[api.Event](t, line); event.Record.Job == hers {
				seen = append(seen, fmt.Sprintf("%s %s %s", event.Type, event.Record.Step, event.Record.State))
			}
		}
		const want = "JobNew main running, StepNew main running, StepNew 0 running, StepChanged 0 suspended, StepChanged 0 completing, " +
			"StepFinished 0 cancelled, StepChanged main completing, StepFinished main cancelled, JobFinished main cancelled"
		if got := strings.Join(seen, ", "); got != want {
			return fmt.Errorf("events: %s", got)
		}
		return nil
	})
}
