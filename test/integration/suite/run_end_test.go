//go:build guest

package suite

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

func TestCoreStragglerIsEndedAndCounted(t *testing.T) {
	onDemand(t)
	began := time.Now()
	// wait returns only once stdout is closed, which the straggler holds.
	r := stepmgr("run", "--grace", "2s", "--report", "r.json", "sh", "-c",
		`mkfifo up; (setsid sh -c 'trap "" TERM; echo $$ >pid; echo >up; exec sleep 600' &); read x <up; exit 3`)
	r.expect(t, 3, "1 straggler")
	if took := time.Since(began); took < 2*time.Second {
		t.Fatalf("it was ended after %s, before its grace was over", took)
	}
	record := report(t, "r.json")
	equal(t, "stragglers", record.Stragglers, 1)
	equal(t, "state", record.State, api.StateFailed)
	equal(t, "straggler alive", alive(awaitPID(t, "pid")), false)
}

func TestCoreForkBombIsCancelledInFull(t *testing.T) {
	onDemand(t)
	run := background("run", "--id", "bomb", "--pids", "40", "--grace", "0", "bash", "-c",
		`exec 2>/dev/null; trap '' TERM; mkfifo never; f() { f | f & }; echo >lit; f & exec sleep 600`)
	awaitFile(t, "lit")
	eventually(t, func() error {
		if pids := awaitState(t, "bomb", api.Running).Usage.Pids; *pids > 40 {
			t.Fatalf("%d processes under --pids 40", *pids)
		} else if *pids < 30 {
			return fmt.Errorf("only %d processes", *pids)
		}
		return nil
	})
	if r := stepmgr("cancel", "bomb").expect(t, 0); r.stdout+r.stderr != "" {
		t.Fatalf("cancel is not quiet: %s", r)
	}
	run.wait().expect(t, 137, "cancelled")
	must(t, leftovers())
	ok(t, "cancel", "bomb")
}

func TestCancelGivesNoticeFirst(t *testing.T) {
	onDemand(t)
	const polite = `trap 'echo >>warned; exit 0' TERM; echo >$0; sleep 600 & wait`
	run := background("run", "--id", "polite", "--grace", "10m", "sh", "-c", polite, "ready")
	awaitFile(t, "ready")
	ok(t, "cancel", "polite")
	run.wait().expect(t, 143, "cancelled by")
	record := status(t, "polite")
	equal(t, "outcome", []any{record.State, record.ExitCode, record.Ending.UID}, []any{api.Cancelled, 0, 0})

	run = background("run", "--grace", "10m", "sh", "-c", polite, "ready2")
	awaitFile(t, "ready2")
	must(t, run.Process.Signal(syscall.SIGTERM))
	run.wait().expect(t, 143, "cancelled by")
	equal(t, "notices", mustSh(t, "wc -l <warned"), "2")
}

func TestSlowALaterCancelCanOnlyHasten(t *testing.T) {
	onDemand(t)
	run := background("run", "--id", "deaf", "--grace", "1h", "sh", "-c", "trap '' TERM; echo >ready; exec sleep 600")
	awaitFile(t, "ready")
	slow := background("cancel", "deaf")
	awaitState(t, "deaf", api.Completing)
	ok(t, "cancel", "--grace", "0", "deaf")
	slow.wait().expect(t, 0)
	run.wait().expect(t, 137)

	// Nor does a long grace get round the time limit.
	step := ok(t, "run", "--detach", "--time", "5s", "--grace", "0", "sh", "-c", "trap '' TERM; echo >ready2; exec sleep 600")
	awaitFile(t, "ready2")
	ok(t, "cancel", "--grace", "1h", step)
}

func TestSignalsToRunArePassedOn(t *testing.T) {
	onDemand(t)
	run := background("run", "sh", "-c", `for s in HUP USR1 USR2; do trap "echo >$s" $s; done; trap 'exit 0' TERM; sleep 600 & echo $$ >ready; while :; do wait; done`)
	task := awaitPID(t, "ready")
	for name, signal := range map[string]syscall.Signal{"HUP": syscall.SIGHUP, "USR1": syscall.SIGUSR1, "USR2": syscall.SIGUSR2} {
		must(t, run.Process.Signal(signal))
		awaitFile(t, name)
	}
	must(t, syscall.Kill(task, syscall.SIGTERM))
	run.wait().expect(t, 0, "straggler")
}

func TestStoppedRunDelaysNoCleanup(t *testing.T) {
	onDemand(t)
	run := background("run", "--id", "stopped", "sh", "-c", "mkfifo go; echo >ready; read x <go; exit 6")
	awaitFile(t, "ready")
	must(t, run.Process.Signal(syscall.SIGSTOP))
	mustSh(t, "echo >go")
	equal(t, "exit code", finalRecord(t, "stopped").ExitCode, new(6))
	must(t, run.Process.Signal(syscall.SIGCONT))
	run.wait().expect(t, 6)
}

func TestSlowRunKilledAtRandomMomentsLeavesNothing(t *testing.T) {
	onDemand(t)
	keeper := newJob(t)
	began := time.Now()
	ok(t, "run", "true")
	// Two at a time take about twice that, so a good half of the kills fall in start-up.
	window := 2 * time.Since(began)
	random := rand.New(rand.NewPCG(2, 100))
	delays := make([]time.Duration, 100)
	for i := range delays {
		delays[i] = time.Duration(random.Int64N(int64(window)))
	}
	inParallel(t, len(delays), 2, func(i int) error {
		args := []string{"run", "--mem", "32M", "--grace", "0"}
		if i%3 == 0 {
			args = append(args, "--job", keeper)
		}
		run := exec.Command(binary, append(args, "sh", "-c", fmt.Sprintf("echo >ran%d; setsid sleep 600 & exec sleep 600", i))...)
		if err := run.Start(); err != nil {
			return err
		}
		time.Sleep(delays[i]) // The delay is the input here, not a wait.
		if err := run.Process.Kill(); err != nil {
			return err
		}
		if err := run.Wait(); err == nil || !strings.Contains(err.Error(), "killed") {
			return fmt.Errorf("run ended by itself: %w", err)
		}
		return nil
	})
	eventually(t, func() error {
		if live, err := system.List(t.Context(), api.Filter{}); err != nil || len(live) != 1 {
			return fmt.Errorf("want only the keeper, have %s (%w)", asJSON(live), err)
		}
		return nil
	})
	recorded := decode[[]api.Record](t, ok(t, "history", "--json", "--since", began.UTC().Format(time.RFC3339Nano)))
	for _, record := range recorded[1:] {
		equal(t, record.ID, record.State, api.Cancelled)
	}
	t.Logf("%d of 100 got as far as a record, and %s commands ran", len(recorded)-1, mustSh(t, "ls | wc -l"))
}
