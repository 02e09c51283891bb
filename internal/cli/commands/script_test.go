package commands

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/cli/reach"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/server/manager"
	"github.com/stepmgr/stepmgr/internal/server/socket"
)

// sockets is a directory with a socket for each of a script's managers.
type sockets string

func (dir sockets) Own() *client.Client {
	return &client.Client{Socket: filepath.Join(string(dir), "own")}
}
func (sockets) OwnMayHave(reach.Need) bool { return true }
func (sockets) Enclosing() *client.Client  { return nil }

// A script sets SLURM_CGROUP to "read-only" or "writable" to be inside a Slurm job.
func (sockets) InSlurmJob() (inside, ownWorks bool) {
	return os.Getenv("SLURM_CGROUP") != "", os.Getenv("SLURM_CGROUP") == "writable"
}

func (dir sockets) System() *client.Client {
	path := filepath.Join(string(dir), "system")
	if _, err := os.Stat(path); err != nil {
		return nil
	}
	return &client.Client{Socket: path}
}

func TestMain(m *testing.M) {
	reach.Node = sockets(os.Getenv("SOCKETS"))
	testscript.Main(m, map[string]func(){
		"stepmgr":     func() { os.Exit(Main(os.Args[1:])) },
		"on-terminal": onTerminal,
		// "exits N ARGUMENT…" runs stepmgr, and fails unless it exits with N.
		"exits": func() {
			if status := fmt.Sprint(Main(os.Args[2:])); status != os.Args[1] {
				fmt.Fprintln(os.Stderr, "the exit status is", status)
				os.Exit(1)
			}
		},
	})
}

// TestScripts runs testdata/*.txtar. The files own.json and system.json of a
// script each become a manager, behind the real socket server.
func TestScripts(t *testing.T) {
	commands := map[string]func(*testscript.TestScript, bool, []string){"press-tab": pressTab}
	testscript.Run(t, testscript.Params{Dir: "testdata", Cmds: commands, Condition: fileExists, Setup: func(env *testscript.Env) error {
		// The script's own directory can have too long a name for a socket.
		dir, err := os.MkdirTemp("", "sockets")
		if err != nil {
			return err
		}
		env.Defer(func() { os.RemoveAll(dir) }) //nolint:errcheck // Removing a temporary directory is best effort.
		env.Setenv("SOCKETS", dir)
		env.Setenv("TZ", "UTC")
		env.Setenv("GORACE", "atexit_sleep_ms=0")
		return errors.Join(serveScripted(env, dir, "own"), serveScripted(env, dir, "system"))
	}})
}

func serveScripted(env *testscript.Env, dir, name string) error {
	text, err := os.ReadFile(filepath.Join(env.WorkDir, name+".json"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	m := &scripted{log: filepath.Join(env.WorkDir, name+".log")}
	if err := errors.Join(err, json.Unmarshal(text, m)); err != nil {
		return err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(dir, name)})
	if err == nil {
		env.Defer(func() { listener.Close() })
		socket.Serve(listener, m, nil, slog.New(slog.DiscardHandler))
	}
	return err
}

// A scripted manager answers from fixed records, and writes what it is told to do in a log.
type scripted struct {
	socket.Publisher[socket.Subscription] `json:"-"`
	// Steps are the live ones in order of start, and the finished ones in order of ending.
	Steps []scriptedStep
	// Trouble follows the last record of the history.
	Trouble string
	// Hangs keeps a list of the live steps from ever being answered.
	Hangs bool
	Pool  []api.NodeResource
	// Arrays are the records of whole arrays, whose ids have no step.
	Arrays []scriptedStep
	// State is that of the queue, and Requeued the answer to each requeue.
	State    api.Queue
	Requeued api.Requeued
	// Refuses is the error for a start, a submission or a requeue.
	Refuses *api.Error
	log     string
}

type scriptedStep struct {
	api.Record
	// Ago, such as "2h" or "-1h", makes the step start then, and if it is final end a second later.
	Ago string
	// Mine makes the user who runs the test the owner.
	Mine bool
	// Then is what a wait for a live step returns. Without it the wait does not return.
	Then *api.Record
}

func (s scriptedStep) record() api.Record {
	r := s.Record
	r.Job, r.Step, _ = strings.Cut(r.ID, ".")
	r.Step = cmp.Or(r.Step, api.MainStep)
	r.Key = cmp.Or(r.Key, "key-"+r.ID)
	if s.Mine {
		r.UID = uint32(os.Geteuid())
	}
	if ago, err := time.ParseDuration(s.Ago); err == nil {
		r.Started = time.Now().Add(-ago)
	}
	if r.State.Final() && r.Ended == nil {
		r.Ended = new(r.Started.Add(time.Second))
	}
	return r
}

func (m *scripted) note(format string, args ...any) error {
	file, err := os.OpenFile(m.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, format+"\n", args...)
	return errors.Join(err, file.Close())
}

func (m *scripted) find(target api.Target) (scriptedStep, error) {
	for _, array := range m.Arrays {
		if array.ID == target.ID {
			return array, nil
		}
	}
	for _, step := range m.Steps {
		if step.ID == stepID(target.ID) {
			return step, nil
		}
	}
	if step, found := m.findAmongPending(target); found {
		return step, nil
	}
	return scriptedStep{}, api.Errorf(api.NoSuchJob, "there is no job %s", strings.Split(target.ID, ".")[0])
}

func (m *scripted) Settings() config.Config { return config.Default() }
func (m *scripted) Counts() manager.Counts  { return manager.Counts{} }

func (m *scripted) Identify(_ context.Context, _ manager.Caller, target api.Target) (api.Target, error) {
	step, err := m.find(target)
	return api.Target{ID: target.ID, Key: step.record().Key}, err
}

func (m *scripted) VisitJob(_ context.Context, _ manager.Caller, target api.Target, head, visit func(api.Record) error) error {
	step, err := m.find(target)
	if err != nil {
		return err
	}
	record := step.record()
	record.ID = target.ID
	err = head(record)
	for _, step := range m.Steps {
		if record := step.record(); record.Job == target.ID && record.Array == nil && err == nil {
			err = visit(record)
		}
	}
	return err
}

func (m *scripted) selected(filter api.Filter, final bool) (records []api.Record) {
	for _, step := range m.Steps {
		if record := step.record(); record.State.Final() == final && filter.Matches(record) {
			records = append(records, record)
		}
	}
	return records
}

func visitAll(records []api.Record, visit func(api.Record) error) (err error) {
	for _, record := range records {
		err = errors.Join(err, visit(record))
	}
	return err
}

func (m *scripted) List(ctx context.Context, _ manager.Caller, filter api.Filter, visit func(api.Record) error) error {
	if m.Hangs {
		<-ctx.Done()
	}
	return visitAll(m.selected(filter, false), visit)
}

func (m *scripted) History(_ context.Context, _ manager.Caller, filter api.Filter, visit func(api.Record) error) error {
	records := m.selected(filter, true)
	if slices.Reverse(records); filter.Last > 0 {
		records = records[:min(len(records), filter.Last)]
	}
	if err := visitAll(records, visit); err != nil || m.Trouble == "" {
		return err
	}
	return errors.New(m.Trouble)
}

func (m *scripted) Wait(ctx context.Context, _ manager.Caller, target api.Target, _ func(api.Record) error) (api.Record, error) {
	step, err := m.find(target)
	if step.Then != nil {
		id := step.ID
		step.Record = *step.Then
		step.ID = id
	} else if err == nil && !step.State.Final() {
		<-ctx.Done()
	}
	return step.record(), err
}

func (m *scripted) End(_ context.Context, _ manager.Caller, target api.Target, statuses []uint32, _ *time.Duration) (api.Target, error) {
	return target, m.note("end %s %s with exit code %d", target.ID, target.Key, syscall.WaitStatus(statuses[0]).ExitStatus())
}

func (m *scripted) Adopt(_ manager.Caller, target api.Target, pid int) (api.Record, error) {
	return api.Record{}, m.note("adopt %d into %s", pid, target.ID)
}

func (m *scripted) CreateJob(_ manager.Caller, spec api.JobSpec) (api.Result, error) {
	limits, err := json.Marshal(spec.Limits)
	return api.Result{Record: api.Record{Job: spec.ID}, Warnings: []string{"--swap is not in force"}}, errors.Join(err, m.note("create %s%s", limits, extras(api.StepSpec{Label: spec.Label})))
}

func (m *scripted) Start(_ manager.Caller, spec api.StepSpec) (api.Result, error) {
	if m.Refuses != nil {
		return api.Result{}, m.Refuses
	}
	return api.Result{Record: api.Record{ID: "1.main"}}, m.note("start %d of %s%s", spec.Tasks, spec.Command, extras(spec))
}

func (m *scripted) Signal(_ context.Context, _ manager.Caller, target api.Target, signal int) error {
	if _, err := m.find(target); err != nil {
		return err
	}
	return m.note("signal %s with %d", target.ID, signal)
}

func (m *scripted) CancelAndWait(_ context.Context, _ manager.Caller, target api.Target, _ *time.Duration) (api.Record, error) {
	return api.Record{}, m.note("cancel %s", target.ID)
}

func (m *scripted) Node(manager.Caller) (api.Node, error) { return api.Node{Gres: m.Pool}, nil }
