//go:build guest

package suite

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/godbus/dbus/v5"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
)

type options = map[string]any

func systemBus(t *testing.T) *dbus.Conn {
	t.Helper()
	conn, err := dbus.ConnectSystemBus()
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func callManager(conn *dbus.Conn, method string, args ...any) *dbus.Call {
	return conn.Object("org.stepmgr1", "/org/stepmgr1").Call("org.stepmgr1.Manager."+method, 0, args...)
}

func errorName(err error) string {
	reply, _ := errors.AsType[dbus.Error](err)
	return reply.Name
}

func TestSlowTwoHundredStartsAtOnceWhileTheTreeIsWalked(t *testing.T) {
	withService(t)
	// Emulation makes the last of 200 wait far longer than a real node would.
	configure(t, "timeouts: {start: 5m}")
	manager := mustSh(t, "systemctl show -P MainPID stepmgr")
	job := newJob(t)
	walker := spawn(execShell("until [ -e done ]; do busctl --timeout=300 tree org.stepmgr1 >>trees || exit; sleep 1; done"))
	conns := []*dbus.Conn{systemBus(t), systemBus(t)} // The bus allows each 128 calls at once.
	inParallel(t, 200, 200, func(i int) error {
		// Some end at once, so that objects come and go.
		argv := [][]string{{"sleep", "600"}, {"true"}}[i/2%2]
		return callManager(conns[i%2], "StartStep", job, argv, options{}).Err
	})
	mustSh(t, "touch done")
	walker.wait().expect(t, 0)
	contains(t, mustSh(t, "busctl tree org.stepmgr1"), "/org/stepmgr1/job/", "/org/stepmgr1/step/")
	equal(t, "steps", len(status(t, job).Steps), 201)
	equal(t, "the manager", mustSh(t, "systemctl show -P MainPID stepmgr"), manager)
}

func TestBusObjects(t *testing.T) {
	withService(t)
	quietKernel(t)
	conn := systemBus(t)
	must(t, conn.AddMatchSignal(dbus.WithMatchSender("org.stepmgr1"), dbus.WithMatchInterface("org.stepmgr1.Manager")))
	signals := make(chan *dbus.Signal, 100)
	conn.Signal(signals)

	var job, step string
	var jobPath, stepPath, found dbus.ObjectPath
	must(t, callManager(conn, "CreateJob", "", options{"MemoryMax": uint64(64 << 20)}).Store(&job, &jobPath))
	must(t, callManager(conn, "StartStep", job, []string{"sh", "-c", `trap "$HOG" USR1; sleep 600 & echo $$ >ready; wait`},
		options{"Name": "hog", "Environment": []string{"HOG=" + overrun}, "WorkingDirectory": mustSh(t, "pwd")}).Store(&step, &stepPath))
	must(t, callManager(conn, "GetStepByPID", uint32(awaitPID(t, "ready"))).Store(&found))
	equal(t, "the step of its task", found, stepPath)
	object := conn.Object("org.stepmgr1", stepPath)
	property := func(name string) any {
		value, err := object.GetProperty("org.stepmgr1.Step." + name)
		must(t, err)
		return value.Value()
	}
	must(t, object.Call("org.stepmgr1.Step.Update", 0, options{"MemoryMax": uint64(8 << 20)}).Err)
	equal(t, "properties", []any{property("Id"), property("State"), property("MemoryMax"), property("Job")}, []any{job + ".hog", "running", 8 << 20, []any{job, jobPath}})
	contains(t, mustSh(t, "busctl introspect org.stepmgr1 "+string(jobPath)), "org.stepmgr1.Job", ".Cancel", ".Steps", `"running"`)

	must(t, callManager(conn, "Kill", step, int32(10), options{}).Err)
	finalRecord(t, step)
	equal(t, "properties in the end", []any{property("State"), property("OOMCause")}, []any{"out-of-memory", "step-limit"})
	must(t, conn.Object("org.stepmgr1", jobPath).Call("org.stepmgr1.Job.Cancel", 0, options{}).Err)
	var heard []string
	for signal := range signals {
		if name, ours := strings.CutPrefix(signal.Name, "org.stepmgr1.Manager."); ours {
			if heard = append(heard, name+" "+strings.TrimPrefix(signal.Body[0].(string), job)); name == "JobFinished" {
				break
			}
		}
	}
	equal(t, "signals", strings.Join(heard, ", "), "JobNew , StepNew .main, StepNew .hog, OutOfMemory .hog, StepFinished .hog, StepFinished .main, JobFinished ")
}

func TestSlowMalformedCallsGetNamedErrors(t *testing.T) {
	withService(t)
	manager := mustSh(t, "systemctl show -P MainPID stepmgr")
	job, conn := newJob(t), systemBus(t)
	const ours, standard = "org.stepmgr1.Error.", "org.freedesktop.DBus.Error."
	for i, c := range []struct {
		want, method string
		args         []any
	}{
		{ours + "InvalidArgument", "CreateJob", nil},
		{ours + "InvalidArgument", "CreateJob", []any{7, options{}}},
		{ours + "InvalidArgument", "CreateJob", []any{"a.b", options{}}},
		{ours + "InvalidArgument", "CreateJob", []any{"", options{"MemoryMaximum": uint64(1)}}},
		{ours + "InvalidArgument", "CreateJob", []any{"", options{"MemoryMax": "64M"}}},
		{ours + "InvalidArgument", "CreateJob", []any{"", options{"MemoryMax": int64(64 << 20)}}},
		{ours + "InvalidArgument", "CreateJob", []any{"", options{"Key": "../../../etc/passwd"}}},
		{ours + "InvalidArgument", "CreateJob", []any{"", options{"Owner": "nobody-at-all"}}},
		{ours + "InvalidArgument", "StartStep", []any{job, []string{}, options{}}},
		{ours + "InvalidArgument", "StartStep", []any{job, []string{"true"}, options{"Name": "main"}}},
		{ours + "InvalidArgument", "Kill", []any{job, int32(-1), options{}}},
		{ours + "InvalidArgument", "Adopt", []any{job, dbus.UnixFDIndex(3), options{}}},
		{ours + "InvalidArgument", "Suspend", []any{job, options{"Fds": []dbus.UnixFDIndex{0, 1}}}},
		{ours + "Exists", "CreateJob", []any{job, options{}}},
		{ours + "NoSuchJob", "Cancel", []any{"nowhere", options{}}},
		{ours + "NoSuchStep", "GetStep", []any{job + ".99"}},
		{ours + "NoSuchStep", "GetStepByPID", []any{uint32(1)}},
		{ours + "NoSuchProcess", "Adopt", []any{job, uint32(0), options{}}},
		{ours + "TooMany", "StartStep", []any{job, []string{"true"}, options{"Tasks": uint32(1 << 30)}}},
		{ours + "TooMany", "StartStep", []any{job, []string{"true", strings.Repeat("x", 3<<20)}, options{}}},
		{ours + "TooMany", "StartStep", []any{job, []string{"true"}, options{"Environment": []string{"X=" + strings.Repeat("x", 5<<20)}}}},
		{standard + "UnknownMethod", "Explode", nil},
		// Descriptors are what crashes a host of godbus. The bus itself stops them.
		{standard, "Adopt", []any{job, []dbus.UnixFD{0, 1}, options{}}},
	} {
		if err := callManager(conn, c.method, c.args...).Err; !strings.HasPrefix(errorName(err), c.want) {
			t.Errorf("call %d, %s: want %s, have %s: %.200v", i, c.method, c.want, errorName(err), err)
		}
	}
	equal(t, "unknown object", errorName(conn.Object("org.stepmgr1", "/org/stepmgr1/job/_zz").Call("org.stepmgr1.Job.GetRecord", 0).Err), standard+"UnknownObject")
	equal(t, "steps", len(status(t, job).Steps), 1)
	equal(t, "the manager", mustSh(t, "systemctl show -P MainPID stepmgr"), manager)

	// Well above real use: a megabyte of arguments runs.
	big := append([]string{"true"}, strings.Fields(strings.Repeat(strings.Repeat("x", 1000)+" ", 1000))...)
	var step string
	must(t, callManager(conn, "StartStep", job, big, options{}).Store(&step, new(dbus.ObjectPath)))
	equal(t, "state", finalRecord(t, step).State, api.Completed)
}

func TestSlowStepsPerUserAreCapped(t *testing.T) {
	withService(t)
	configure(t, "per_user: {steps: 2}")
	job := newJob(t, "--owner", "alice")
	step := startScript(t, job, api.Limits{}, "exec sleep 600")
	stepmgr("run", "--job", job, "touch", "ran").expect(t, 125, "already has 2 live steps", "per_user.steps")
	ok(t, "run", "true")
	ok(t, "cancel", step.ID)
	ok(t, "run", "--job", job, "true")
}

// connectAs opens connections that the kernel and the bus attribute to a user.
func connectAs(t *testing.T, u user, connect func()) {
	t.Helper()
	must(t, syscall.Setresuid(-1, int(u.uid), -1))
	defer func() { must(t, syscall.Setresuid(-1, 0, -1)) }()
	connect()
}

func TestSlowCallsInFlightAreCapped(t *testing.T) {
	withService(t)
	job := newJob(t, "--owner", "alice")
	deaf := startScript(t, job, api.Limits{GraceUSec: new(uint64(600e6))}, "trap '' TERM; echo >ready; exec sleep 600")
	awaitFile(t, "ready")
	var conn *dbus.Conn
	connectAs(t, alice, func() {
		var err error
		conn, err = dbus.SystemBusPrivate()
		must(t, err)
		must(t, conn.Auth([]dbus.Auth{dbus.AuthExternal("1001")}))
		must(t, conn.Hello())
	})
	defer conn.Close()
	// Each waits for a step that will not end. Asking for no reply gets past the bus's own cap.
	for range 1100 {
		must(t, conn.Object("org.stepmgr1", "/org/stepmgr1").Go("org.stepmgr1.Manager.Cancel", dbus.FlagNoReplyExpected, nil, deaf.ID, options{}).Err)
	}
	answered := func(want string) func() error {
		return func() error {
			if err := callManager(conn, "GetRecord", job).Err; errorName(err) != want {
				return fmt.Errorf("want %q, have %w", want, err)
			}
			return nil
		}
	}
	eventually(t, answered("org.stepmgr1.Error.TooMany"))
	must(t, callManager(systemBus(t), "Cancel", deaf.ID, options{"GraceUSec": uint64(0)}).Err)
	eventually(t, answered(""))
}

func TestReaderThatStopsDelaysNobody(t *testing.T) {
	withService(t)
	stalled, err := net.Dial("unix", client.SystemSocket)
	must(t, err)
	defer stalled.Close()
	must(t, json.NewEncoder(stalled).Encode(api.Request{Op: api.OpEvents}))
	monitor := spawn(execShell("exec busctl monitor org.stepmgr1 >/dev/null"))
	defer monitor.wait()
	defer monitor.Process.Kill() //nolint:errcheck // It runs until killed.

	// Each event carries 30 kB of command, so the socket is full after a few.
	step := startScript(t, "", api.Limits{}, "exec sleep 600 #"+strings.Repeat("x", 30_000))
	must(t, monitor.Process.Signal(syscall.SIGSTOP))
	for range 12 {
		_, err := system.Update(t.Context(), api.Target{ID: step.Job}, api.Limits{TimeUSec: new(uint64(600e6))}, false)
		must(t, err)
	}
	ok(t, "run", "true")
	ok(t, "cancel", step.Job)
}
