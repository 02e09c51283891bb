package unmanaged_test

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
)

// logSignals prints its pid, and then the name of each signal. It exits with 0 at SIGUSR2.
func logSignals() {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2)
	fmt.Println(os.Getpid())
	for sig := <-signals; sig != syscall.SIGUSR2; sig = <-signals {
		fmt.Println(unix.SignalName(sig.(syscall.Signal)))
	}
}

func TestASignalReachesATaskOnce(t *testing.T) {
	const nested = "stepmgr run --best-effort --grace 1h -- "
	for _, sig := range []syscall.Signal{syscall.SIGUSR1, syscall.SIGTERM} {
		for _, wrapper := range []string{"", "setsid ", nested, nested + "setsid "} {
			for target, sign := range map[string]int{"run": 1, "group": -1} {
				t.Run(fmt.Sprint(sig, " to ", target, " ", wrapper), func(t *testing.T) {
					t.Parallel()
					r := start(t, "--grace 1h", "exec "+wrapper+"log-signals")
					r.process()
					must(t, syscall.Kill(sign*r.Process.Pid, sig))
					r.expect(unix.SignalName(sig))
					// This takes the same way, so a second copy of the first signal would come before it.
					must(t, r.Process.Signal(syscall.SIGUSR2))
					status, state := 0, api.Completed
					if sig == syscall.SIGTERM {
						status, state = api.ExitCancelled, api.Cancelled
					}
					if record, rest := r.finish(status); strings.Contains(rest, "SIG") || record.State != state {
						t.Errorf("the step is %s after %q", record.State, rest)
					}
				})
			}
		}
	}
}

func TestACancelKillsAfterTheGrace(t *testing.T) {
	r := start(t, "--grace 100ms", `trap "" TERM; setsid sleep 1000 & echo $!; wait`)
	r.process()
	must(t, r.Process.Signal(syscall.SIGTERM))
	record, rest := r.finish(128 + 9)
	if record.State != api.Cancelled || *record.Ending.UID != record.UID || record.Stragglers != 0 || !strings.Contains(rest, "cancelled by user") {
		t.Errorf("have %+v after %q", record, rest)
	}
}

func TestACancelWakesAStoppedTask(t *testing.T) {
	r := start(t, "--grace 1h", `trap "exit 7" TERM; echo $$; kill -STOP $$`)
	task := r.process()
	await(t, "the task has stopped", func() bool {
		stat, _ := task.Stat()
		return stat.State == "T"
	})
	must(t, r.Process.Signal(syscall.SIGTERM))
	r.finish(7)
}

func TestTheTimeLimit(t *testing.T) {
	record, rest := start(t, "--time 200ms --grace 1h", "exec sleep 1000").finish(api.ExitTimeout)
	if record.State != api.Timeout || *record.Signal != int(syscall.SIGTERM) || *record.Usage.WallUSec < 200_000 || !strings.Contains(rest, "timeout: it reached its time limit") {
		t.Errorf("have %+v after %q", record, rest)
	}
}

func TestTheWarningOfTheTimeLimit(t *testing.T) {
	start(t, "--time 3600100ms --signal USR1@1h", "exec sleep 1000").finish(128 + int(syscall.SIGUSR1))
}

func TestAnIgnoredHangupStaysIgnored(t *testing.T) {
	r := command(t, "", "kill -HUP $$; exit 3")
	r.Args[1] = "--ignore-signal=HUP"
	r.start().finish(3)
}

func TestCtrlCEndsRunByTheSameSignal(t *testing.T) {
	r := command(t, "", "echo ready; exec cat")
	terminal, err := pty.Start(r.Cmd)
	must(t, err)
	defer terminal.Close()
	defer time.AfterFunc(patience, func() { _ = r.Process.Kill() }).Stop()
	// The echo of the terminal and that of cat show that the shell has made way.
	var words [3]string
	_, err = fmt.Fscan(terminal, &words[0])
	must(t, err)
	_, err = io.WriteString(terminal, "typed\n")
	must(t, err)
	_, err = fmt.Fscan(terminal, &words[1], &words[2])
	must(t, err)
	_, err = io.WriteString(terminal, "\x03")
	must(t, err)
	_ = r.Wait()
	if status := r.ProcessState.Sys().(syscall.WaitStatus); status.Signal() != syscall.SIGINT || r.record("record.json").ExitStatus() != 130 {
		t.Errorf("have %v after %q", r.ProcessState, words)
	}
}

func TestTheTasksGetSIGTERMIfRunIsKilled(t *testing.T) {
	r := start(t, "-n 2", "exec log-signals")
	first, second := r.process(), r.process()
	must(t, r.Process.Kill())
	_ = r.Wait()
	r.expect("SIGTERM")
	r.expect("SIGTERM")
	must(t, first.Signal(syscall.SIGUSR2))
	must(t, second.Signal(syscall.SIGUSR2))
	if rest, err := io.ReadAll(r.output); len(rest) > 0 || err != nil {
		t.Errorf("then came %q, %v", rest, err)
	}
}
