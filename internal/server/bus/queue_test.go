package bus

import (
	"context"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/server/budget"
	"github.com/stepmgr/stepmgr/internal/server/manager"
)

// A queueing manager passes on what it is asked, and lists its job any number of times.
type queueing struct {
	scripted
	copies int
	asked  chan api.Request
}

func (m *queueing) Submit(_ manager.Caller, s api.Submission) (api.Result, error) {
	m.asked <- api.Request{Op: api.OpSubmit, Submission: &s}
	return api.Result{Record: m.job}, nil
}

func (m *queueing) Amend(_ context.Context, _ manager.Caller, target api.Target, change api.Amendment) (api.Result, error) {
	m.asked <- api.Request{Op: api.OpAmend, Target: target, Amendment: &change}
	return api.Result{}, nil
}

func (m *queueing) Update(_ context.Context, _ manager.Caller, target api.Target, limits api.Limits, _ bool) (api.Result, error) {
	m.asked <- api.Request{Op: api.OpUpdate, Target: target, Limits: &limits}
	return api.Result{}, nil
}

func (m *queueing) Requeue(_ context.Context, _ manager.Caller, filter api.Filter, limits api.Limits) (api.Requeued, error) {
	m.asked <- api.Request{Op: api.OpRequeue, Filter: filter, Limits: &limits}
	return api.Requeued{}, nil
}

func (m *queueing) List(_ context.Context, _ manager.Caller, filter api.Filter, visit func(api.Record) error) (err error) {
	for i := 0; i < m.copies && err == nil && filter.Matches(m.job); i++ {
		err = visit(m.job)
	}
	return err
}

func (m *queueing) Wait(ctx context.Context, _ manager.Caller, _ api.Target, _ func(api.Record) error) (api.Record, error) {
	<-ctx.Done()
	return api.Record{}, ctx.Err()
}

func held(id string) api.Record {
	return api.Record{
		ID: id + ".main", Job: id, Step: api.MainStep, Name: "sweep\x00", Output: "/secret", Submitted: new(time.UnixMicro(5)), Attempt: 1,
		State: api.Pending, Pending: &api.Wait{Reason: api.PendingHeld},
	}
}

func neverRan(id string) api.Record {
	r := held(id)
	r.State, r.Pending, r.Started, r.Ended, r.Ending = api.Cancelled, nil, *r.Submitted, r.Submitted, &api.Ending{Cause: api.EndCancel}
	return r
}

type values = map[string]any

func TestTheQueuesCallsReachTheManager(t *testing.T) {
	m := &queueing{scripted: scripted{job: held("7")}, asked: make(chan api.Request, 1)}
	_, conn := onPrivateBus(t, m)
	seven, nine := api.Target{ID: "7"}, time.UnixMicro(9)
	for _, c := range []struct {
		method string
		args   []any
		want   api.Request
	}{
		{"Manager.Submit", []any{[]string{"true"}, values{
			"Array": "0-9%2", "After": []string{"1"}, "AfterOK": []string{"2"}, "AfterFail": []string{"3"}, "BeginUSec": uint64(9), "Hold": true,
			"Priority": int32(-4), "Retry": uint32(2), "RetryMemoryPercent": uint32(150), "Label": "sweep", "OnOOM": "term", "TimeLimitSignal": "USR1@1s",
		}}, api.Request{Op: api.OpSubmit, Submission: &api.Submission{
			Array: "0-9%2", After: []string{"1"}, AfterOK: []string{"2"}, AfterFail: []string{"3"}, Begin: nine, Hold: true, Priority: -4, Retry: 2, RetryMemory: 1.5,
			Step: api.StepSpec{Command: api.Texts("true"), Label: "sweep", Limits: api.Limits{OnOOM: new(api.OOMTerm), Signal: &api.Warning{Number: 10, BeforeUSec: 1e6}}},
		}}},
		{"Manager.Hold", []any{"7", values{}}, api.Request{Op: api.OpAmend, Target: seven, Amendment: &api.Amendment{Hold: new(true)}}},
		{"Job.Release", []any{values{}}, api.Request{Op: api.OpAmend, Target: seven, Amendment: &api.Amendment{Hold: new(false)}}},
		{"Job.Update", []any{values{"CPUs": uint64(2)}}, api.Request{Op: api.OpUpdate, Target: seven, Limits: &api.Limits{CPUs: new(uint64(2))}}},
		{"Job.Update", []any{values{"CPUs": uint64(2), "Priority": int32(0)}},
			api.Request{Op: api.OpAmend, Target: seven, Amendment: &api.Amendment{Priority: new(0), Limits: api.Limits{CPUs: new(uint64(2))}}}},
		{"Job.Update", []any{values{"BeginUSec": uint64(0)}}, api.Request{Op: api.OpAmend, Target: seven, Amendment: &api.Amendment{Begin: new(time.Time)}}},
		{"Job.Requeue", []any{values{"CPUs": uint64(2)}}, api.Request{Op: api.OpRequeue, Filter: api.Filter{Job: "7"}, Limits: &api.Limits{CPUs: new(uint64(2))}}},
		{"Manager.Requeue", []any{"", values{"Label": "sweep", "UID": uint32(0), "States": []string{"lost"}, "SinceUSec": uint64(9)}},
			api.Request{Op: api.OpRequeue, Filter: api.Filter{Name: "sweep", UID: new(uint32(0)), States: []api.State{api.Lost}, Since: nine}, Limits: new(api.Limits)}},
	} {
		path := managerPath
		if strings.HasPrefix(c.method, "Job.") {
			path = pathOf("7")
		}
		must(t, conn.Object(Name, path).Call(Name+"."+c.method, 0, c.args...).Err)
		if have := <-m.asked; !reflect.DeepEqual(have, c.want) {
			t.Errorf("%s%v reaches the manager as %+v", c.method, c.args, have)
		}
	}
}

func TestTheQueuesRefusals(t *testing.T) {
	_, conn := onPrivateBus(t, new(queueing))
	argv := []string{"true"}
	for _, c := range []struct {
		method       string
		first        any
		options      values
		name, phrase string
	}{
		{"Submit", argv, values{"Name": "x"}, "InvalidArgument", `unknown option "Name"`},
		{"Submit", argv, values{"BeginUSec": uint64(math.MaxUint64)}, "InvalidArgument", "option BeginUSec: that is thousands of years"},
		{"Submit", argv, values{"TimeLimitSignal": "USR1"}, "InvalidArgument", "such as USR1@90s"},
		{"Requeue", "", values{"CPUs": uint64(1), "Label": "", "States": []string{}}, "InvalidArgument", "nothing is selected"},
		{"Requeue", "7", values{"States": []string{"faild"}}, "InvalidArgument", `"faild" is not a state`},
		{"Requeue", "7", values{"BestEffort": true}, "InvalidArgument", "unknown option"},
		{"Wait", "7", values{"TimeoutUSec": uint64(math.MaxUint64)}, "InvalidArgument", "call again to wait longer"},
		{"Wait", "7", values{"TimeoutUSec": uint64(1000)}, "TimedOut", "7 has not ended within 1ms"},
	} {
		if err := conn.Object(Name, managerPath).Call(Name+".Manager."+c.method, 0, c.first, c.options).Err; errorName(err) != c.name || !strings.Contains(err.Error(), c.phrase) {
			t.Errorf("%s with %v: want %s, have %s: %v", c.method, c.options, c.name, errorName(err), err)
		}
	}
}

func TestOnlyTheNewMembersSayPending(t *testing.T) {
	job := held("7")
	job.Steps = []api.Record{job}
	for method, state := range map[string]api.State{"GetRecord": api.Suspended, "GetStatus": api.Pending} {
		_, conn := onPrivateBus(t, &scripted{job: job})
		var document string
		must(t, conn.Object(Name, pathOf("7")).Call(Name+".Job."+method, 0).Store(&document))
		if strings.Count(document, `"state":"`+string(state)) != 2 || !strings.Contains(document, `"reason":"held"`) {
			t.Errorf("%s: want the job and its step %s in %s", method, state, document)
		}
	}
	_, conn := onPrivateBus(t, &queueing{scripted: scripted{job: job}, copies: 1})
	for name, want := range (values{"State": "suspended", "Pending": true, "PendingReason": "held", "StartedUSec": uint64(0), "SubmittedUSec": uint64(5), "ArrayIndex": int32(-1)}) {
		if value, err := conn.Object(Name, pathOf("7")).GetProperty(Name + ".Job." + name); err != nil || value.Value() != want {
			t.Errorf("%s is %v, %v", name, value, err)
		}
	}
	var listed []pendingEntry
	must(t, conn.Object(Name, managerPath).Call(Name+".Manager.ListPending", 0, values{"Job": "7"}).Store(&listed))
	if len(listed) != 1 || listed[0].Path != pathOf("7") || listed[0].Details["State"].Value() != "pending" {
		t.Errorf("the list is %v", listed)
	}
}

func TestTheListOfPendingJobsIsBounded(t *testing.T) {
	for copies, want := range map[int]api.Code{20_000: "", 60_000: api.TooMany} {
		m := &queueing{scripted: scripted{job: held("7")}, copies: copies}
		if _, err := listPending(&call{manager: m, claim: new(budget.Pool).NewClaim(1001, userShare), args: []any{nil}}); api.CodeOf(err) != want {
			t.Errorf("%d jobs: %v", copies, err)
		}
	}
}

func TestTheQueuesSignals(t *testing.T) {
	s, listener := onPrivateBus(t, new(scripted))
	sender, err := dbus.Connect("unix:path=" + s.address)
	must(t, err)
	must(t, listener.AddMatchSignal(dbus.WithMatchSender(sender.Names()[0])))
	heard := make(chan *dbus.Signal, 100)
	listener.Signal(heard)

	started, retried, part := held("7"), held("7"), neverRan("7")
	started.State, started.Pending = api.Running, nil
	retried.Attempt, part.Array = 2, &api.Array{ID: "7", Indices: "2-9", Count: 8}
	for _, c := range []struct {
		kind   api.EventType
		record api.Record
		want   string
	}{
		{api.EventJobQueued, held("7"), "JobQueued pending"},
		{api.EventJobQueued, retried, "Step suspended, Job suspended, JobQueued pending"},
		{api.EventJobChanged, held("7"), "Step suspended, Job suspended, JobChanged pending"},
		{api.EventStepNew, started, "Step running, Job running, StepNew running"},
		{api.EventJobFinished, neverRan("7"), "Step cancelled, Job cancelled, JobFinished cancelled"},
		{api.EventJobFinished, part, "Job invalidated, JobFinished cancelled"},
	} {
		must(t, emit(sender, api.Event{Type: c.kind, ID: "7", Record: c.record}))
		var have []string
		for signal := range heard {
			if strings.Contains(fmt.Sprint(signal.Body), "secret") {
				t.Errorf("everyone hears %v", signal.Body)
			}
			if member, ours := strings.CutPrefix(signal.Name, Name+".Manager."); ours {
				have = append(have, fmt.Sprint(member, " ", signal.Body[2].(map[string]dbus.Variant)["State"].Value()))
				break
			} else if signal.Name == propertiesChanged {
				state, _ := signal.Body[1].(map[string]dbus.Variant)["State"].Value().(string)
				if slices.Contains(signal.Body[2].([]string), "State") {
					state = "invalidated"
				}
				have = append(have, strings.TrimPrefix(signal.Body[0].(string), Name+".")+" "+state)
			}
		}
		if strings.Join(have, ", ") != c.want {
			t.Errorf("want %s, have %q", c.want, have)
		}
	}
}
