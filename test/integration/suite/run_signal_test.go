//go:build guest

package suite

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/spawn/witness"
)

// counter notes each signal in a file of its name, and exits on SIGALRM. Perl runs
// a handler for each delivery, where a shell merges those that come close together.
const counter = `#!/usr/bin/perl
use POSIX;
for my $name (qw(HUP INT QUIT TERM USR1 USR2)) {
	sigaction(eval "SIG$name", POSIX::SigAction->new(sub { open my $f, ">>", $name; print $f "x\n" }));
}
$SIG{ALRM} = sub { exit 0 };
open my $f, ">", "counting"; print $f "$$\n"; close $f;
sleep 1 while 1;
`

// A counted is a "stepmgr run", in a session of its own, with the counter among its processes.
type counted struct {
	*process
	t    *testing.T
	task int
}

func startCounted(t *testing.T, args ...string) counted {
	t.Helper()
	mustSh(t, "rm -f HUP INT QUIT TERM USR1 USR2 counting")
	must(t, os.WriteFile("counter", []byte(counter), 0o755))
	command := exec.Command(binary, append([]string{"run", "--id", "counted", "--grace", "10m"}, args...)...)
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	run := spawn(command)
	t.Cleanup(func() {
		if t.Failed() {
			stepmgr("cancel", "--grace", "0", "counted")
		}
	})
	return counted{run, t, awaitPID(t, "counting")}
}

func (c counted) awaitCount(sig syscall.Signal, want int) {
	c.t.Helper()
	name := strings.TrimPrefix(unix.SignalName(sig), "SIG")
	var have int
	eventually(c.t, func() error {
		text, _ := os.ReadFile(name)
		if have = strings.Count(string(text), "\n"); have < want {
			return fmt.Errorf("%s came %d times, not %d", name, have, want)
		}
		return nil
	})
	equal(c.t, "deliveries of "+name, have, want)
}

// flush sends SIGUSR2 to the task's parent alone. Once the task has that, the parent
// has dealt with every earlier signal.
func (c counted) flush() {
	c.t.Helper()
	mustSh(c.t, "rm -f USR2")
	must(c.t, syscall.Kill(procStat(c.task).PPID, syscall.SIGUSR2))
	c.awaitCount(syscall.SIGUSR2, 1)
}

// end checks that the task has had one SIGTERM by the time that the job is gone.
func (c counted) end(step string) {
	c.t.Helper()
	c.awaitCount(syscall.SIGTERM, 1)
	// The manager saves this once it has sent its own SIGTERM.
	key := awaitState(c.t, step, api.Completing).Key
	eventually(c.t, func() error {
		return execShell(`grep -rlF ` + key + ` /run/stepmgr | xargs grep -qi '"warned":true'`).Run()
	})
	must(c.t, syscall.Kill(c.task, syscall.SIGALRM))
	c.wait()
	c.awaitCount(syscall.SIGTERM, 1)
}

// nested runs the counter as the step "counted.0". The script outlasts its own signals.
var nested = []string{"sh", "-c", "trap : HUP INT QUIT TERM USR1; stepmgr run ./counter"}

func TestCoreOneSignalReachesATaskOnce(t *testing.T) {
	onDemand(t)
	c := startCounted(t, "./counter")
	run := c.Process.Pid
	for _, sig := range []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGUSR1} {
		for i, send := range []func() error{
			func() error { return syscall.Kill(-run, sig) },
			func() error { return syscall.Kill(run, sig) },
			func() error { return system.Signal(t.Context(), api.Target{ID: "counted"}, sig) },
			// This is what systemctl does to a service, and pkill to its matches.
			func() error {
				pair := witness.Of(run)
				return errors.Join(syscall.Kill(pair.Outside, sig), syscall.Kill(pair.Inside, sig), syscall.Kill(run, sig))
			},
		} {
			must(t, send())
			c.awaitCount(sig, i+1)
			c.flush()
			c.awaitCount(sig, i+1)
		}
	}
	must(t, syscall.Kill(-run, syscall.SIGTERM))
	c.end("counted")
	equal(t, "state", finalRecord(t, "counted").State, api.Cancelled)
}

func TestOneSignalReachesANestedTaskOnce(t *testing.T) {
	onDemand(t)
	c := startCounted(t, nested...)
	for i, target := range []string{"counted", "counted.main", "counted.0", "the group", "counted"} {
		if target == "the group" {
			must(t, syscall.Kill(-c.Process.Pid, syscall.SIGUSR1))
		} else {
			must(t, system.Signal(t.Context(), api.Target{ID: target}, syscall.SIGUSR1))
		}
		c.awaitCount(syscall.SIGUSR1, i+1)
		c.flush()
		c.awaitCount(syscall.SIGUSR1, i+1)
	}
	must(t, syscall.Kill(-c.Process.Pid, syscall.SIGTERM))
	c.end("counted.0")
}

func TestSlowEachEndSendsOneSIGTERM(t *testing.T) {
	onDemand(t)
	target := api.Target{ID: "counted"}
	toGroup := func(c counted) error { return syscall.Kill(-c.Process.Pid, syscall.SIGTERM) }
	toJob := func(counted) error { return system.Signal(t.Context(), target, syscall.SIGTERM) }
	dies := []string{"sh", "-c", "stepmgr run ./counter; :"}
	for _, way := range []struct {
		name    string
		command []string
		step    string
		end     func(counted) error
	}{
		{"cancel", []string{"sh", "-c", "trap : TERM; stepmgr run --grace 0 ./counter"}, "counted.0", func(c counted) error {
			canceller := background("cancel", "counted")
			go canceller.wait()
			// The job's grace holds, though the run inside has had a SIGTERM.
			c.awaitCount(syscall.SIGTERM, 1)
			c.flush()
			return nil
		}},
		{"time limit", nested, "counted.0", func(counted) error {
			_, err := system.Update(t.Context(), target, api.Limits{TimeUSec: new(uint64(1))}, false)
			return err
		}},
		{"run alone", nested, "counted.0", func(c counted) error { return c.Process.Signal(syscall.SIGTERM) }},
		{"systemctl stop", nested, "counted.0", func(counted) error { return execShell("systemctl stop --no-block stepmgr-counted.slice").Run() }},
		{"systemctl stop that waits for another unit", []string{"./counter"}, "counted", func(counted) error {
			return execShell(`systemd-run --quiet --unit slow-to-stop -p Requires=stepmgr-counted.scope -p After=stepmgr-counted.scope \
				-p RemainAfterExit=yes -p ExecStop='sleep 0.2' true; systemctl stop --no-block stepmgr-counted.scope`).Run()
		}},
		{"the group, and the script dies", dies, "counted.0", toGroup},
		{"the job, and the script dies", dies, "counted.0", toJob},
		{"the group, with a child of the script", []string{"sh", "-c", "./counter; :"}, "counted", toGroup},
		{"a time limit after a stray signal to a witness", []string{"./counter"}, "counted", func(c counted) error {
			stray := syscall.Kill(witness.Of(c.Process.Pid).Inside, syscall.SIGTERM)
			_, err := system.Update(t.Context(), target, api.Limits{TimeUSec: new(uint64(1))}, false)
			return errors.Join(stray, err)
		}},
		{"the group, which the task has left", []string{"setsid", "./counter"}, "counted", toGroup},
	} {
		t.Run(way.name, func(t *testing.T) {
			c := startCounted(t, way.command...)
			must(t, way.end(c))
			c.end(way.step)
			finalRecord(t, "counted")
		})
	}
}

func TestSIGTERMToTheGroupReachesATaskThatItsSenderMayNotSignal(t *testing.T) {
	withService(t)
	must(t, os.WriteFile("counter", []byte(counter), 0o755))
	// This copy stands in for sudo. /tmp may be mounted without setuid.
	mustSh(t, "install -m 4755 /usr/bin/setpriv /var/tmp/elevate")
	t.Cleanup(func() { mustSh(t, "rm /var/tmp/elevate") })
	job := newJob(t, "--owner", "alice", "--grace", "10m")
	run := spawn(alice.command("setsid", binary, "run", "--job", job, "/var/tmp/elevate", "--reuid", "0", "./counter"))
	c := counted{run, t, awaitPID(t, "counting")}
	spawn(alice.command("kill", "-TERM", "--", strconv.Itoa(-procStat(c.task).PPID))).wait().expect(t, 0)
	c.end(job + ".0")
}

func TestSlowKilledStepLeavesTheTerminalAsItFoundIt(t *testing.T) {
	onDemand(t)
	newJob(t) // This keeps the manager.
	c := openConsole(t)
	// A script, unlike the interactive shell, does nothing for the terminal.
	check := func(name, command, kill, want string) {
		t.Helper()
		mustSh(t, "rm -f pid")
		script := `before=$(stty -g); ` + command + `
			[ $(ps -o tpgid= -p $$) = $(ps -o pgid= -p $$) ] || { echo result=background; exit; }
			[ $(stty -g) = $before ] && echo result=same || echo result=changed; stty $before`
		must(t, os.WriteFile("script", []byte(script), 0o644))
		c.press("sh script\n", "script")
		if kill != "" {
			mustSh(t, strings.ReplaceAll(kill, "PID", strconv.Itoa(awaitPID(t, "pid"))))
		}
		c.await("result=")
		equal(t, name, strings.TrimSpace(c.await("\n")), want)
		c.await("outer> ")
	}
	const raw = `stty raw -echo; echo $$ >pid; exec sleep 600`
	check("cancel", "stepmgr run --id tty sh -c '"+raw+"'", "stepmgr cancel tty", "same")
	check("SIGKILL", "stepmgr run sh -c '"+raw+"'", "kill -9 PID", "same")
	check("OOM", "stepmgr run --mem 32M sh -c 'stty -echo; "+overrun+"; true'", "", "same")
	check("a shell with its own group", "stepmgr run --id tty bash --norc -ic 'stty -echo; echo $$ >pid; sleep 600; :'", "stepmgr cancel --grace 0 tty", "same")
	check("in a pipeline", "stepmgr run sh -c '"+raw+"' | cat", "kill -9 PID", "same")
	check("in a script's background", `stepmgr run --id tty sh -c 'echo $$ >begun; exec sleep 600' >/dev/null 2>&1 &
		until [ -s begun ]; do sleep 0.2; done; stty -echo; stepmgr cancel tty; wait`, "", "changed")
	check("the command's own wish", "stepmgr run stty -echo", "", "changed")
	check("a pager's modes", `stepmgr run --id tty sh -c 'echo; exec sleep 600' 2>&1 | sh -c 'exec 3</dev/tty; read x; stty -echo <&3; echo $$ >pid; cat'`,
		"stepmgr cancel tty", "changed")
}
