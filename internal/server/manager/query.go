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

// current returns a step's record with its usage as of now.
func (s *step) current() api.Record {
	s.m.mu.Lock()
	anchors := len(s.runner.steps)
	s.m.mu.Unlock()
	return s.view().WithUsage(s.usage, s.jobUsage, anchors).At(monotonic())
}

// currentForSummary is like current, but reads only the counters that a summary has.
func (s *step) currentForSummary() api.Record {
	return s.view().WithUsage(s.cpuAndMemory, func() cgroup.Usage { return cgroup.Usage{} }, 0).At(monotonic())
}

func (s *step) cpuAndMemory() cgroup.Usage {
	// Asking whether the step has spread takes a system call for each hierarchy. Skip that if a
	// watch would have reported it.
	v, counted := s.view(), s.payload()
	if watched := s.m.escapes != nil || v.TaskUID() == s.m.uid; v.Spread || !watched || v.Phase != job.Running {
		counted = s.members().Counted()
	}
	usage := counted.CPUAndMemory()
	if usage.CPUUSec == nil {
		usage.CPUUSec = s.m.placer.CPUUsage(s.site(), false).CPUUSec
	}
	return usage
}

// A listed names a step by its key. A list must not keep the steps themselves in memory, since
// its reader may stall for any length of time.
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

// VisitJob delivers the result of Status in parts. It calls head with the record without its
// steps. If the target is a whole job, it then calls each for every step, in order of start.
func (m *Manager) VisitJob(ctx context.Context, c Caller, target api.Target, head, each func(api.Record) error) error {
	found, err := m.resolve(ctx, c, target)
	if err != nil {
		return err
	}
	main := found.record
	if found.queued {
		main = m.describeQueued(target, found)
	} else if found.step != nil {
		if main = found.step.current(); !found.step.view().Counted {
			main.PidsLimitHits = found.step.payload().PidsHits().Own
		}
	}
	if main = c.Redact(main); !found.wholeJob {
		return head(main)
	}
	// List the live steps before reading the history. A step moves only from the first to the
	// second, so none is missed.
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
	if err = head(whole); err != nil || main.WholeArray() {
		return err
	} else if err = each(main); found.queued {
		return err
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
// progress, if that is not nil, each time the step has suffered OOM kills. It waits
// for the last attempt of a submitted job, and for all the jobs of an array.
func (m *Manager) Wait(ctx context.Context, c Caller, target api.Target, progress func(api.Record) error) (api.Record, error) {
	if tell := progress; tell != nil {
		progress = func(record api.Record) error { return tell(c.Redact(record)) }
	}
	rest, last, err := m.awaitQueued(ctx, target, progress)
	if err != nil {
		return api.Record{}, err
	} else if last != nil {
		return c.Redact(*last), nil
	}
	found, err := m.resolve(ctx, c, rest)
	if api.CodeOf(err) == api.NoSuchJob && rest != target {
		found, err = m.resolve(ctx, c, target) // The job has left the queue without having run.
	}
	switch {
	case err != nil:
	case found.step != nil:
		found.record, err = found.step.awaitEnd(ctx, progress)
	case !found.record.State.Final():
		return m.Wait(ctx, c, target, progress) // It was requeued just now.
	}
	return c.Redact(found.record), err
}

// awaitEnd is Wait for one live step.
func (s *step) awaitEnd(ctx context.Context, progress func(api.Record) error) (api.Record, error) {
	over := func(r api.Record) bool { return r.State.Final() || r.State == api.Stuck }
	for told := uint64(0); ; {
		v, err := s.await(ctx, func(v *job.View) bool {
			return over(v.Record) || (progress != nil && v.Phase == job.Running && v.Record.OOM != nil && v.Record.OOM.Kills > told)
		})
		if err != nil {
			return api.Record{}, err
		}
		record := v.At(monotonic())
		if over(record) {
			return record, nil
		} else if told, err = record.OOM.Kills, progress(record); err != nil {
			return api.Record{}, err
		}
	}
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

// List visits the live steps that a filter selects, in order of start, and then the pending jobs.
func (m *Manager) List(_ context.Context, c Caller, filter api.Filter, visit func(api.Record) error) error {
	return m.visitLive(c, filter, (*step).current, visit)
}

// Summaries is like List, but visits summaries. It reads only two counters of each step.
func (m *Manager) Summaries(_ context.Context, c Caller, filter api.Filter, visit func(api.Summary) error) error {
	return m.visitLive(c, filter, (*step).currentForSummary, func(record api.Record) error { return visit(record.Summary()) })
}

func (m *Manager) visitLive(c Caller, filter api.Filter, read func(*step) api.Record, visit func(api.Record) error) error {
	live := m.list(m.steps)
	hasEnded := make(map[string]bool, len(live))
	for _, one := range live {
		s := m.step(one.key)
		if hasEnded[one.key] = s == nil || s.view().Record.State.Final(); s == nil || !s.view().Started || !filter.Matches(s.view().Record) {
			continue
		} else if record := read(s); record.State.Final() {
			hasEnded[one.key] = true
		} else if err := visit(c.Redact(record)); err != nil {
			return err
		}
	}
	return m.listPending(c, filter, hasEnded, visit)
}

// History visits the finished steps that a filter selects, the latest first. If new records
// cannot be written at present, it returns that error after the last visit.
func (m *Manager) History(ctx context.Context, c Caller, filter api.Filter, visit func(api.Record) error) error {
	visited := 0
	err := m.store.Scan(ctx, filter, func(record api.Record) error { visited++; return visit(c.Redact(record)) })
	if err == nil && visited == 0 {
		if past := m.findAmongMany(ctx, filter.Job, 0); past != nil && filter.Matches(past.Record) {
			err = visit(c.Redact(past.Record))
		}
	}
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
