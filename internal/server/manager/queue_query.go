package manager

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/queue"
	"github.com/stepmgr/stepmgr/internal/node/store"
)

// progressEvery spaces out the reports to whoever waits for an array.
const progressEvery = 250 * time.Millisecond

// Queue returns the state of the queue as a whole.
func (m *Manager) Queue(context.Context) (state api.Queue, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if problem := cmp.Or(m.spool.unread, m.queue.Trouble); problem != nil {
		state.Problem = problem.Error()
	}
	state.Paused, state.Pending = m.queue.Paused, m.queue.Pending()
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

// resolveQueued finds a target that is no live step in the queue. It returns nil if the history knows better.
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
		// A job that has started is pending only until it runs. It may also have ended by now.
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

// findAmongMany finds a job of an array that ended together with others, before it had
// started. They have one record, which it returns as that one job's. An attempt of 0 is any.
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

// describeQueued gives the status of what has no steps: a pending job, or an array.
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

// listPending visits the pending jobs that a filter selects. listed has the keys of the steps that were live.
func (m *Manager) listPending(c Caller, filter api.Filter, listed map[string]bool, visit func(api.Record) error) error {
	m.mu.Lock()
	keys := m.queue.Unfinished(filter)
	m.mu.Unlock()
	for _, key := range keys {
		var records []api.Record
		m.mu.Lock()
		if s := m.queue.Accepted(key); s != nil {
			records = m.queue.PendingRecords(now(), s, func(key string) bool { return listed[key] })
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

// A position is where jobs of the queue stand at one moment.
type position struct {
	record        api.Record
	many, settled bool
	// stepKey is that of one job's latest attempt.
	stepKey string
	changed <-chan struct{}
}

// position returns nil for a target that is not in the queue.
func (m *Manager) position(target api.Target) *position {
	m.mu.Lock()
	defer m.mu.Unlock()
	jobs, found := m.queue.Find(target)
	if !found {
		return nil
	}
	at := &position{record: m.queue.Record(now(), jobs), many: jobs.Many, settled: jobs.Finished(), stepKey: jobs.StepKey()}
	if !at.settled {
		at.changed = m.watchQueue(jobs.Submission)
	}
	return at
}

// awaitQueued waits until the queue has done with a target. It returns the record of an
// array, or of a job that is stuck. For any other, it returns what is left to wait for.
func (m *Manager) awaitQueued(ctx context.Context, target api.Target, progress func(api.Record) error) (rest api.Target, last *api.Record, err error) {
	if _, ofQueue := queue.RequestKey(target.Key); ofQueue && m.step(target.Key) == nil {
		select {
		case <-m.spool.loaded:
		case <-ctx.Done():
			return target, nil, ctx.Err()
		}
	}
	var told map[api.State]int
	for rest = target; ; {
		at := m.position(target)
		switch {
		case at == nil:
			return rest, nil, nil
		case at.settled && (at.many || at.record.Step != api.MainStep):
			return rest, &at.record, nil
		case !at.many:
			if rest.Key = at.stepKey; at.settled {
				rest.Key = at.record.Key
				return rest, nil, nil
			}
			last, err = m.awaitAttempt(ctx, at, progress)
		default:
			last, err = m.awaitArray(ctx, at, progress, &told)
		}
		if err != nil || last != nil {
			return rest, last, err
		}
	}
}

// awaitAttempt returns once the queue has changed, or with the record of an attempt that is stuck.
func (m *Manager) awaitAttempt(ctx context.Context, at *position, progress func(api.Record) error) (*api.Record, error) {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		select {
		case <-at.changed:
			stop()
		case <-watching.Done():
		}
	}()
	if s := m.step(at.stepKey); s != nil && s.view().Started {
		record, err := s.awaitEnd(watching, progress)
		if err == nil && record.State == api.Stuck {
			return &record, nil
		} else if err != nil && watching.Err() == nil {
			return nil, err
		}
	}
	<-watching.Done()
	return nil, ctx.Err()
}

// awaitArray reports an array's progress, and returns once it has changed. If all that
// is left of the array is stuck, it returns the record of one of those jobs.
func (m *Manager) awaitArray(ctx context.Context, at *position, progress func(api.Record) error, told *map[api.State]int) (*api.Record, error) {
	states := at.record.Array.States
	if progress != nil && !maps.Equal(states, *told) {
		if err := progress(at.record); err != nil {
			return nil, err
		}
	}
	*told = states
	var stuck []*job.View
	for _, s := range m.started(m.jobs) {
		if v := s.view(); v.Record.State == api.Stuck && v.Record.Array != nil && v.Record.Array.ID == at.record.Array.ID {
			stuck = append(stuck, v)
		}
	}
	if len(stuck) > 0 && len(stuck) == states[api.Running] && states[api.Pending] == 0 {
		return new(stuck[0].At(monotonic())), nil
	}
	quiet := time.After(progressEvery)
	select {
	case <-at.changed:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if now := m.position(api.Target{Key: at.record.Key}); now != nil && !now.settled {
		<-quiet
	}
	return nil, nil
}
