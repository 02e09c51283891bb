package api

import (
	"encoding/json"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

// endedWhilePending returns the record of a job that left the queue without a start.
func endedWhilePending(state State, cause EndCause) Record {
	submitted := time.Date(2026, 1, 5, 10, 0, 0, 0, time.UTC)
	ended := submitted.Add(time.Hour)
	return Record{State: state, Submitted: &submitted, Started: ended, Ended: &ended, Ending: &Ending{Cause: cause}}
}

func TestNeverRan(t *testing.T) {
	for _, cause := range []EndCause{EndCancel, EndClientGone, EndDependency, EndStartFailed} {
		if !endedWhilePending(Cancelled, cause).NeverRan() {
			t.Errorf("a pending job that ended by %s is taken to have run", cause)
		}
	}
	for name, change := range map[string]func(*Record){
		"was never queued":        func(r *Record) { r.Submitted = nil },
		"ran for a moment":        func(r *Record) { r.Started = r.Started.Add(-time.Microsecond) },
		"is still pending":        func(r *Record) { r.State, r.Started, r.Ended, r.Ending = Pending, time.Time{}, nil, nil },
		"was cut off by a reboot": func(r *Record) { r.Ending.Cause = EndReboot },
	} {
		record := endedWhilePending(Cancelled, EndCancel)
		if change(&record); record.NeverRan() {
			t.Errorf("a job that %s is taken to have ended without a start", name)
		}
	}
}

func TestExitStatusOfQueuedJobs(t *testing.T) {
	whole := func(state State, highest int) Record {
		return Record{State: state, ExitCode: &highest, Array: &Array{States: map[State]int{state: 1}}}
	}
	for name, c := range map[string]struct {
		record Record
		want   int
	}{
		"pending":                   {Record{State: Pending}, 125},
		"cancelled while pending":   {endedWhilePending(Cancelled, EndCancel), 143},
		"could not be started":      {endedWhilePending(StateFailed, EndStartFailed), 125},
		"a completed array":         {whole(Completed, 0), 0},
		"an array's highest status": {whole(Timeout, 200), 200},
		"an array that still runs":  {whole(Running, 0), 125},
		"one job of an array":       {Record{State: Timeout, ExitCode: new(200), Array: &Array{Index: new(3)}}, 124},
	} {
		if have := c.record.ExitStatus(); have != c.want {
			t.Errorf("%s: want %d, have %d", name, c.want, have)
		}
	}
}

func TestFilterKnowsArraysAndNames(t *testing.T) {
	one := Record{Job: "42_7", Step: MainStep, Name: "sweep", State: Running, Array: &Array{ID: "42", Index: new(7)}}
	rest := Record{Job: "42", Step: MainStep, Name: "sweep", State: Pending, Array: &Array{ID: "42", Indices: "8-99"}}
	for name, c := range map[string]struct {
		filter    Filter
		one, rest bool
	}{
		"the array":        {Filter{Job: "42"}, true, true},
		"one job":          {Filter{Job: "42_7"}, true, false},
		"its step":         {Filter{Job: "42_7.main"}, true, false},
		"another array":    {Filter{Job: "4"}, false, false},
		"the name":         {Filter{Name: "sweep"}, true, true},
		"a part of a name": {Filter{Name: "swee"}, false, false},
		"name and state":   {Filter{Name: "sweep", States: []State{Pending}}, false, true},
	} {
		if c.filter.Matches(one) != c.one || c.filter.Matches(rest) != c.rest {
			t.Errorf("%s: want %t for the running job and %t for the pending ones", name, c.one, c.rest)
		}
	}
}

func TestOnlyAPendingJobIsDisguisedOnTheWire(t *testing.T) {
	for _, state := range States() {
		record, travelsAs := Record{State: state}, state
		if state == Pending {
			record.Pending, travelsAs = &Wait{Reason: PendingHeld}, Suspended
		}
		sent := record.ToWire()
		if sent.State != travelsAs || sent.State.Final() != state.Final() {
			t.Errorf("%s travels as %s", state, sent.State)
		}
		sent.Steps, record.Steps = []Record{sent}, []Record{record}
		if sent.FromWire(); !reflect.DeepEqual(sent, record) {
			t.Errorf("%s arrives as %s, and in a step as %s", state, sent.State, sent.Steps[0].State)
		}
	}
}

func TestAPendingRecordHasNoStart(t *testing.T) {
	if document, err := json.Marshal(Record{State: Pending}); err != nil || strings.Contains(string(document), `"started"`) {
		t.Errorf("have %s, %v", document, err)
	}
}

func TestEveryPendingReasonIsListedInTheOrderOfTheManual(t *testing.T) {
	find := func(path, pattern string) (reasons []PendingReason) {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if _, table, found := strings.Cut(string(text), "| `pending.reason` | Why"); found {
			table, _, _ = strings.Cut(table, "\n\n")
			text = []byte(table)
		}
		for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(text, -1) {
			reasons = append(reasons, PendingReason(match[1]))
		}
		return reasons
	}
	for path, pattern := range map[string]string{"queue.go": `PendingReason += "(.*)"`, "../docs/record.md": "(?m)^\\| `(.*?)`"} {
		if have := find(path, pattern); !slices.Equal(have, PendingReasons()) {
			t.Errorf("%s has %v, and PendingReasons %v", path, have, PendingReasons())
		}
	}
}
