package manager

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/explain"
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
	wholeJob := name == ""
	name = cmp.Or(name, api.MainStep)
	m.mu.Lock()
	s, j := m.steps[target.Key], m.jobs[jobID]
	if target.Key == "" && j != nil {
		if s = j.steps[name]; s == nil || s.spare != nil {
			s = j.main
		}
	}
	m.mu.Unlock()
	if s == nil {
		return m.resolvePast(target, jobID, "", name, wholeJob)
	}
	var found match
	started := false
	err = m.await(ctx, s, func() bool {
		started, found = s.visible(), match{s, s.view(), s.JobKey, wholeJob && s.isMain()}
		return started || s.settled || s.gone
	})
	switch {
	case err != nil:
		return match{}, err
	case started && (target.Key != "" || found.record.Step == name):
		return found, nil
	case started || !s.isMain():
		return m.resolvePast(target, jobID, found.jobKey, name, wholeJob)
	}
	return m.resolvePast(target, jobID, "", name, wholeJob)
}

// resolvePast searches the history. jobKey is given if the job itself is live.
func (m *Manager) resolvePast(target api.Target, jobID, jobKey, name string, wholeJob bool) (match, error) {
	var past *store.Past
	var err error
	switch {
	case target.Key != "":
		past, err = m.store.ByKey(m.life, target.Key)
	case jobKey == "":
		if past, err = m.store.Job(m.life, jobID); past != nil && name != api.MainStep {
			return m.resolvePast(target, jobID, past.JobKey, name, wholeJob)
		}
	default:
		if past, err = m.store.Step(m.life, jobKey, name); past == nil && err == nil {
			err = api.Errorf(api.NoSuchStep, "job %s has no step %s; \"stepmgr status %s\" lists its steps", jobID, name, jobID)
		}
	}
	if err != nil {
		return match{}, err
	} else if past == nil {
		return match{}, api.Errorf(api.NoSuchJob, "there is no job %s; \"stepmgr list --all\" shows the live and recent ones", jobID)
	}
	return match{nil, past.Record, past.JobKey, wholeJob && past.Record.Step == api.MainStep}, nil
}

// Identify adds its key to a target, which then keeps its meaning when the id is reused.
func (m *Manager) Identify(ctx context.Context, target api.Target) (api.Target, error) {
	found, err := m.resolve(ctx, target)
	return api.Target{ID: target.ID, Key: found.record.Key}, err
}

// liveTarget finds a live step that the caller may use.
func (m *Manager) liveTarget(ctx context.Context, c Caller, target api.Target) (s *step, wholeJob bool, err error) {
	found, err := m.resolve(ctx, target)
	if err != nil {
		return nil, false, err
	}
	if err := c.mayUse(found.record); err != nil {
		return nil, false, err
	}
	if found.record.State.Final() {
		return nil, false, api.Errorf(api.WrongState, "%s has ended as %s; \"stepmgr list\" shows what is live", target.ID, found.record.State)
	}
	return found.step, found.wholeJob, nil
}

func (m *Manager) visibleMembers(j *job) []*step {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(j.members(), func(s *step) bool { return !s.visible() })
}

// Status returns the record of a step or a whole job, live or finished.
func (m *Manager) Status(ctx context.Context, c Caller, target api.Target) (api.Record, error) {
	found, err := m.resolve(ctx, target)
	if err != nil {
		return api.Record{}, err
	}
	record := found.record
	if found.step != nil {
		record = m.current(found.step)
	}
	if record = c.redact(record); !found.wholeJob {
		return record, nil
	}

	// Live steps come first, since one moves to the history and never back.
	steps := map[string]api.Record{}
	if found.step != nil {
		for _, s := range m.visibleMembers(found.step.job) {
			steps[s.Record.Key] = m.current(s)
		}
	}
	var past []api.Record
	err = m.store.Steps(ctx, found.jobKey, func(p store.Past) error {
		past = append(past, p.Record)
		return nil
	})
	if err != nil {
		m.log.Error("a job's finished steps are missing from its record", "job_id", record.Job, "error", err)
	}
	for _, finished := range past {
		steps[finished.Key] = finished
	}
	delete(steps, record.Key)
	record.Steps = []api.Record{record}
	for _, other := range slices.SortedFunc(maps.Values(steps), inOrderOfStart) {
		record.Steps = append(record.Steps, c.redact(other))
	}
	record.ID = record.Job
	return record, nil
}

// VisitJob gives what Status would, in parts: the record without its steps, and
// then each step in order. step is not called unless the target is a whole job.
func (m *Manager) VisitJob(ctx context.Context, c Caller, target api.Target, head, step func(api.Record) error) error {
	record, err := m.Status(ctx, c, target)
	if err != nil {
		return err
	}
	steps := record.Steps
	record.Steps = nil
	err = head(record)
	for i := 0; i < len(steps) && err == nil; i++ {
		err = step(steps[i])
	}
	return err
}

func inOrderOfStart(a, b api.Record) int {
	return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.ID, b.ID))
}

// Wait returns a target's record once it is final or stuck. Until then it calls
// progress, if that is not nil, each time the step has suffered OOM kills.
func (m *Manager) Wait(ctx context.Context, c Caller, target api.Target, progress func(api.Record) error) (api.Record, error) {
	found, err := m.resolve(ctx, target)
	if err != nil {
		return api.Record{}, err
	}
	record, s := found.record, found.step
	for told := uint64(0); s != nil; {
		over := false
		err := m.await(ctx, s, func() bool {
			record = s.view()
			over = record.State.Final() || record.State == api.Stuck
			return over || (progress != nil && s.active() && s.Judge.Verdict.Kills > told)
		})
		if err != nil {
			return api.Record{}, err
		} else if over {
			break
		}
		told = record.OOM.Kills
		if err := progress(c.redact(record)); err != nil {
			return api.Record{}, err
		}
	}
	return c.redact(record), nil
}

// CancelAndWait cancels a target and returns its record once it has gone. The
// error is StepStuck if it will not go.
func (m *Manager) CancelAndWait(ctx context.Context, c Caller, target api.Target, grace *time.Duration) (api.Record, error) {
	target, err := m.Cancel(ctx, c, target, grace)
	if err != nil {
		return api.Record{}, err
	}
	record, err := m.Wait(ctx, c, target, nil)
	if err == nil && record.State == api.Stuck {
		err = api.Errorf(api.StepStuck, "%s: %s", record.ID, explain.Stuck(record))
	}
	return record, err
}

// Live lists the records of the live steps, in order of start, without reading
// their usage.
func (m *Manager) Live(c Caller) []api.Record {
	m.mu.Lock()
	defer m.mu.Unlock()
	var records []api.Record
	for _, s := range m.steps {
		if s.visible() && !s.Announced {
			records = append(records, c.redact(s.view()))
		}
	}
	slices.SortFunc(records, inOrderOfStart)
	return records
}

// List visits the live steps that a filter selects, in order of start.
func (m *Manager) List(_ context.Context, c Caller, filter api.Filter, visit func(api.Record) error) error {
	for _, record := range m.Live(c) {
		m.mu.Lock()
		s := m.steps[record.Key]
		m.mu.Unlock()
		if s == nil || !filter.Matches(record) {
			continue
		}
		if record = m.current(s); record.State.Final() {
			continue
		}
		if err := visit(c.redact(record)); err != nil {
			return err
		}
	}
	return nil
}

// History visits the finished steps that a filter selects, the latest first. If
// new records cannot be written, it says so after the last.
func (m *Manager) History(_ context.Context, c Caller, filter api.Filter, visit func(api.Record) error) error {
	err := m.store.Scan(m.life, filter, func(record api.Record) error { return visit(c.redact(record)) })
	return cmp.Or(err, m.store.Trouble())
}

// StepOf returns the id of the step that a process is in.
func (m *Manager) StepOf(pid int) (string, error) {
	where, err := locate(pid)
	if err != nil {
		return "", err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.stepAround(where); s != nil && s.visible() {
		return s.Record.ID, nil
	}
	return "", api.Errorf(api.NoSuchStep, "process %d is in no step of this manager", pid)
}
