package unmanaged_test

import (
	"bufio"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/cli/commands"
	"github.com/stepmgr/stepmgr/internal/cli/reach"
	"github.com/stepmgr/stepmgr/internal/node/proc"
)

// patience is how long a test waits for what should come at once.
const patience = 2 * time.Minute

// slurmJob is a node without managers, seen from inside a Slurm job.
type slurmJob struct{ reach.Directory }

func (slurmJob) Enclosing() *client.Client           { return nil }
func (slurmJob) System() *client.Client              { return nil }
func (slurmJob) InSlurmJob() (inside, ownWorks bool) { return true, false }

func TestMain(m *testing.M) {
	reach.Node = slurmJob{}
	testscript.Main(m, map[string]func(){
		"stepmgr":     func() { os.Exit(commands.Main(os.Args[1:])) },
		"log-signals": logSignals,
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A run is a real "stepmgr run --best-effort" in a session and a directory of its own.
type run struct {
	*exec.Cmd
	t      *testing.T
	input  io.WriteCloser
	output *bufio.Reader
}

// command returns a run of a shell script that has yet to start.
func command(t *testing.T, flags, script string) *run {
	// The shell that runs the tests may ignore SIGINT or SIGHUP, and run would then do so too.
	args := append([]string{"--default-signal", "stepmgr", "run", "--best-effort", "--report", "record.json"}, strings.Fields(flags)...)
	r := &run{t: t, Cmd: exec.CommandContext(t.Context(), "env", append(args, "--", "sh", "-c", script)...)}
	r.Dir, r.Env = t.TempDir(), append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	r.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return r
}

// after has a shell run a script, and then become the run.
func (r *run) after(script string) *run {
	r.Args = append([]string{"env", "sh", "-c", script + `; exec "$@"`, "sh"}, r.Args...)
	return r
}

func start(t *testing.T, flags, script string) *run { return command(t, flags, script).start() }

func (r *run) start() *run {
	reader, writer, err := os.Pipe()
	must(r.t, err)
	defer writer.Close()
	must(r.t, reader.SetReadDeadline(time.Now().Add(patience)))
	// Unlike that of StdinPipe, this input stays open after Wait.
	stdin, input, err := os.Pipe()
	must(r.t, err)
	defer stdin.Close()
	r.t.Cleanup(func() { reader.Close(); input.Close() })
	r.Stdin, r.Stdout, r.Stderr, r.input, r.output = stdin, writer, writer, input, bufio.NewReader(reader)
	must(r.t, r.Start())
	return r
}

func (r *run) line() string {
	r.t.Helper()
	line, err := r.output.ReadString('\n')
	must(r.t, err)
	return strings.TrimSpace(line)
}

func (r *run) expect(want string) {
	r.t.Helper()
	if have := r.line(); have != want {
		r.t.Fatalf("want the line %q, have %q", want, have)
	}
}

// process reads a pid from the output. The process is killed after the test, should run fail to end it.
func (r *run) process() *proc.Handle {
	r.t.Helper()
	pid, err := strconv.Atoi(r.line())
	must(r.t, err)
	process, _, err := proc.Pin(pid)
	must(r.t, err)
	r.t.Cleanup(func() { _ = process.Signal(syscall.SIGKILL); process.Close() })
	return process
}

// proceed ends one "read" of the script.
func (r *run) proceed() {
	_, err := io.WriteString(r.input, "\n")
	must(r.t, err)
}

// finish returns the record and the rest of the output. That ends only once all of the step's processes have gone.
func (r *run) finish(wantStatus int) (record api.Record, rest string) {
	r.t.Helper()
	text, err := io.ReadAll(r.output)
	must(r.t, err)
	if _ = r.Wait(); r.ProcessState.ExitCode() != wantStatus {
		r.t.Fatalf("want the status %d, have %v after %q", wantStatus, r.ProcessState, text)
	}
	return r.record("record.json"), string(text)
}

func (r *run) record(name string) (record api.Record) {
	r.t.Helper()
	text, err := os.ReadFile(filepath.Join(r.Dir, name))
	must(r.t, err)
	must(r.t, json.Unmarshal(text, &record))
	return record
}

// await polls for what the kernel tells only a process's parent.
func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline, ticks := time.Now().Add(patience), time.Tick(5*time.Millisecond); !holds(); <-ticks {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

func awaitReaped(t *testing.T, process *proc.Handle) {
	t.Helper()
	await(t, "the process was reaped", func() bool {
		_, err := process.Stat()
		return err != nil
	})
}
