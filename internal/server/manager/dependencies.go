package manager

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/queue"
)

func (m *Manager) resolveDependencies(ctx context.Context, c Caller, asked api.Submission) (after []queue.Dependency, err error) {
	lists := [][]string{asked.After, asked.AfterOK, asked.AfterFail, asked.AfterStart}
	for i, condition := range []queue.Condition{queue.AfterAny, queue.AfterOK, queue.AfterFail, queue.AfterStart} {
		for _, id := range slices.Compact(slices.Sorted(slices.Values(lists[i]))) {
			dependency, err := m.resolveDependency(ctx, c, id)
			if err != nil {
				return nil, fmt.Errorf("--%s: %w", condition, err)
			}
			// A job with a Key was not submitted, so it has already started, and --after-start
			// has nothing to wait for.
			if dependency.Condition = condition; condition != queue.AfterStart || dependency.Key == "" {
				after = append(after, dependency)
			}
		}
	}
	return after, nil
}

func (m *Manager) resolveDependency(ctx context.Context, c Caller, id string) (queue.Dependency, error) {
	if strings.Contains(id, ".") {
		return queue.Dependency{}, api.Errorf(api.InvalidArgument, "%.80q is a step; name a job or an array", id)
	}
	m.mu.Lock()
	jobs, queued := m.queue.Find(api.Target{ID: id})
	var state api.State
	if queued && jobs.Finished() {
		state = m.queue.Record(now(), jobs).State // Keep the state, since the queue may remove the finished job to make room for the new one.
	}
	m.mu.Unlock()
	if queued && jobs.Attached != nil {
		return queue.Dependency{}, api.Errorf(api.WrongState, "%s waits with its \"stepmgr run\", and may never start; submit it too, or wait until it runs", id)
	} else if queued {
		return queue.Dependency{JobRef: api.JobRef{ID: id, UID: jobs.Owner}, State: state}, nil
	}
	found, err := m.resolve(ctx, c, api.Target{ID: id})
	dependency := queue.Dependency{JobRef: api.JobRef{ID: id, UID: found.record.UID}, Key: found.record.Key}
	if found.record.State.Final() {
		dependency.State = found.record.State
	}
	return dependency, err
}

// followOutside watches those dependencies of a submission that did not come from the queue,
// and tells the queue when each of them ends. m.mu must be held.
func (m *Manager) followOutside(s *queue.Submission) {
	for _, key := range s.Outside() {
		if m.awaitedOutside[key] {
			continue
		}
		m.awaitedOutside[key] = true
		go func() {
			if m.step(key) == nil {
				<-m.earlierBootsArchived
			}
			state := api.Lost
			if record, _ := m.awaitFinal(key); record != nil {
				state = record.State
			}
			m.changeQueue(func(now job.Instant) {
				delete(m.awaitedOutside, key)
				m.queue.OutsideEnded(now, key, state)
			})
		}()
	}
}
