//go:build guest

package suite

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

// A fate is a command and the record that it must end with.
type fate struct {
	flags, script string
	status        int
	state         api.State
}

var fates = []fate{
	{"--cpuset 0", "exit 0", 0, api.Completed},
	{"--grace 100ms", "trap '' TERM; sleep 600 & exit 3", 3, api.StateFailed},
	{"--mem 8M", overrun + "; exit 0", 137, api.OutOfMemory},
	{"--time 1500ms", "exec sleep 600", 124, api.Timeout},
}

// meet runs a fate under a name of its own, and checks its status, its record
// and that it ran exactly once.
func (f fate) meet(name, job string, detach bool) error {
	id, args := name, []string{"run", "--id", name}
	if job != "" {
		id, args = job+"."+name, []string{"run", "--job", job, "--step", name}
	}
	if args = append(args, strings.Fields(f.flags)...); detach {
		args = append(args, "--detach")
	}
	r := stepmgr(append(args, "sh", "-c", "echo ran >>"+name+"; "+f.script)...)
	if detach && r.status == 0 {
		r = stepmgr("wait", id)
	}
	record, err := system.Status(context.Background(), api.Target{ID: id})
	runs, _ := os.ReadFile(name)
	if r.status != f.status || err != nil || record.State != f.state || string(runs) != "ran\n" || (f.state == api.OutOfMemory) == (oomVerdict(record) == "none") {
		return fmt.Errorf("want %s and one run, have %q (%w) from %s\n%s", f.state, runs, err, r, asJSON(record))
	}
	return nil
}

// bystander starts a process that is in no job, and checks in the end that no
// signal has reached it. It blocks them all, so any would still be pending.
func bystander(t *testing.T) {
	t.Helper()
	process := exec.Command("env", "--block-signal", "sleep", "600")
	must(t, process.Start())
	t.Cleanup(func() {
		pending := mustSh(t, fmt.Sprintf("grep -E '^(State|ShdPnd)' /proc/%d/status | tr -d '\t'", process.Process.Pid))
		must(t, process.Process.Kill())
		_ = process.Wait()
		equal(t, "the bystander", pending, "State:S (sleeping)\nShdPnd:0000000000000000")
	})
}

// withFailpoints has the service run the build that can be made to die at a named stage.
func withFailpoints(t *testing.T) {
	t.Helper()
	must(t, os.MkdirAll("/run/stepmgr-failpoints", 0o755))
	overrideService(t, "ExecStart=\nExecStart=/opt/stepmgr-test/stepmgr-failpoints daemon")
}

func TestSlowManagerKilledAtEachStage(t *testing.T) {
	withService(t)
	quietKernel(t)
	withFailpoints(t)
	bystander(t)
	job := newJob(t, "--pids", "100")
	for i, stage := range []string{
		"start-anchor", "start-intent", "start-scope", "start-placed", "start-committed", "start-released",
		"end-reason", "end-warned", "end-empty", "end-counted", "end-removed", "end-recorded", "end-anchor", "end-released",
	} {
		// Each stage meets an attached and a detached command, a new job and a step.
		for variant, detach := range []bool{false, true} {
			trigger := "/run/stepmgr-failpoints/" + stage
			must(t, os.WriteFile(trigger, nil, 0o644))
			into := []string{"", job}[(i+variant)%2]
			must(t, fates[(i/2+2*variant)%len(fates)].meet(fmt.Sprint(stage, variant), into, detach || stage == "start-released"))
			// The last stages come after the answer.
			eventually(t, func() error {
				if exists(trigger) {
					return fmt.Errorf("the manager got past %s", stage)
				}
				return nil
			})
		}
	}
}

func TestSlowManagerKilledAtEachStageOfAContainedJob(t *testing.T) {
	withContainment(t)
	quietKernel(t)
	withFailpoints(t)
	bystander(t)
	job := newJob(t, "--contain")
	const litter = "touch /tmp/x /var/tmp/x /dev/shm/x; ipcmk -M 1M >/dev/null; "
	littering := []fate{{"--contain", litter + "exit 3", 3, api.StateFailed}, {"--contain --mem 32M", litter + overrun + "; exit 0", 137, api.OutOfMemory}}
	for i, stage := range []string{
		"start-anchor", "start-intent", "start-scope", "start-mounted", "start-forked", "start-placed", "start-committed", "start-released",
		"end-reason", "end-empty", "end-counted", "end-removed", "end-recorded", "end-anchor", "end-released",
	} {
		for variant, into := range []string{"", job} {
			trigger := "/run/stepmgr-failpoints/" + stage
			must(t, os.WriteFile(trigger, nil, 0o644))
			must(t, littering[(i+variant)%2].meet(fmt.Sprint(stage, variant), into, variant == 1 && i%2 == 0))
			awaitSh(t, "! test -e "+trigger)
		}
	}
	expectNoLitter(t)
}

func TestSlowManagerKilledAtRandomUnderLoad(t *testing.T) {
	withService(t)
	quietKernel(t)
	bystander(t)
	job := newJob(t)
	const kills = 50
	var over atomic.Bool
	var met atomic.Int64
	inParallel(t, 5, 5, func(worker int) error {
		if worker == 0 {
			defer over.Store(true)
			return killManager(kills)
		}
		for i := 0; !over.Load(); i++ {
			into := []string{"", job}[(worker+i/4)%2]
			if err := fates[(worker+i)%len(fates)].meet(fmt.Sprintf("w%d-%d", worker, i), into, worker > 2); err != nil {
				return err
			}
			met.Add(1)
		}
		return nil
	})
	t.Logf("%d steps met their fate across %d kills", met.Load(), kills)
}

// killManager kills each of so many managers at a random moment of its first second of service.
func killManager(kills int) error {
	random := rand.New(rand.NewPCG(3, 50))
	for range kills {
		if _, err := system.List(context.Background(), api.Filter{Job: "none"}); err != nil {
			return err
		}
		time.Sleep(time.Duration(random.Int64N(int64(time.Second)))) // The delay is the input here, not a wait.
		lock, err := os.Open("/run/stepmgr/lock")
		if err != nil {
			return err
		}
		holder := syscall.Flock_t{Type: syscall.F_WRLCK, Len: 1}
		err = syscall.FcntlFlock(lock.Fd(), syscall.F_GETLK, &holder)
		lock.Close()
		if err != nil || holder.Pid <= 1 {
			return fmt.Errorf("no manager holds the lock: %w", err)
		}
		if err := syscall.Kill(int(holder.Pid), syscall.SIGKILL); err != nil {
			return err
		}
	}
	return nil
}

func TestCoreWhatHappensWithoutAManagerIsRecorded(t *testing.T) {
	withService(t)
	quietKernel(t)
	job := newJob(t)
	mustSh(t, "mkfifo exit oom attached")
	exits := startScript(t, job, api.Limits{TimeUSec: new(uint64(600e6))}, "read x <exit; exit 9")
	overruns := startScript(t, job, megabytes(8), "read x <oom; "+overrun+"; exit 0")
	run := background("run", "--job", job, "sh", "-c", "echo $$ >ready; read x <attached; exit 6")
	attached := awaitPID(t, "ready")
	late := startScript(t, job, api.Limits{TimeUSec: new(uint64(2e6))}, "sleep 2.5; echo >overdue; exec sleep 600")

	mustSh(t, "systemctl stop stepmgr.socket stepmgr.service; for f in exit oom attached; do echo >$f; done")
	eventually(t, func() error {
		if alive(exits.Pids[0]) || alive(overruns.Pids[0]) || alive(attached) || (alive(late.Pids[0]) && !exists("overdue")) {
			return fmt.Errorf("the tasks are not there yet")
		}
		return nil
	})
	mustSh(t, "systemctl start stepmgr")
	run.wait().expect(t, 6)
	equal(t, "exit code", finalRecord(t, exits.ID).ExitCode, new(9))
	equal(t, "overdue", finalRecord(t, late.ID).State, api.Timeout)
	// On v1 only a notification tells which limit was hit, and nobody was listening.
	want := map[bool]string{true: "1 by step-limit of 8M", false: "1 by unknown"}[mode == "unified"]
	equal(t, "verdict", oomVerdict(finalRecord(t, overruns.ID)), want)
}
