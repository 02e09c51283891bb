package manager

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/stepmgr/stepmgr/internal/core/queue"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/store"
)

// A match is what a target names.
type match struct {
	// step is nil if the step is not live.
	step     *step
	record   api.Record
	jobKey   string
	wholeJob bool
	// queued says that the record comes from the queue, and describes a pending job or an
	// array.
	queued bool
}

// resolve finds a target among the live steps, in the queue, and then in the history. It waits
// for a step that is just starting.
//
// Two users may choose the same id. An id therefore names the caller's own latest job, and
// another user's job only if the caller has none. For root a live job comes first, because root
// must be able to end it.
func (m *Manager) resolve(ctx context.Context, c Caller, target api.Target) (match, error) {
	jobID, name, err := api.SplitID(target.ID)
	if target.Key != "" && target.ID == "" {
		name, err = api.MainStep, nil
	}
	if err = cmp.Or(err, checkTargetKey(target.Key)); err != nil {
		return match{}, err
	}
	wholeJob, jobKey := name == "", ""
	name = cmp.Or(name, api.MainStep)
	m.mu.Lock()
	request, ofQueue := queue.RequestKey(target.Key)
	s := m.steps[target.Key]
	if other := m.steps[request]; s == nil && other != nil && waitedAttached(other.view().Record) {
		s = other
	}
	if main := m.jobs[jobID]; target.Key == "" && main != nil {
		s = cmp.Or(main.runner.steps[name], main)
	}
	m.mu.Unlock()
	if s != nil {
		switch v, err := s.await(ctx, func(v *job.View) bool { return v.Started || v.Answered }); {
		case err != nil:
			return match{}, err
		case target.Key == "" && !c.ActsAs(v.Record.UID) && m.ownPastJob(ctx, c, jobID) != nil:
			// The live job is another user's, so let findPast return the caller's own.
		case v.Started && (target.Key != "" || v.Record.Step == name):
			return match{step: s, record: v.At(monotonic()), jobKey: v.JobKey, wholeJob: wholeJob && v.JobKey == s.key}, nil
		case v.Started || v.JobKey != s.key:
			jobKey = v.JobKey
		}
	}
	if found := m.resolveQueued(ctx, target); found != nil {
		// Another user's job can have the same id only if it waits with "run --queue", since
		// submitted jobs are numbered.
		if target.Key != "" || !waitedAttached(found.record) || c.ActsAs(found.record.UID) || m.ownPastJob(ctx, c, jobID) == nil {
			return *found, nil
		}
	}
	past, err := m.findPast(ctx, c, target.Key, jobID, jobKey, name)
	if past == nil && err == nil && ofQueue {
		if past, err = m.store.ByKey(ctx, request); past != nil && !waitedAttached(past.Record) {
			past = nil
		}
	}
	if past == nil && err == nil && name == api.MainStep {
		past, err = m.findAmongMany(ctx, jobID, 0), m.queueUnread()
	}
	if past == nil && err != nil {
		return match{}, err
	} else if past == nil {
		return match{}, api.Errorf(api.NoSuchJob, "there is no job %s; \"stepmgr list --all\" shows the live and recent ones", jobID)
	}
	return match{record: past.Record, jobKey: past.JobKey, wholeJob: wholeJob && past.Record.Step == api.MainStep}, nil
}

// waitedAttached reports whether a step has waited in the queue with its caller. Once it
// starts, such a step has its request's key, and not the key of its pending record.
func waitedAttached(r api.Record) bool { return r.Submitted != nil && r.Attempt == 0 }

// findPast searches the history. jobKey is given if the job itself is live.
func (m *Manager) findPast(ctx context.Context, c Caller, key, jobID, jobKey, name string) (*store.Past, error) {
	if key != "" {
		return m.store.ByKey(ctx, key)
	}
	if jobKey == "" {
		main, err := m.store.Job(ctx, jobID)
		if main != nil && main.Record.UID != c.UID && main.Requester != c.UID {
			main = cmp.Or(m.ownPastJob(ctx, c, jobID), main)
		}
		if main == nil || name == api.MainStep {
			return main, err
		}
		jobKey = main.JobKey
	}
	past, err := m.store.Step(ctx, jobKey, name)
	if past == nil && err == nil {
		err = api.Errorf(api.NoSuchStep, "job %s has no step %s; \"stepmgr status %s\" lists its steps", jobID, name, jobID)
	}
	return past, err
}

// ownPastJob finds the caller's latest finished job with an id, or returns nil. It also returns
// nil if the history cannot be read, so that this does not hide another user's live job.
func (m *Manager) ownPastJob(ctx context.Context, c Caller, jobID string) (main *store.Past) {
	found := errors.New("found")
	_ = m.store.Scan(ctx, api.Filter{Job: jobID, UID: &c.UID}, func(record api.Record) error {
		if record.Step != api.MainStep {
			return nil
		}
		main, _ = m.store.ByKey(ctx, record.Key)
		return found
	})
	return main
}

// Identify returns the target with its key. It then names the same step even if the id is
// reused.
func (m *Manager) Identify(ctx context.Context, c Caller, target api.Target) (api.Target, error) {
	found, err := m.resolve(ctx, c, target)
	return api.Target{ID: target.ID, Key: found.record.Key}, err
}

// Holder returns the live or pending job or step that has an id, whoever owns it. If there is
// none, the target has no key.
func (m *Manager) Holder(id string) api.Target {
	jobID, name, _ := api.SplitID(id) // A bad id is refused when the target is used.
	m.mu.Lock()
	defer m.mu.Unlock()
	target := api.Target{ID: id}
	if main := m.jobs[jobID]; main != nil {
		if s := main.runner.steps[cmp.Or(name, api.MainStep)]; s != nil && s.view().Started {
			target.Key = s.key
		}
	}
	if jobs, queued := m.queue.Find(target); queued && target.Key == "" && !jobs.Finished() {
		target.Key = m.queue.Record(now(), jobs).Key
	}
	return target
}

// liveTarget finds a live step that the caller may use.
func (m *Manager) liveTarget(ctx context.Context, c Caller, target api.Target) (match, error) {
	found, err := m.resolve(ctx, c, target)
	if err = cmp.Or(err, c.MayUse(found.record)); err == nil && found.record.State.Final() {
		err = api.Errorf(api.WrongState, "%s has ended as %s; \"stepmgr list\" shows what is live", target.ID, found.record.State)
	} else if err == nil && found.queued {
		err = notRunning(found.record)
	}
	return found, err
}

// notRunning returns the error for a request that needs running processes, but names a pending
// job or a whole array.
func notRunning(record api.Record) error {
	if record.WholeArray() {
		return api.Errorf(api.WrongState, "%s is an array; name one of its jobs, which \"stepmgr list %[1]s\" shows", record.Job)
	}
	return api.Errorf(api.WrongState, "%s is still pending; \"stepmgr why %[1]s\" says what it waits for, and \"stepmgr hold\" keeps it from starting", strings.TrimSuffix(record.ID, "."+api.MainStep))
}
