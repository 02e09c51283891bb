package commands

import (
	"bufio"
	"encoding/json"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A queuedRun is a "stepmgr run --queue" whose manager the test plays.
type queuedRun struct {
	*exec.Cmd
	listener *net.UnixListener
	stderr   strings.Builder
	// witness is the file that the command makes if it runs.
	witness string
}

func startQueuedRun(t *testing.T) *queuedRun {
	dir, err := os.MkdirTemp("", "sockets")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) }) //nolint:errcheck // Removing a temporary directory is best effort.
	r := &queuedRun{witness: filepath.Join(dir, "ran")}
	r.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(dir, "own")})
	must(t, err)
	t.Cleanup(func() { r.listener.Close() })
	must(t, r.listener.SetDeadline(time.Now().Add(time.Minute)))
	// The shell that runs the tests may ignore SIGINT or SIGHUP, and run would then do so too.
	r.Cmd = exec.CommandContext(t.Context(), "env", "--default-signal", "stepmgr", "run", "--queue", "--", "touch", r.witness)
	r.Env, r.Stderr, r.SysProcAttr = append(os.Environ(), "SOCKETS="+dir), &r.stderr, &syscall.SysProcAttr{Setsid: true}
	must(t, r.Start())
	return r
}

// accept reads the next start, and answers it with the given lines.
func (r *queuedRun) accept(t *testing.T, responses ...api.Response) (net.Conn, api.StepSpec) {
	conn, err := r.listener.Accept()
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	line, err := bufio.NewReader(conn).ReadBytes('\n')
	must(t, err)
	var request api.Request
	must(t, json.Unmarshal(line, &request))
	for _, response := range responses {
		must(t, json.NewEncoder(conn).Encode(response))
	}
	return conn, *request.Step
}

func (r *queuedRun) expectNoRun(t *testing.T, status int) {
	t.Helper()
	err := r.Wait()
	if _, absent := os.Stat(r.witness); absent == nil || r.ProcessState.ExitCode() != status {
		t.Errorf("want status %d and no run; have %v, and the command's file gives %v\n%s", status, err, absent, &r.stderr)
	}
}

func stillPending() api.Response {
	return api.Response{Record: new(api.Record{State: api.Pending, Pending: &api.Wait{Reason: api.PendingTurn}}.ToWire())}
}

func TestASignalTakesARunOutOfTheQueue(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		run := startQueuedRun(t)
		conn, spec := run.accept(t, stillPending())
		must(t, run.Process.Signal(signal))
		_, _ = io.Copy(io.Discard, conn) // It ends when the run hangs up, perhaps with a reset.
		run.expectNoRun(t, 128+int(signal))
		if syscall.Kill(spec.Held[0], 0) == nil || run.stderr.Len() > 0 {
			t.Errorf("%s: the held task is left, or it says %q", signal, &run.stderr)
		}
	}
}

func TestAQueuedRunOutlastsItsManager(t *testing.T) {
	run := startQueuedRun(t)
	conn, first := run.accept(t, stillPending())
	conn.Close()
	_, second := run.accept(t, api.Response{Done: true, Error: &api.Error{Code: api.Unavailable, Message: "the manager is away"}})
	_, third := run.accept(t, stillPending(), api.Response{Done: true, Error: &api.Error{Code: api.Dequeued, Message: "it was cancelled"}})
	run.expectNoRun(t, api.ExitCancelled)
	if !first.Queue || first.Key != second.Key || first.Key != third.Key || first.Held[0] != third.Held[0] {
		t.Errorf("the requests differ:\n%+v\n%+v\n%+v", first, second, third)
	}
	if have, want := run.stderr.String(), "stepmgr: still waiting, although the manager is away\nstepmgr: it was cancelled\n"; have != want {
		t.Errorf("want %q, have %q", want, have)
	}
}
