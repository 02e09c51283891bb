package manager

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
	"github.com/stepmgr/stepmgr/internal/core/queue"
	"github.com/stepmgr/stepmgr/internal/node/store"
)

// Queue returns the state of the queue as a whole.
func (m *Manager) Queue(context.Context) (api.Queue, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	state := api.Queue{Paused: m.queue.Paused, Pending: m.queue.Pending()}
	if problem := cmp.Or(m.spool.unread, m.queue.Trouble); problem != nil {
		state.Problem = problem.Error()
	}
	return state, nil
}

// PendingByReason counts the pending jobs, and each job of an array.
func (m *Manager) PendingByReason() map[api.PendingReason]int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.queue.PendingByReason(now())
}

// QueuePaused reports whether PauseQueue is in force.
func (m *Manager) QueuePaused() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.queue.Paused != nil
}

// resolveQueued looks in the queue for a target that is not a live step. It returns nil if the
// caller must search the history instead.
func (m *Manager) resolveQueued(ctx context.Context, target api.Target) *match {
	m.mu.Lock()
	jobs, found := m.queue.Find(target)
	if !found {
		m.mu.Unlock()
		return nil
	}
	record, terms, key := m.queue.Record(now(), jobs), jobs.Terms(), jobs.StepKey()
	m.mu.Unlock()
	wholeJob := !strings.Contains(target.ID, ".") && target.ID != ""
	switch earlierAttempt := target.Key != "" && target.Key != record.Key && target.Key != key; {
	case jobs.Many:
	case earlierAttempt:
		return nil
	case terms.Stage != queue.Pending:
		// The queue has started the job. It is shown as pending until it runs, but it may also
		// have ended already, so look in the history.
		past, _ := m.store.ByKey(ctx, key)
		if past == nil && terms.Stage == queue.Ended {
			past = m.findAmongMany(ctx, record.Job, terms.Attempt)
		}
		if past != nil {
			return &match{record: past.Record, jobKey: past.JobKey, wholeJob: wholeJob}
		}
	}
	return &match{record: record, wholeJob: wholeJob, queued: true}
}

// findAmongMany finds a job of an array that ended before it had started. Such jobs share one
// record if they ended together, and findAmongMany rewrites a copy of that record for the one
// job. An attempt of 0 matches any attempt.
func (m *Manager) findAmongMany(ctx context.Context, id string, attempt int) (past *store.Past) {
	array, index, isOfArray := indices.SplitJobID(id)
	if !isOfArray {
		return nil
	}
	found := errors.New("found")
	_ = m.store.Scan(ctx, api.Filter{Job: array, States: []api.State{api.Cancelled, api.StateFailed}}, func(r api.Record) error {
		if r.Array == nil || r.Array.Index != nil || (attempt != 0 && r.Attempt != attempt) {
			return nil
		} else if set, _ := indices.Parse(r.Array.Indices); !set.Has(index) {
			return nil
		}
		r.ID, r.Job, r.Key = id+"."+r.Step, id, queue.KeyOfOther(r.Key, index, r.Attempt)
		r.Array = &api.Array{ID: array, Index: &index, Indices: indices.Of(index).String(), Count: 1}
		past = &store.Past{JobKey: r.Key, Requester: r.UID, Record: r}
		return found
	})
	return past
}

// describeQueued returns the status of a pending job or of an array. For a pending job it adds
// the expected start.
func (m *Manager) describeQueued(target api.Target, found match) api.Record {
	record := found.record
	if !found.wholeJob || record.Pending == nil {
		return record
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if jobs, queued := m.queue.Find(target); queued {
		wait := *record.Pending
		wait.ExpectedStart, record.Pending = m.queue.Forecast(now(), jobs), &wait
	}
	return record
}

// listPending visits the pending jobs that a filter selects. hasEnded has the key of each step
// that was live when the list began. Its value says whether the step had ended by the time that
// the list reached it.
func (m *Manager) listPending(c Caller, filter api.Filter, hasEnded map[string]bool, visit func(api.Record) error) error {
	m.mu.Lock()
	keys := m.queue.Unfinished(filter)
	m.mu.Unlock()
	for _, key := range keys {
		var records []api.Record
		m.mu.Lock()
		if s := m.queue.Accepted(key); s != nil {
			records = m.queue.PendingRecords(now(), s, func(start queue.Start) bool {
				// A job that is being requeued must never seem to be over.
				ended, wasLive := hasEnded[start.Key]
				return wasLive && (!ended || start.Then != queue.ThenRequeue)
			})
		}
		m.mu.Unlock()
		for _, record := range records {
			if !filter.Matches(record) {
				continue
			} else if err := visit(c.Redact(record)); err != nil {
				return err
			}
		}
	}
	return nil
}
