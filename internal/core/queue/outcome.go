package queue

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/oomd"
)

// A start that fails with a temporary error is tried again after a pause that doubles
// between these bounds.
const (
	firstPause = time.Second
	lastPause  = time.Minute
	mostPauses = 10
)

// A setback is a series of failed starts.
type setback struct {
	failures int
	until    time.Duration
	problem  string
}

// A verdict is the outcome of jobs for which the manager has no record, such as those that
// never started.
type verdict struct {
	state   api.State
	cause   api.EndCause
	by      *uint32
	problem string
}

// Starts lists the jobs of a submission that have started and not ended.
func (s *Submission) Starts() (starts []Start) {
	for _, p := range s.Parts {
		if p.Stage != Started {
			continue
		}
		for index := range p.Indices.All() {
			starts = append(starts, Start{s, index, p.Terms, s.stepKey(index, p.Attempt), s.jobID(index)})
		}
	}
	return starts
}

// Current returns the terms that a started job has now. They may have changed since its
// start.
func (s Start) Current() Terms { return s.Submission.partOf(s.Index).Terms }

func (s Start) part() *Part { return &Part{indices.Of(s.Index), s.Current()} }

// withdrawPromise frees what was set aside for a job that has not claimed it.
func (q *Queue) withdrawPromise(start Start) {
	if q.ledger.Promised(start.Key) {
		q.ledger.Remove(start.Key)
	}
}

// NotStarted makes a job pending again. Its command must be known not to have run.
func (q *Queue) NotStarted(now job.Instant, start Start) {
	q.withdrawPromise(start)
	s, p := start.Submission, start.part()
	if p.Then == ThenCancel {
		q.endPending(now, s, p, verdict{state: api.Cancelled, cause: api.EndCancel, by: &p.By})
		return
	}
	s.put(p.Indices, Terms{Stage: Pending, Attempt: p.Attempt, Retries: p.Retries, Limits: p.Limits})
	q.touch(s)
	q.checkDependencies(now, s)
}

// StartFailed is NotStarted for a start that has failed. If the failure is permanent, it
// ends the job. It then also ends the submission's pending jobs that have the same limits,
// since they would fail in the same way.
func (q *Queue) StartFailed(now job.Instant, start Start, err error) {
	s, limits := start.Submission, start.Current().Limits
	q.NotStarted(now, start)
	if s.setback == nil {
		s.setback = new(setback)
	}
	// Jobs that were started together count as one try.
	if back := s.setback; now.Mono >= back.until {
		back.failures, back.until, back.problem = back.failures+1, now.Mono+min(firstPause<<back.failures, lastPause), err.Error()
	}
	if s.setback.failures <= mostPauses && s.Attached == nil && isTemporary(err) {
		return
	}
	s.setback = nil
	for _, p := range s.Parts {
		if p.Stage == Pending && p.Limits == limits {
			q.endPending(now, s, p, verdict{state: api.StateFailed, cause: api.EndStartFailed, problem: err.Error()})
		}
	}
}

func isTemporary(err error) bool {
	code := api.CodeOf(err)
	return code != api.InvalidArgument && code != api.Unenforceable && code != api.AccessDenied
}

// Running reports that a job's command has been allowed to run. It returns false if there is
// no need to call Schedule afterwards.
func (q *Queue) Running(start Start) (mayStart bool) {
	s := start.Submission
	s.setback = nil
	for _, other := range q.dependents[s.ID] {
		if slices.ContainsFunc(other.After, func(d Dependency) bool { return d.Condition == AfterStart }) {
			q.readDependencies(other)
			mayStart = true
		}
	}
	return mayStart
}

// Lost ends a job that may have run, and of which no trace is left.
func (q *Queue) Lost(now job.Instant, start Start) {
	q.Ended(now, start, q.finalRecord(now, start.Submission, start.part(), verdict{state: api.Lost, cause: api.EndReboot}))
}

// Ended takes the final record of a started job's main step.
func (q *Queue) Ended(now job.Instant, start Start, record api.Record) {
	q.withdrawPromise(start)
	s, p := start.Submission, start.part()
	next := Terms{Stage: Pending, Attempt: p.Attempt + 1, Limits: p.Limits}
	switch failed := record.State != api.Completed && record.State != api.Cancelled && !cancelled(record); {
	case p.Then == ThenRequeue:
	case p.Then == "" && failed && p.Retries < s.Retry:
		next.Retries, next.Limits = p.Retries+1, q.limitsForRetry(s, p.Limits, record)
	default:
		q.end(now, s, p, record)
		return
	}
	q.requeue(now, s, p.Indices, next)
}

// cancelled reports whether a job was cancelled, even if an OOM kill has given it another
// final state.
func cancelled(record api.Record) bool {
	return record.Ending != nil && record.Ending.Cause == api.EndCancel
}

// limitsForRetry returns the limits for the next attempt. It raises the memory limit only if
// the job's own limit has killed it.
func (q *Queue) limitsForRetry(s *Submission, before Limits, record api.Record) Limits {
	oom := record.OOM
	overran := record.StepHitJobLimit || (oom != nil && oom.Cause != nil && slices.Contains([]oomd.Cause{oomd.JobLimit, oomd.StepLimit, oomd.Pressure}, *oom.Cause))
	asked := before.Get()
	request, err := q.request(s, before)
	if s.RetryMemory == 0 || !overran || err != nil || asked.MemoryBytes == nil || *asked.MemoryBytes == 0 {
		return before
	}
	const whole = 1 << 20
	had := *asked.MemoryBytes
	grown := min(math.Ceil(float64(had)*s.RetryMemory/whole)*whole, float64(request.MostMemory(had)/whole*whole))
	asked.MemoryBytes = new(max(had, uint64(grown)))
	return LimitsOf(asked)
}

// requeue makes jobs pending again.
func (q *Queue) requeue(now job.Instant, s *Submission, set indices.Set, terms Terms) {
	if s.finished() {
		s.Round++
	}
	p := s.put(set, terms)
	q.setUnfinished(s, true)
	q.joinLine(s)
	q.touch(s)
	q.announce(now, api.EventJobQueued, s, p)
	q.checkDependencies(now, s)
	q.tellDependents(now, s.ID)
}

// endPending ends jobs that have not run.
func (q *Queue) endPending(now job.Instant, s *Submission, p *Part, v verdict) {
	q.end(now, s, p, q.finalRecord(now, s, p, v))
}

// finalRecord makes up one record for the jobs of a part, for the history and the subscribers.
func (q *Queue) finalRecord(now job.Instant, s *Submission, p *Part, v verdict) api.Record {
	record := q.record(s, p)
	record.State, record.Started, record.Ended = v.state, now.Wall, &now.Wall
	if record.Ending = (&api.Ending{Cause: v.cause, At: now.Wall, UID: v.by}); v.problem != "" {
		record.Error = new(fmt.Sprintf("%.2000s", v.problem))
	}
	if s.isStep() {
		return record
	} else if !record.NeverRan() {
		q.changes.Events = append(q.changes.Events, api.Event{Type: api.EventStepFinished, Time: now.Wall, ID: record.ID, Record: record})
	}
	q.changes.Records = append(q.changes.Records, record)
	q.changes.Events = append(q.changes.Events, api.Event{Type: api.EventJobFinished, Time: now.Wall, ID: record.Job, Record: record})
	return record
}

func (q *Queue) end(now job.Instant, s *Submission, p *Part, record api.Record) {
	// Keep root's hold after a cancel. Otherwise the owner could get rid of it by cancelling
	// and requeueing the job.
	s.put(p.Indices, Terms{Stage: Ended, Attempt: p.Attempt, Limits: p.Limits, Held: p.Held && p.By != s.Owner, State: record.State, Status: record.ExitStatus()})
	s.LastEnd = now.Wall
	q.touch(s)
	if s.finished() {
		q.setUnfinished(s, false)
		q.leaveLine(s)
		if q.expireBy(q.expiry(s)); s.IsArray {
			q.changes.Records = append(q.changes.Records, q.arrayRecord(now, s))
		}
	}
	q.tellDependents(now, s.ID)
}
