//go:build guest

package suite

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

// patience bounds every wait for a condition. Emulated guests are slow.
const patience = 90 * time.Second

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually waits until check returns nil.
func eventually(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		err := check()
		if err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("still, after %s: %v", patience, err)
		}
		time.Sleep(pause)
	}
}

// awaitFile waits for a file with a whole line in it, and returns its text.
func awaitFile(t testing.TB, path string) string {
	t.Helper()
	var text []byte
	eventually(t, func() (err error) {
		if text, err = os.ReadFile(path); err == nil && !bytes.HasSuffix(text, []byte("\n")) {
			err = fmt.Errorf("%s holds %q", path, text)
		}
		return err
	})
	return strings.TrimSpace(string(text))
}

// A result is what a command left. status is 128 plus the signal if one ended it.
type result struct {
	command        string
	stdout, stderr string
	status         int
}

func (r result) String() string {
	return fmt.Sprintf("%.300s\nstatus %d\nstdout: %s\nstderr: %s", r.command, r.status, r.stdout, r.stderr)
}

// expect checks the status, and that standard error mentions each phrase.
func (r result) expect(t testing.TB, status int, phrases ...string) result {
	t.Helper()
	if r.status != status {
		t.Fatalf("want status %d from %s", status, r)
	}
	for _, phrase := range phrases {
		if !strings.Contains(r.stderr, phrase) {
			t.Fatalf("want %q on stderr from %s", phrase, r)
		}
	}
	if strings.Contains(r.stderr, "EBUSY") || strings.Contains(r.stderr, "resource busy") {
		t.Fatalf("EBUSY shown by %s", r)
	}
	return r
}

// out returns standard output without the space around it.
func (r result) out() string { return strings.TrimSpace(r.stdout) }

// A process is a command that runs in the background.
type process struct {
	*exec.Cmd
	stdout, stderr syncBuffer
}

type syncBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *syncBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(data)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// spawn starts a command. A failure to start shows in its result.
func spawn(command *exec.Cmd) *process {
	p := &process{Cmd: command}
	p.Stdout, p.Stderr = &p.stdout, &p.stderr
	if err := p.Start(); err != nil {
		fmt.Fprintln(&p.stderr, err)
	}
	return p
}

// wait returns once the command has exited and all have closed its output.
func (p *process) wait() result {
	r := result{command: strings.Join(p.Args, " "), status: -1}
	if err := p.Wait(); err == nil || errors.As(err, new(*exec.ExitError)) {
		status := p.ProcessState.Sys().(syscall.WaitStatus)
		if r.status = status.ExitStatus(); status.Signaled() {
			r.status = 128 + int(status.Signal())
		}
	}
	r.stdout, r.stderr = p.stdout.String(), p.stderr.String()
	return r
}

// background starts stepmgr, and stepmgr runs it to its end.
func background(args ...string) *process { return spawn(exec.Command(binary, args...)) }
func stepmgr(args ...string) result      { return background(args...).wait() }

// ok runs stepmgr, which must succeed, and returns its output.
func ok(t testing.TB, args ...string) string {
	t.Helper()
	return stepmgr(args...).expect(t, 0).out()
}

func sh(t testing.TB, script string) result {
	t.Helper()
	return spawn(exec.Command("bash", "-c", script)).wait()
}

func mustSh(t testing.TB, script string) string {
	t.Helper()
	return sh(t, script).expect(t, 0).out()
}

// A user is one of the guest's ordinary users.
type user struct {
	name string
	uid  uint32
	// groups are besides the user's own.
	groups []uint32
}

var (
	alice = user{name: "alice", uid: 1001}
	bob   = user{name: "bob", uid: 1002}
)

// command runs a program as the user, without a login session.
func (u user) command(program string, args ...string) *exec.Cmd {
	command := exec.Command(program, args...)
	command.Env = append(os.Environ(), "HOME=/home/"+u.name, "XDG_RUNTIME_DIR=")
	command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: u.uid, Gid: u.uid, Groups: u.groups}}
	return command
}

func (u user) stepmgr(args ...string) result { return spawn(u.command(binary, args...)).wait() }

// login runs a script in a real login session of the user, in the test's directory.
func (u user) login(t testing.TB, script string) result {
	t.Helper()
	here, err := os.Getwd()
	must(t, err)
	command := exec.Command("ssh", u.name+"@localhost", "bash -s")
	command.Stdin = strings.NewReader(fmt.Sprintf("export PATH=%s; cd %s\n{\n%s\n} </dev/null", os.Getenv("PATH"), here, script))
	return spawn(command).wait()
}

// stopOwnSystemd ends the user's systemd, which outlasts the login of an earlier test by some seconds.
func (u user) stopOwnSystemd(t testing.TB) {
	t.Helper()
	mustSh(t, fmt.Sprintf("systemctl stop user@%[1]d.service user-runtime-dir@%[1]d.service", u.uid))
}

func decode[T any](t testing.TB, document string) T {
	t.Helper()
	var value T
	if err := json.Unmarshal([]byte(document), &value); err != nil {
		t.Fatalf("%v in %s", err, document)
	}
	return value
}

func asJSON[T any](value T) string {
	document, _ := json.Marshal(value)
	return string(document)
}

// status reads a record through the command line.
func status(t testing.TB, id string) api.Record {
	t.Helper()
	return decode[api.Record](t, ok(t, "status", "--json", id))
}

// report reads what --report wrote.
func report(t testing.TB, path string) api.Record {
	t.Helper()
	return decode[api.Record](t, awaitFile(t, path))
}

// awaitState waits for a step to be in a state. A manager must be running or starting.
func awaitState(t testing.TB, id string, want api.State) (record api.Record) {
	t.Helper()
	eventually(t, func() (err error) {
		if record, err = system.Status(t.Context(), api.Target{ID: id}); err == nil && record.State != want {
			err = fmt.Errorf("want %s, have %s", want, asJSON(record))
		}
		return err
	})
	return record
}

// equal compares as JSON, so pointers count by what they point to.
func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if asJSON(got) != asJSON(want) {
		t.Fatalf("%s: want %s, have %s", what, asJSON(want), asJSON(got))
	}
}

// newJob creates a job that is cancelled when the test ends.
func newJob(t testing.TB, flags ...string) string {
	t.Helper()
	id := ok(t, append([]string{"job", "create"}, flags...)...)
	t.Cleanup(func() { ok(t, "cancel", "--grace", "0", id) })
	return id
}

// inParallel calls do for 0 to count-1, width at a time, and fails on any error.
func inParallel(t testing.TB, count, width int, do func(i int) error) {
	t.Helper()
	errs, slots := make([]error, count), make(chan struct{}, width)
	var all sync.WaitGroup
	for i := range count {
		slots <- struct{}{}
		all.Go(func() {
			if err := do(i); err != nil {
				errs[i] = fmt.Errorf("number %d: %w", i, err)
			}
			<-slots
		})
	}
	all.Wait()
	must(t, errors.Join(errs...))
}
