package bus

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/server/budget"
	"github.com/stepmgr/stepmgr/internal/server/manager"
)

// A scripted manager has one job.
type scripted struct {
	backend
	job     api.Record
	visited int
	// Identify waits for release, and counts itself meanwhile.
	release chan struct{}
	waiting atomic.Int64
}

func (m *scripted) Live(manager.Caller) []api.Record { return nil }

func (m *scripted) Holder(id string) api.Target { return api.Target{ID: id} }

func (m *scripted) VisitJob(_ context.Context, _ manager.Caller, _ api.Target, head, step func(api.Record) error) error {
	record := m.job
	record.Steps = nil
	err := head(record)
	for ; m.visited < len(m.job.Steps) && err == nil; m.visited++ {
		err = step(m.job.Steps[m.visited])
	}
	return err
}

func (m *scripted) Identify(_ context.Context, _ manager.Caller, target api.Target) (api.Target, error) {
	m.waiting.Add(1)
	<-m.release
	return target, nil
}

func (m *scripted) CreateJob(c manager.Caller, spec api.JobSpec) (api.Result, error) {
	return api.Result{Record: api.Record{Job: fmt.Sprintf("%d-%d-%d", c.UID, c.PID, *spec.Limits.MemoryBytes)}}, nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never happened that %s", what)
		}
	}
}

// onPrivateBus starts a bus in a temporary directory, and a server on it.
func onPrivateBus(t *testing.T, m backend) (*Server, *dbus.Conn) {
	t.Helper()
	if _, err := exec.LookPath("dbus-daemon"); err != nil {
		t.Fatal("dbus-daemon is not installed; \"make test-unit\" installs it")
	}
	dir, err := os.MkdirTemp("", "bus")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) }) //nolint:errcheck // Removing a temporary directory is best effort.
	s := &Server{manager: m, log: slog.New(slog.DiscardHandler), address: filepath.Join(dir, "s")}
	config := `<busconfig><listen>unix:path=` + s.address + `</listen><policy context="default">
		<allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>`
	must(t, os.WriteFile(filepath.Join(dir, "config"), []byte(config), 0o600))
	daemon := exec.CommandContext(t.Context(), "dbus-daemon", "--nofork", "--print-address", "--config-file", filepath.Join(dir, "config"))
	output, err := daemon.StdoutPipe()
	must(t, errors.Join(err, daemon.Start()))
	t.Cleanup(func() { _ = daemon.Wait() })
	_, err = bufio.NewReader(output).ReadString('\n')
	must(t, err)
	_, err = s.connect()
	must(t, err)
	caller, err := dbus.Connect("unix:path=" + s.address)
	must(t, err)
	return s, caller
}

func errorName(err error) string {
	problem, _ := errors.AsType[dbus.Error](err)
	return problem.Name[strings.LastIndexByte(problem.Name, '.')+1:]
}

func TestCallsOverABus(t *testing.T) {
	job := api.Record{ID: "7.main", Job: "7", Usage: api.Usage{MemoryPeakBytes: new(uint64(1))}, JobUsage: &api.Usage{MemoryPeakBytes: new(uint64(9))}}
	_, conn := onPrivateBus(t, &scripted{job: job})
	object := conn.Object(Name, managerPath)
	create := func(key string, value any) *dbus.Call {
		return object.Call(Name+".Manager.CreateJob", 0, "", map[string]dbus.Variant{"Owner": dbus.MakeVariant(""), key: dbus.MakeVariant(value)})
	}
	if call := create("MemoryMax", uint64(5)); call.Err != nil || call.Body[0] != fmt.Sprintf("%d-%d-5", os.Geteuid(), os.Getpid()) {
		t.Errorf("the caller and the limit: %v, %v", call.Body, call.Err)
	}
	for i, c := range []struct {
		call         *dbus.Call
		name, phrase string
	}{
		{create("MemoryMax", map[string][]int16{"a": {1}}), "InvalidArgument", `has the type "t", not "a{san}"`},
		{create("Colour", 1.5), "InvalidArgument", `unknown option "Colour"`},
		{create("Key", strings.Repeat("x", maxMessage)), "TooMany", "larger than"},
		{object.Call(Name+".Manager.GetJob", 0, 7.5), "InvalidArgument", `takes the arguments "s", not "d"`},
		{object.Call(propertiesName+".Set", 0, "", "Mode", dbus.MakeVariant([]byte{1})), "PropertyReadOnly", "read-only"},
		{object.Call(peerName+".Pong", 0), "UnknownMethod", "Pong"},
		{conn.Object(Name, jobsPath+"/"+dbus.ObjectPath(strings.Repeat("_", 100_000))).Call(Name+".Job.GetRecord", 0), "UnknownObject", "GetJob"},
	} {
		if errorName(c.call.Err) != c.name || !strings.Contains(c.call.Err.Error(), c.phrase) {
			t.Errorf("call %d: want %s, have %s: %v", i, c.name, errorName(c.call.Err), c.call.Err)
		}
	}
	must(t, conn.Object(Name, "/anywhere").Call(peerName+".Ping", 0).Err)
	if id, err := os.ReadFile("/etc/machine-id"); err == nil {
		if call := object.Call(peerName+".GetMachineId", 0); call.Err != nil || call.Body[0] != strings.TrimSpace(string(id)) {
			t.Errorf("the machine's id: %v, %v", call.Body, call.Err)
		}
	}
	for name, want := range map[string]uint64{"MemoryPeak": 1, "JobMemoryPeak": 9} {
		if value, err := conn.Object(Name, pathOf("7")).GetProperty(Name + ".Job." + name); err != nil || value.Value() != want {
			t.Errorf("%s is %v, %v", name, value, err)
		}
	}
}

func TestCallsInFlightAreCountedInBytes(t *testing.T) {
	m := &scripted{release: make(chan struct{})}
	s, conn := onPrivateBus(t, m)
	lookups, err := dbus.Connect("unix:path=" + s.address)
	must(t, err)
	// The session takes two senders for other users, whoever runs the test.
	session := &session{server: s, conn: conn, callers: newCallers(lookups), refusals: make(chan *dbus.Message, 2)}
	session.callers.uids = map[string]uint32{":alice.1": 1001, ":root.1": 0}
	send := func(sender string, calls, idBytes int) {
		message := encode(t, byteOrders[0], dbus.TypeMethodCall, sender, strings.Repeat("x", idBytes))
		h := header{order: byteOrders[0], wantsReply: true, serial: 1, size: len(message), bodySize: idBytes + 5}
		h.readFields(message)
		h.iface = ""
		for range calls {
			session.receive(h, strings.NewReader(string(message[h.size-h.bodySize:])))
		}
	}
	send(":alice.1", 20, 1<<20)
	send(":alice.1", 2000, 1)
	send(":root.1", 1100, 1)
	// Six large calls leave room for 60 small ones.
	eventually(t, "the admitted calls wait", func() bool { return m.waiting.Load() == 6+60+1100 })
	if held := s.memory.Held(); held > userShare || len(session.refusals) != 2 {
		t.Errorf("%d bytes are held, and %d refusals", held, len(session.refusals))
	}
	close(m.release)
	eventually(t, "all memory came back", func() bool { return s.memory.Held() == 0 })
}

func recordOf(m *scripted) (string, error) {
	reply, err := getRecord(&call{manager: m, claim: new(budget.Pool).NewClaim(1001, 100_000)})
	return reply[0].(string), err
}

func TestAJobsRecordIsPutTogetherFromItsSteps(t *testing.T) {
	for steps := range 3 {
		job := api.Record{ID: "7", Steps: make([]api.Record, steps)}
		want, _ := json.Marshal(job)
		if got, err := recordOf(&scripted{job: job}); got != string(want) || err != nil {
			t.Errorf("want %s\nhave %s, %v", want, got, err)
		}
	}
}

func TestARecordIsMeasuredAfterEscapingAndGivenUpEarly(t *testing.T) {
	if got, err := recordOf(&scripted{job: api.Record{Command: []string{"\x7f"}}}); err != nil || !strings.Contains(got, `"command":["\u007f"]`) {
		t.Errorf("have %q, %v", got, err)
	}
	d := document{claim: new(budget.Pool).NewClaim(0, 0), tooLarge: "ask for less"}
	d.Write(make([]byte, maxReply-5))
	if err := d.add([]byte("\x7f")); api.CodeOf(err) != api.TooMany || err.Error() != "ask for less" {
		t.Errorf("a record that outgrows the bus once escaped: %v", err)
	}
	m := &scripted{job: api.Record{Steps: slices.Repeat([]api.Record{{Command: []string{strings.Repeat("x", 30_000)}}}, 100)}}
	if _, err := recordOf(m); api.CodeOf(err) != api.TooMany || m.visited != 4 {
		t.Errorf("after %d steps: %v", m.visited, err)
	}
}
