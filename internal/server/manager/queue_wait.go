package manager

import (
	"context"
	"maps"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/queue"
)

// progressEvery is the least time between two reports to a caller who waits for an array.
const progressEvery = 250 * time.Millisecond

// A position is a snapshot of the state of one job, or of several, in the queue.
type position struct {
	record        api.Record
	many, settled bool
	// stepKey is the key of the latest attempt, if the position is that of one job.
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

// awaitQueued waits until the queue has finished with a target. For an array or a stuck job it
// returns the record as last. Otherwise it returns in rest the step that the caller must still
// wait for.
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

// awaitArray reports an array's progress, and returns once the array has changed. If all its
// unfinished jobs are stuck, it returns the record of one of them.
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
