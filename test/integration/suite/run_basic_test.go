//go:build guest

package suite

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

func TestCoreRunNamesTheLimitAndLeavesNothing(t *testing.T) {
	onDemand(t)
	r := stepmgr("run", "--mem", "64M", "--report", "r.json", "--", "sh", "-c",
		"cat /proc/self/cgroup >where; systemctl show -P Delegate stepmgr-$STEPMGR_JOB_ID.scope >delegate; exec 2>&-; dd if=/dev/zero of=/dev/null bs=200M count=1; exit 0")
	must(t, leftovers()) // At once, not eventually.
	r.expect(t, 137, "a process was OOM-killed", "job's memory limit of 64M")
	if r.stdout != "" || strings.Count(r.stderr, "\n") != 1 {
		t.Fatalf("want one line on stderr and nothing else from %s", r)
	}
	record := report(t, "r.json")
	equal(t, "state", record.State, api.OutOfMemory)
	equal(t, "exit code", record.ExitCode, new(0))
	equal(t, "oom", oomVerdict(record), "1 by job-limit of 64M")
	equal(t, "mode and placement", []string{record.Mode, record.Placement}, []string{mode, "systemd"})
	equal(t, "cgroup", record.Cgroup, fmt.Sprintf("/stepmgr.slice/stepmgr-%[1]s.slice/stepmgr-%[1]s.scope/payload", record.Job))
	equal(t, "task in that cgroup", strings.Contains(awaitFile(t, "where"), record.Cgroup), true)
	equal(t, "Delegate", awaitFile(t, "delegate"), "yes")
	equal(t, "peak is null only where the kernel lacks it", record.Usage.MemoryPeakBytes == nil, lacks("memory.peak") && mode == "unified")

	eventually(t, func() error {
		if units := mustSh(t, "systemctl list-units --all --plain --no-legend 'stepmgr*'"); units != "" {
			return fmt.Errorf("the idle manager has not gone: %s", units)
		}
		return nil
	})
	equal(t, "the record, from the next manager", status(t, record.ID), record)
	ok(t, "run", "--report", "next.json", "true")
	if next := report(t, "next.json").Job; next == record.Job {
		t.Fatalf("job number %s was used again", next)
	}
}

func TestExitStatuses(t *testing.T) {
	onDemand(t)
	must(t, os.WriteFile("plain", []byte("exit 7\n"), 0o755))
	must(t, os.WriteFile("data", nil, 0o644))
	for _, c := range []struct {
		args   []string
		status int
		state  api.State
		stderr string
	}{
		{[]string{"true"}, 0, api.Completed, ""},
		{[]string{"sh", "-c", "exit 3"}, 3, api.StateFailed, ""},
		{[]string{"sh", "-c", "kill -SEGV $$"}, 139, api.StateFailed, ""},
		{[]string{"./plain"}, 7, api.StateFailed, ""},
		{[]string{"no-such-command"}, 127, api.StateFailed, "not found"},
		{[]string{"./data"}, 126, api.StateFailed, "permission denied"},
		{[]string{"-n", "3", "sh", "-c", "exit $((STEPMGR_TASK_ID == 1 ? 9 : 2))"}, 9, api.StateFailed, "task 1 with exit code 9"},
		{[]string{"--time", "300ms", "sleep", "600"}, 124, api.Timeout, "time limit of 300ms"},
		{[]string{"--pids", "1", "sleep", "0"}, 0, api.Completed, ""},
	} {
		r := stepmgr(append([]string{"run", "--report", "r.json"}, c.args...)...).expect(t, c.status, c.stderr)
		if (c.stderr == "") != (r.stderr == "") {
			t.Fatalf("stderr is for news only: %s", r)
		}
		equal(t, r.command, report(t, "r.json").State, c.state)
	}
}

func TestTasksInheritEverything(t *testing.T) {
	onDemand(t)
	const probe = `sh -c 'cat; pwd; umask; ulimit -Sn; echo "$ODD" "$0" >&7; grep -E "^(SigIgn|SigBlk|Groups|Threads)" /proc/self/status; ls /proc/self/fd' "$(printf 'a\377b')"`
	const setup = `umask 027; ulimit -Sn 777; trap '' HUP; export ODD=$'x\xfe y'; exec 7>&1; echo input | `
	equal(t, "what a task sees", []byte(mustSh(t, setup+"stepmgr run -- "+probe)), []byte(mustSh(t, setup+probe)))

	lines := strings.Split(ok(t, "run", "--id", "env", "-n", "2", "sh", "-c", `echo $STEPMGR_JOB_ID $STEPMGR_STEP_ID $STEPMGR_TASK_ID`), "\n")
	slices.Sort(lines)
	equal(t, "variables", lines, []string{"env env.main 0", "env env.main 1"})
}

func TestCoreNestedRunIsAStepOfTheSameJob(t *testing.T) {
	onDemand(t)
	stepmgr("run", "--id", "outer", "--mem", "64M", "sh", "-c", `
		env -i `+binary+` run --mem 16M -- sh -c 'echo $STEPMGR_STEP_ID >first'
		stepmgr run --mem 1G true 2>greedy
		stepmgr run --id escape true 2>escape
		stepmgr run --step left --detach sleep 600`).expect(t, 0)
	equal(t, "the step's id", awaitFile(t, "first"), "outer.0")
	contains(t, awaitFile(t, "greedy"), "more than the job's 64M")
	contains(t, awaitFile(t, "escape"), "inside job outer")
	var steps []string
	for _, step := range status(t, "outer").Steps {
		steps = append(steps, fmt.Sprintf("%s %s %dM", step.ID, step.State, *step.Limits.MemoryBytes>>20))
	}
	equal(t, "steps", steps, []string{"outer.main completed 64M", "outer.0 completed 16M", "outer.left cancelled 64M"})
}

func TestAwkwardIDsDoNotCollide(t *testing.T) {
	onDemand(t)
	long := "a" + strings.Repeat("-+", 31)
	newJob(t, "--id", "42")
	ok(t, "run", "--job", "42", "--detach", "sleep", "600")
	ok(t, "run", "--id", "42-0", "true")
	newJob(t, "--id", long+"x")
	ok(t, "run", "--id", long+"y", "true")
	ok(t, "run", "--job", long+"x", "--step", long, "true")
	stepmgr("run", "--id", "42", "touch", "ran").expect(t, 125, "still live")
	equal(t, "step 42.0", status(t, "42.0").State, api.Running)
	equal(t, "ran", exists("ran"), false)

	live := decode[[]api.Record](t, ok(t, "list", "--json"))
	equal(t, "live steps", len(live), 3)
	contains(t, ok(t, "list"), "42.0", "sleep 600", "3 steps listed")
	contains(t, ok(t, "list", "--all"), "42-0.main", "completed")
}

func TestBadRequestsAreRefusedAndRunNothing(t *testing.T) {
	onDemand(t)
	for flags, phrases := range map[string][]string{
		"--mem 12X":               {`"12X" is not a size`, "such as 512M"},
		"--mem=-1":                {"not a size"},
		"--mem 10B":               {"1M or more"},
		"--time 1:2:3:4":          {"not a time limit", "H:M:S"},
		"--grace 10":              {"not a duration", "unit"},
		"--id ../x":               {"bad job id", "letters, digits"},
		"--id=":                   {"bad job id"},
		"--id u7":                 {"choose another"},
		"--cpuset 3-1":            {"runs backwards", "1-3"},
		"--cpuset 0,64":           {"no CPU 64", "choose from 0-1"},
		"--swap 1G":               {"give --mem too"},
		"--pids 1 -n 2":           {"do not fit"},
		"--job nowhere":           {"no job nowhere", "stepmgr list"},
		"--report /no/such/dir/x": {"--report", "may write"},
		"--memory 1G":             {"unknown flag", "--help"},
	} {
		stepmgr(slices.Concat([]string{"run"}, strings.Fields(flags), []string{"--", "touch", "ran"})...).expect(t, 125, phrases...)
		equal(t, "ran after "+flags, exists("ran"), false)
	}
}

func TestSlowRacingFirstClientsShareOneManager(t *testing.T) {
	onDemand(t)
	stopOnDemand(t)
	inParallel(t, 6, 6, func(int) error {
		if r := stepmgr("run", "true"); r.status != 0 || r.stderr != "" {
			return fmt.Errorf("%s", r)
		}
		return nil
	})
}
