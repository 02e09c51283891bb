package socket

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/server/budget"
	"github.com/stepmgr/stepmgr/internal/server/manager"
)

// A scripted manager has one job, whose steps are also its history.
type scripted struct {
	Manager
	job          api.Record
	stepsPerUser int
	// failure, if set, follows the last step of the job.
	failure error
	events  chan api.Event
	// visited counts the steps that were handed out, and busy the calls in progress.
	visited, busy atomic.Int64
}

func (m *scripted) Settings() config.Config { return config.Config{StepsPerUser: m.stepsPerUser} }
func (m *scripted) Counts() manager.Counts  { return manager.Counts{} }

func (m *scripted) Start(c manager.Caller, spec api.StepSpec) (api.Result, error) {
	if spec.Relay != nil {
		_, _ = spec.Relay.WriteString("relayed") // The test misses it otherwise.
	}
	return api.Result{Record: api.Record{UID: c.UID, Pids: []int{c.PID}}}, nil
}

func (m *scripted) Identify(_ context.Context, _ manager.Caller, target api.Target) (api.Target, error) {
	return api.Target{ID: target.ID, Key: "key"}, nil
}

func (m *scripted) Wait(ctx context.Context, _ manager.Caller, _ api.Target, _ func(api.Record) error) (api.Record, error) {
	m.busy.Add(1)
	defer m.busy.Add(-1)
	<-ctx.Done()
	return api.Record{}, ctx.Err()
}

func (m *scripted) VisitJob(ctx context.Context, c manager.Caller, target api.Target, head, step func(api.Record) error) error {
	if target.ID != m.job.ID {
		return api.Errorf(api.NoSuchJob, "there is no such job")
	}
	record := m.job
	record.Steps = nil
	if err := head(record); err != nil {
		return err
	}
	return m.History(ctx, c, api.Filter{}, step)
}

func (m *scripted) History(_ context.Context, _ manager.Caller, _ api.Filter, visit func(api.Record) error) error {
	m.busy.Add(1)
	defer m.busy.Add(-1)
	for _, step := range m.job.Steps {
		m.visited.Add(1)
		if err := visit(step); err != nil {
			return err
		}
	}
	return m.failure
}

func (m *scripted) Subscribe(manager.Caller) *scripted {
	m.busy.Add(1)
	return m
}

func (m *scripted) Close() { m.busy.Add(-1) }

func (m *scripted) Next(ctx context.Context) (api.Event, error) {
	select {
	case event := <-m.events:
		return event, nil
	case <-ctx.Done():
		return api.Event{}, ctx.Err()
	}
}

func jobOf(steps, commandBytes int) api.Record {
	job := api.Record{ID: "7", Job: "7", Step: api.MainStep, JobUsage: &api.Usage{}}
	command := []string{strings.Repeat("x", commandBytes)}
	for i := range steps {
		job.Steps = append(job.Steps, api.Record{ID: fmt.Sprint("7.", i), Command: command})
	}
	return job
}

const alice, bob, root = 1001, 1002, 0

// smallShare is quick to fill.
const smallShare = 2 << 20

// A rig is a server in a temporary directory, which takes each caller for uid.
type rig struct {
	*Server
	t      testing.TB
	client *client.Client
	uid    atomic.Uint32
}

func newRig(t testing.TB, m *scripted) *rig {
	t.Helper()
	// The name of t.TempDir can be too long for a socket.
	dir, err := os.MkdirTemp("", "socket")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) }) //nolint:errcheck // Removing a temporary directory is best effort.
	r := &rig{t: t, client: &client.Client{Socket: filepath.Join(dir, "s")}}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: r.client.Socket})
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	r.Server = newServer(listener, m, func() error { return nil }, slog.New(slog.DiscardHandler))
	r.spare = smallShare
	r.uid.Store(alice)
	r.identify = func(conn *net.UnixConn) (manager.Caller, error) {
		caller, err := peer(conn)
		if caller.UID != uint32(os.Geteuid()) || len(caller.Groups) == 0 {
			t.Errorf("the kernel reports %+v, %v", caller, err)
		}
		caller.UID = r.uid.Load()
		return caller, err
	}
	go r.accept()
	return r
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never happened that %s", what)
		}
	}
}

// send writes a request in parts, and reads nothing.
func (r *rig) send(parts ...string) *net.UnixConn {
	r.t.Helper()
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: r.client.Socket})
	must(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	must(r.t, conn.SetDeadline(time.Now().Add(time.Minute)))
	for _, part := range parts {
		_, _ = io.WriteString(conn, part) // A server that refuses stops reading.
	}
	return conn
}

func (r *rig) firstLine(conn net.Conn) string {
	r.t.Helper()
	line, err := bufio.NewReader(conn).ReadString('\n')
	must(r.t, err)
	return line
}

// ask returns the first response to a request.
func (r *rig) ask(parts ...string) (response api.Response) {
	r.t.Helper()
	conn := r.send(parts...)
	defer conn.Close()
	must(r.t, json.Unmarshal([]byte(r.firstLine(conn)), &response))
	return response
}

func (r *rig) awaitNothingHeld() {
	r.t.Helper()
	eventually(r.t, "all memory came back", func() bool { return r.memory.Held() == 0 })
}

const start = `{"op":"start","step":{"command":["eA=="]}}`

func TestARequestIsOneJSONValueHoweverItArrives(t *testing.T) {
	r := newRig(t, &scripted{})
	for _, parts := range [][]string{{start + "\n"}, {start}, strings.Split(start, ""), {strings.ReplaceAll(start, ":", ":\n")}} {
		answer, err := io.ReadAll(r.send(parts...))
		var response api.Response
		must(t, errors.Join(err, json.Unmarshal(answer, &response)))
		if got := response.Result; !response.Done || got == nil || got.Record.UID != alice || got.Record.Pids[0] != os.Getpid() {
			t.Errorf("%q: %s", parts, answer)
		}
	}
	r.awaitNothingHeld()
}

func TestBadRequestsGetShortAndClearErrors(t *testing.T) {
	r := newRig(t, &scripted{})
	r.uid.Store(uint32(os.Geteuid()) + 1)
	for _, bad := range []struct {
		request string
		code    api.Code
		phrase  string
	}{
		{"GET / HTTP/1.0\n", api.InvalidArgument, "cannot read the request"},
		{`{"op":"start","step":{"limits":{"gpus":1}}}`, api.InvalidArgument, `unknown field "gpus"`},
		{`{"` + strings.Repeat("k", 100_000) + `":1}`, api.InvalidArgument, "restart its manager"},
		{`{"op":"fly"}`, api.InvalidArgument, `"fly" is unknown or incomplete`},
		{`{"op":"start"}`, api.InvalidArgument, `"start" is unknown or incomplete`},
		{`{"op":"reload"}`, api.AccessDenied, "own user"},
		{`{"op":"status","target":{"id":"8"}}`, api.NoSuchJob, "no such job"},
		// This one is small enough on the wire, but not as slices. Its client is still writing when it is refused.
		{`{"op":"start","step":{"command":[` + strings.Repeat(`"",`, 400_000) + `""]}}`, api.TooMany, "more than 2M"},
	} {
		response := r.ask(bad.request)
		if e := response.Error; e == nil || e.Code != bad.code || !strings.Contains(e.Message, bad.phrase) || len(e.Message) > 400 || !response.Done || response.Busy {
			t.Errorf("%.60s: %+v, %.500v", bad.request, response, e)
		}
		r.awaitNothingHeld()
	}
}

func TestTheSizeOfARequest(t *testing.T) {
	read := func(request string) error {
		_, err := io.Copy(io.Discard, &meter{from: strings.NewReader(request), claim: new(budget.Pool).NewClaim(alice, spareBytes)})
		return err
	}
	// The kernel counts a pointer for each argument, so it takes no more than these.
	if err := read(strings.Repeat(`"eA==",`, api.MaxCommandBytes/10)); err != nil {
		t.Errorf("the most arguments do not fit the smallest share: %v", err)
	}
	if err := read(strings.Repeat("x", maxRequest+1)); api.CodeOf(err) != api.TooMany || !strings.Contains(err.Error(), "larger than 8388608 bytes") {
		t.Errorf("a request that is too large: %v", err)
	}
}

func TestAStreamedJobIsTheSameJSON(t *testing.T) {
	for _, steps := range []int{0, 1, 3} {
		job := jobOf(steps, 10)
		want, err := json.Marshal(api.Response{Done: true, Record: &job})
		must(t, err)
		r := newRig(t, &scripted{job: job})
		if got := r.firstLine(r.send(`{"op":"status","target":{"id":"7"}}`)); got != string(want)+"\n" {
			t.Errorf("want %s\nhave %s", want, got)
		}

		r = newRig(t, &scripted{job: job, failure: api.Errorf(api.TimedOut, "the disk hangs")})
		if _, err := r.client.Status(t.Context(), api.Target{ID: "7"}); api.CodeOf(err) != api.TimedOut {
			t.Errorf("a failure after %d steps: %v", steps, err)
		}
	}
}

func TestAClientThatLeavesEndsItsRequest(t *testing.T) {
	m := &scripted{job: jobOf(1000, 30_000)}
	r := newRig(t, m)
	for _, request := range []string{`{"op":"wait"}`, `{"op":"events"}`, `{"op":"history"}`, `{"op":"status","target":{"id":"7"}}`} {
		conn := r.send(request + "\n")
		eventually(t, request+" began", func() bool { return m.busy.Load() == 1 })
		if r.CloseIfIdle() {
			t.Fatalf("the server is idle during %s", request)
		}
		conn.Close()
		eventually(t, request+" ended", func() bool { return m.busy.Load() == 0 })
		r.awaitNothingHeld()
	}
	if !r.CloseIfIdle() {
		t.Error("the server is not idle")
	}
}

func TestEventsAreFiltered(t *testing.T) {
	m := &scripted{events: make(chan api.Event, 2)}
	subscribed := func() {
		m.events <- api.Event{ID: "8.0", Record: api.Record{Job: "8"}}
		m.events <- api.Event{ID: "7.0", Record: api.Record{Job: "7"}}
	}
	err := newRig(t, m).client.Events(t.Context(), api.Filter{Job: "7"}, subscribed, func(event api.Event) error { return errors.New(event.ID) })
	if err.Error() != "7.0" {
		t.Errorf("the first event: %v", err)
	}
}
