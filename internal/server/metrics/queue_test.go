package metrics

import (
	"strings"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

// A pausedQueue has 98 jobs on hold.
type pausedQueue struct{}

func (pausedQueue) QueuePaused() bool { return true }

func (pausedQueue) PendingByReason() map[api.PendingReason]int {
	return map[api.PendingReason]int{api.PendingHeld: 98}
}

func TestPendingJobsAreCountedApartFromSteps(t *testing.T) {
	text := mustGet(t, serve(t).endpoint.listener.Addr().String())
	expectLines(t, text, `stepmgr_pending_jobs{reason="held"} 98`, `stepmgr_pending_jobs{reason="unavailable"} 0`, "stepmgr_queue_paused 1")
	if strings.Contains(text, `state="pending"`) {
		t.Errorf("steps are counted as pending in:\n%s", text)
	}
}

func TestTotalsCountEachJobOfAnArray(t *testing.T) {
	e, submitted := serve(t), time.Date(2026, 1, 5, 10, 0, 0, 0, time.UTC)
	startedAfter := func(wait time.Duration) api.Record {
		return api.Record{Submitted: &submitted, Started: submitted.Add(wait), Array: &api.Array{Count: 1}}
	}
	ended := func(r api.Record, after time.Duration, cause api.EndCause, array *api.Array) api.Record {
		r.State, r.Ended, r.Ending, r.Array = api.Cancelled, new(r.Started.Add(after)), &api.Ending{Cause: cause}, array
		return r
	}
	for _, event := range []api.Event{
		{Type: api.EventJobQueued, Record: api.Record{Array: &api.Array{Count: 100}}},
		{Type: api.EventJobQueued},
		{Type: api.EventJobChanged},
		{Type: api.EventJobNew},
		{Type: api.EventJobNew, Record: api.Record{Submitted: &submitted, Started: submitted.Add(time.Hour), Attempt: 2}},
		{Type: api.EventJobNew, Record: startedAfter(-time.Hour)},
		{Type: api.EventJobNew, Record: startedAfter(time.Minute)},
		{Type: api.EventJobFinished, Record: ended(startedAfter(0), time.Second, api.EndCancel, nil)},
		{Type: api.EventJobFinished, Record: ended(startedAfter(0), 0, api.EndCancel, &api.Array{Count: 98})},
		{Type: api.EventJobFinished, Record: ended(startedAfter(0), 0, api.EndDependency, nil)},
	} {
		e.totals.count(event)
	}
	expectLines(t, mustGet(t, e.endpoint.listener.Addr().String()),
		"stepmgr_jobs_queued_total 101",
		`stepmgr_jobs_never_ran_total{cause="cancel"} 98`,
		`stepmgr_jobs_never_ran_total{cause="dependency"} 1`,
		`stepmgr_jobs_never_ran_total{cause="start-failed"} 0`,
		`stepmgr_steps_finished_total{state="cancelled"} 0`,
		`stepmgr_queue_wait_seconds_bucket{le="10"} 1`,
		`stepmgr_queue_wait_seconds_bucket{le="60"} 2`,
		`stepmgr_queue_wait_seconds_bucket{le="+Inf"} 2`,
		"stepmgr_queue_wait_seconds_sum 60",
		"stepmgr_queue_wait_seconds_count 2",
	)
}
