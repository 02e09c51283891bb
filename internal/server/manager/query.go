package manager

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/store"
)

// A match is what a target names.
type match struct {
	// step is nil once the step is only history.
	step     *step
	record   api.Record
	jobKey   string
	wholeJob bool
}

// resolve finds a target among the live steps, and then in the history. It waits
// for a step that is just starting.
func (m *Manager) resolve(ctx context.Context, target api.Target) (match, error) {
	jobID, name, err := api.SplitID(target.ID)
	if target.Key != "" && target.ID == "" {
		name, err = api.MainStep, nil
	}
	if err = cmp.Or(err, checkKey(target.Key)); err != nil {
		return match{}, err
	}
	wholeJob, jobKey := name == "", ""
	name = cmp.Or(name, api.MainStep)
	m.mu.Lock()
	s := m.steps[target.Key]
	if main := m.jobs[jobID]; target.Key == "" && main != nil {
		s = cmp.Or(main.runner.steps[name], main)
	}
	m.mu.Unlock()
	if s != nil {
		v, err := s.await(ctx, func(v *job.View) bool { return v.Started || v.Answered })
		if err != nil {
			return match{}, err
		} else if v.Started && (target.Key != "" || v.Record.Step == name) {
			return match{s, v.At(monotonic()), v.JobKey, wholeJob && v.JobKey == s.key}, nil
		} else if v.Started || v.JobKey != s.key {
			jobKey = v.JobKey
		}
	}
	past, err := m.findPast(ctx, target.Key, jobID, jobKey, name)
	if err != nil {
		return match{}, err
	} else if past == nil {
		return match{}, api.Errorf(api.NoSuchJob, "there is no job %s; \"stepmgr list --all\" shows the live and recent ones", jobID)
	}
	return match{nil, past.Record, past.JobKey, wholeJob && past.Record.Step == api.MainStep}, nil
}

// findPast searches the history. jobKey is given if the job itself is live.
func (m *Manager) findPast(ctx context.Context, key, jobID, jobKey, name string) (*store.Past, error) {
	if key != "" {
		return m.store.ByKey(ctx, key)
	}
	if jobKey == "" {
		main, err := m.store.Job(ctx, jobID)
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

// Identify adds its key to a target, which then keeps its meaning when the id is reused.
func (m *Manager) Identify(ctx context.Context, target api.Target) (api.Target, error) {
	found, err := m.resolve(ctx, target)
	return api.Target{ID: target.ID, Key: found.record.Key}, err
}

// liveTarget finds a live step that the caller may use.
func (m *Manager) liveTarget(ctx context.Context, c Caller, target api.Target) (match, error) {
	found, err := m.resolve(ctx, target)
	if err = cmp.Or(err, c.MayUse(found.record)); err == nil && found.record.State.Final() {
		err = api.Errorf(api.WrongState, "%s has ended as %s; \"stepmgr list\" shows what is live", target.ID, found.record.State)
	}
	return found, err
}

// current returns a step's record with its usage as of now.
func (s *step) current() api.Record {
	s.m.mu.Lock()
	anchors := len(s.runner.steps)
	s.m.mu.Unlock()
	return s.view().WithUsage(s.payload().Usage, func() cgroup.Usage { return s.slice().Usage() }, anchors).At(monotonic())
}

// listed names a step without holding on to it, since a reader may stall for any time.
type listed struct {
	key   string
	began time.Duration
}

func (m *Manager) list(table map[string]*step) []listed {
	return mapped(m.started(table), func(s *step) listed { return listed{s.key, s.view().Began} })
}

// Status returns the record of a step or a whole job, live or finished.
func (m *Manager) Status(ctx context.Context, c Caller, target api.Target) (record api.Record, err error) {
	err = m.VisitJob(ctx, c, target,
		func(head api.Record) error { record = head; return nil },
		func(one api.Record) error { record.Steps = append(record.Steps, one); return nil })
	return record, err
}

// VisitJob gives what Status would, in parts: the record without its steps, and
// then each step in order. each is not called unless the target is a whole job.
func (m *Manager) VisitJob(ctx context.Context, c Caller, target api.Target, head, each func(api.Record) error) error {
	found, err := m.resolve(ctx, target)
	if err != nil {
		return err
	}
	main := found.record
	if found.step != nil {
		main = found.step.current()
	}
	if main = c.Redact(main); !found.wholeJob {
		return head(main)
	}
	// Live steps are listed first, since one moves to the history and never back.
	var live []listed
	if found.step != nil {
		live = m.list(found.step.runner.steps)
	}
	wasLive := map[string]bool{main.Key: true}
	for _, one := range live {
		wasLive[one.key] = true
	}
	whole := main
	whole.ID = main.Job
	if err = head(whole); err == nil {
		err = each(main)
	}
	liveUntil := func(began time.Duration) {
		for ; err == nil && len(live) > 0 && live[0].began < began; live = live[1:] {
			if key := live[0].key; key != main.Key {
				err = m.VisitJob(ctx, c, api.Target{ID: main.ID, Key: key}, each, nil)
			}
		}
	}
	missing := m.store.Steps(ctx, found.jobKey, func(past store.Past) error {
		if liveUntil(past.Began); err == nil && !wasLive[past.Record.Key] {
			err = each(c.Redact(past.Record))
		}
		return err
	})
	if missing != nil && err == nil {
		m.log.Error("a job's finished steps are missing from its record", "job_id", main.Job, "error", missing)
	}
	liveUntil(math.MaxInt64)
	return err
}

// Wait returns a target's record once it is final or stuck. Until then it calls
// progress, if that is not nil, each time the step has suffered OOM kills.
func (m *Manager) Wait(ctx context.Context, c Caller, target api.Target, progress func(api.Record) error) (api.Record, error) {
	found, err := m.resolve(ctx, target)
	over := func(r api.Record) bool { return r.State.Final() || r.State == api.Stuck }
	for told := uint64(0); err == nil && !over(found.record); {
		var v *job.View
		if v, err = found.step.await(ctx, func(v *job.View) bool {
			return over(v.Record) || (progress != nil && v.Phase == job.Running && v.Record.OOM != nil && v.Record.OOM.Kills > told)
		}); err != nil {
			break
		}
		if found.record = v.At(monotonic()); !over(found.record) {
			told, err = found.record.OOM.Kills, progress(c.Redact(found.record))
		}
	}
	return c.Redact(found.record), err
}

// Live lists the records of the live steps, in order of start, without reading their usage.
func (m *Manager) Live(c Caller) (records []api.Record) {
	now := monotonic()
	for _, s := range m.started(m.steps) {
		if v := s.view(); !v.Announced {
			records = append(records, c.Redact(v.At(now)))
		}
	}
	return records
}

// List visits the live steps that a filter selects, in order of start.
func (m *Manager) List(_ context.Context, c Caller, filter api.Filter, visit func(api.Record) error) error {
	for _, one := range m.list(m.steps) {
		if s := m.step(one.key); s == nil || !s.view().Started || !filter.Matches(s.view().Record) {
			continue
		} else if record := s.current(); record.State.Final() {
			continue
		} else if err := visit(c.Redact(record)); err != nil {
			return err
		}
	}
	return nil
}

// History visits the finished steps that a filter selects, the latest first. If
// new records cannot be written, it says so after the last.
func (m *Manager) History(ctx context.Context, c Caller, filter api.Filter, visit func(api.Record) error) error {
	err := m.store.Scan(ctx, filter, func(record api.Record) error { return visit(c.Redact(record)) })
	return cmp.Or(err, m.store.Trouble())
}

// StepOf returns the id of the step that a process is in.
func (m *Manager) StepOf(pid int) (string, error) {
	where, err := locate(pid)
	if err != nil {
		return "", err
	}
	if s := m.stepAround(where); s != nil && s.view().Started {
		return s.view().Record.ID, nil
	}
	return "", api.Errorf(api.NoSuchStep, "process %d is in no step of this manager", pid)
}
