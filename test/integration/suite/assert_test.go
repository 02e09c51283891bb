//go:build guest

package suite

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

// overrun is a command that no limit below 200M survives.
const overrun = "dd if=/dev/zero of=/dev/null bs=200M count=1"

func contains(t testing.TB, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Fatalf("want %q in:\n%s", phrase, text)
		}
	}
}

// oomVerdict is "null", "none", or such as "1 by job-limit of 64M".
func oomVerdict(r api.Record) string {
	switch {
	case r.OOM == nil:
		return "null"
	case r.OOM.Kills == 0 && r.OOM.Cause == nil:
		return "none"
	case r.OOM.LimitBytes == nil:
		return fmt.Sprintf("%d by %s", r.OOM.Kills, *r.OOM.Cause)
	}
	return fmt.Sprintf("%d by %s of %dM", r.OOM.Kills, *r.OOM.Cause, *r.OOM.LimitBytes>>20)
}

func awaitPID(t testing.TB, path string) int {
	t.Helper()
	pid, err := strconv.Atoi(awaitFile(t, path))
	must(t, err)
	return pid
}

// finalRecord waits for a step without starting a process.
func finalRecord(t testing.TB, id string) api.Record {
	t.Helper()
	record, err := system.Wait(t.Context(), api.Target{ID: id}, nil)
	must(t, err)
	return record
}

// startScript runs a shell script as a detached step, in the test's directory.
// An empty job makes a new one.
func startScript(t testing.TB, job string, limits api.Limits, script string) api.Record {
	t.Helper()
	result, err := system.Start(t.Context(), scriptSpec(job, limits, script))
	must(t, err)
	return result.Record
}

func scriptSpec(job string, limits api.Limits, script string) api.StepSpec {
	here, _ := os.Getwd()
	return api.StepSpec{Job: job, Limits: limits, Command: api.Texts("sh", "-c", script), Directory: api.Text(here)}
}

func megabytes(n uint64) api.Limits { return api.Limits{MemoryBytes: new(n << 20)} }

func execShell(script string) *exec.Cmd { return exec.Command("bash", "-c", script) }
