//go:build guest

package suite

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

// quietKernel keeps OOM reports off the serial console, where each takes a second.
func quietKernel(t *testing.T) {
	t.Helper()
	mustSh(t, "dmesg -n 1; echo 0 >/proc/sys/vm/oom_dump_tasks")
}

func TestSlowEveryOverrunIsOutOfMemoryWhenFirstSeen(t *testing.T) {
	onDemand(t)
	quietKernel(t)
	job := newJob(t)
	sibling := startScript(t, job, megabytes(8), "exec sleep 600")

	// Events carry each record as it first became visible.
	const steps = 200
	first := map[string]api.Record{}
	var watching sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	subscribed := make(chan struct{})
	watching.Go(func() {
		_ = system.Events(ctx, api.Filter{Job: job}, func() { close(subscribed) }, func(event api.Event) error {
			if _, seen := first[event.ID]; !seen && event.Record.State.Final() {
				if first[event.ID] = event.Record; len(first) == steps {
					stop()
				}
			}
			return nil
		})
	})
	<-subscribed
	inParallel(t, steps, 8, func(i int) error {
		// Half die themselves, and half lose a child and exit 0.
		command := strings.Fields(overrun)
		if i%2 == 1 {
			command = []string{"sh", "-c", overrun + "; exit 0"}
		}
		r := stepmgr(append([]string{"run", "--job", job, "--mem", "4M", "--"}, command...)...)
		if r.status != 137 || !strings.Contains(r.stderr, "step's memory limit of 4M") {
			return fmt.Errorf("%s", r)
		}
		return nil
	})
	watching.Wait()
	equal(t, "steps seen to end", len(first), steps)
	for id, record := range first {
		equal(t, id, record.State, api.OutOfMemory)
	}

	ok(t, "run", "--job", job, "--mem", "8M", "--report", "later.json", "true")
	equal(t, "a later step", oomVerdict(report(t, "later.json")), "none")
	ok(t, "cancel", job)
	for _, id := range []string{sibling.ID, job} {
		record := status(t, id)
		equal(t, id, []string{string(record.State), oomVerdict(record)}, []string{"cancelled", "none"})
	}
}

func TestCoreNoFalseOOM(t *testing.T) {
	onDemand(t)
	mustSh(t, "dd if=/dev/zero of=big bs=1M count=48 oflag=direct status=none")
	for script, want := range map[string]int{
		"exit 137":                   137,
		"kill -KILL $$":              137,
		"cat big big big >/dev/null": 0,
	} {
		r := stepmgr("run", "--mem", "16M", "--report", "r.json", "sh", "-c", script).expect(t, want)
		record := report(t, "r.json")
		if record.State == api.OutOfMemory || oomVerdict(record) != "none" || r.stderr != "" {
			t.Fatalf("%s\n%s", r, asJSON(record))
		}
	}
}

func TestCoreJobLimitKillsAStepUnderItsOwn(t *testing.T) {
	onDemand(t)
	quietKernel(t)
	job := newJob(t, "--mem", "48M")
	// The pages stay charged to the job, and no process can be killed for them.
	t.Cleanup(func() { os.Remove("/dev/shm/ballast") }) //nolint:errcheck // The leak check follows.
	ok(t, "run", "--job", job, "dd", "if=/dev/zero", "of=/dev/shm/ballast", "bs=1M", "count=30", "status=none")
	stepmgr("run", "--job", job, "--mem", "40M", "--report", "r.json", "dd", "if=/dev/zero", "of=/dev/null", "bs=28M", "count=1").
		expect(t, 137, "job's memory limit of 48M")
	equal(t, "verdict", oomVerdict(report(t, "r.json")), "1 by job-limit of 48M")

	// The job's hit is not held against a step that then meets its own limit.
	stepmgr(append([]string{"run", "--job", job, "--mem", "8M", "--report", "r.json"}, strings.Fields(overrun)...)...).expect(t, 137)
	equal(t, "verdict", oomVerdict(report(t, "r.json")), "1 by step-limit of 8M")
}

func TestLimitAboveTheJobIsNamed(t *testing.T) {
	onDemand(t)
	quietKernel(t)
	job := newJob(t)
	mustSh(t, "systemctl set-property --runtime stepmgr.slice MemoryMax=40M")
	defer mustSh(t, "systemctl set-property --runtime stepmgr.slice MemoryMax=infinity && systemctl revert stepmgr.slice")
	stepmgr(append([]string{"run", "--job", job, "--mem", "100M", "--report", "r.json"}, strings.Fields(overrun)...)...).expect(t, 137, "above the job")
	equal(t, "verdict", oomVerdict(report(t, "r.json")), "1 by parent-limit of 40M")
}

func TestNodeOOMIsNamed(t *testing.T) {
	onDemand(t)
	quietKernel(t)
	// SysRq runs the node's OOM killer without the minutes of filling its memory.
	run := background("run", "--mem", "64M", "--report", "r.json", "sh", "-c", "echo 1000 >/proc/self/oom_score_adj; echo >ready; exec sleep 600")
	awaitFile(t, "ready")
	must(t, os.WriteFile("/proc/sysrq-trigger", []byte("f"), 0))
	run.wait().expect(t, 137, "whole node")
	equal(t, "verdict", oomVerdict(report(t, "r.json")), "1 by node")
}

func TestCoreOOMKillStepEndsTheRest(t *testing.T) {
	onDemand(t)
	quietKernel(t)
	stepmgr("run", "--mem", "16M", "--oom-kill-step", "sh", "-c", "trap '' TERM; sleep 600 & "+overrun+"; wait").expect(t, 137, "16M")

	// By default only the victim dies, and the news does not wait for the end.
	run := background("run", "--mem", "16M", "sh", "-c", overrun+"; echo $$ >survivor; exec sleep 600")
	survivor := awaitPID(t, "survivor")
	eventually(t, func() error {
		if !strings.Contains(run.stderr.String(), "OOM-killed") {
			return fmt.Errorf("no news yet in %q", run.stderr.String())
		}
		return nil
	})
	must(t, syscall.Kill(survivor, syscall.SIGTERM))
	equal(t, "lines about it", strings.Count(run.wait().expect(t, 137).stderr, "OOM-killed"), 1)
}

func TestSlowIDIsFreeAtOnceAfterAnOOM(t *testing.T) {
	onDemand(t)
	quietKernel(t)
	for range 5 {
		stepmgr(append([]string{"run", "--id", "again", "--mem", "4M"}, strings.Fields(overrun)...)...).expect(t, 137)
		// Without a limit this time, and with none left over from the last holder.
		ok(t, "run", "--id", "again", "dd", "if=/dev/zero", "of=/dev/null", "bs=8M", "count=1")
	}
	equal(t, "the id means the latest", status(t, "again").State, api.Completed)
}
