package queue

import (
	"cmp"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// Origin returns what the records of a started job say of its time in the queue.
func (s Start) Origin() job.Origin {
	from := s.Submission
	return job.Origin{Submitted: new(from.Submitted), Priority: from.Priority, Array: from.array(indices.Of(s.Index)), Attempt: from.shownAttempt(s.Terms), PassedOnTime: s.OnTime}
}

// shownAttempt is 0 for an attached request, which can never run again.
func (s *Submission) shownAttempt(terms Terms) int {
	if s.Attached != nil {
		return 0
	}
	return terms.Attempt
}

func (s *Submission) array(set indices.Set) *api.Array {
	if !s.IsArray {
		return nil
	}
	array := &api.Array{ID: s.ID, Indices: set.String(), Count: set.Len()}
	if array.Count == 1 {
		array.Index = new(set.First())
	}
	return array
}

// record returns what is known of the jobs of a part, except for their state.
func (q *Queue) record(s *Submission, p *Part) api.Record {
	asked := p.Limits.Get()
	if request, err := q.request(s, p.Limits); err == nil {
		asked = request.Limits
	}
	own := limits.Merge(api.Limits{}, asked)
	r := api.Record{
		Job: s.ID, Step: api.MainStep, Key: s.attemptKey(p.Indices.First(), p.Attempt), UID: s.Owner,
		Name: s.Name, Notes: s.Notes, Command: s.Command, Directory: s.Directory, Detached: s.Attached == nil || s.Attached.Detached,
		Submitted: new(s.Submitted), Priority: s.Priority, Array: s.array(p.Indices), Attempt: s.shownAttempt(p.Terms),
		Limits: limits.Effective(own, own), Pids: []int{}, Gres: []api.Resource{}, Unenforced: []string{},
	}
	r.Limits.CPUs = own.CPUs // Keep the count, since the CPUs have not been chosen yet.
	if s.isStep() {
		r.Job, r.Step, _ = strings.Cut(s.ID, ".")
	} else if p.Indices.Len() == 1 {
		r.Job = s.jobID(p.Indices.First())
	}
	r.ID = r.Job + "." + r.Step
	return r
}

func (q *Queue) pendingRecord(now job.Instant, s *Submission, p *Part) api.Record {
	r := q.record(s, p)
	r.State, r.Pending = api.Pending, q.wait(now, s, p.Terms)
	return r
}

// reason returns why a job is pending. It is cheap enough to be called for every pending
// job.
func (q *Queue) reason(now job.Instant, s *Submission, terms Terms) api.PendingReason {
	if terms.Stage == Started {
		return api.PendingStart
	} else if barrier := (&pass{q: q, now: now}).barrier(s, terms); barrier != "" {
		return barrier
	} else if wait := q.last.waits[s.shapeOf(terms)]; wait != nil {
		return wait.Reason
	}
	return api.PendingTurn
}

// wait says what a pending job waits for.
func (q *Queue) wait(now job.Instant, s *Submission, terms Terms) *api.Wait {
	wait := api.Wait{Reason: q.reason(now, s, terms)}
	if known := q.last.waits[s.shapeOf(terms)]; known != nil && known.Reason == wait.Reason {
		wait = *known
	}
	switch wait.Reason {
	case api.PendingHeld:
		wait.HeldBy = &terms.By
	case api.PendingDependency:
		for _, d := range s.After {
			if d.State == "" && len(wait.Jobs) < namedJobs {
				wait.Jobs = append(wait.Jobs, d.JobRef)
			}
		}
	case api.PendingPaused:
		wait.Detail = q.Paused.Reason
	case api.PendingStartFailed:
		if q.Trouble != nil {
			wait.Detail = q.Trouble.Error()
		} else {
			wait.Detail = s.setback.problem
		}
	}
	if s.Begin.After(now.Wall) {
		wait.Begin = new(s.Begin)
	}
	return &wait
}

// announce tells the subscribers of a change to pending jobs.
func (q *Queue) announce(now job.Instant, kind api.EventType, s *Submission, p *Part) {
	if !s.isStep() {
		record := q.pendingRecord(now, s, p)
		q.changes.Events = append(q.changes.Events, api.Event{Type: kind, Time: now.Wall, ID: record.Job, Record: record})
	}
}

// arrayRecord sums up a whole array.
func (q *Queue) arrayRecord(now job.Instant, s *Submission) api.Record {
	r := q.record(s, &Part{s.all(), s.Parts[0].Terms})
	r.ID, r.Job, r.Key, r.Started = s.ID+"."+api.MainStep, s.ID, s.arrayKey(), s.FirstStart
	r.Array.Index, r.Array.States = nil, map[api.State]int{}
	status := 0
	for _, p := range s.Parts {
		state := map[Stage]api.State{Pending: api.Pending, Started: api.Running, Ended: p.State}[p.Stage]
		r.Array.States[state] += p.Indices.Len()
		r.Attempt, status = max(r.Attempt, p.Attempt), max(status, p.Status)
	}
	switch pending := slices.IndexFunc(s.Parts, func(p *Part) bool { return p.Stage == Pending }); {
	case r.Array.States[api.Running] > 0:
		r.State = api.Running
	case pending >= 0:
		r.State, r.Pending = api.Pending, q.wait(now, s, s.Parts[pending].Terms)
	default:
		r.State, r.ExitCode, r.Started, r.Ended = s.finalState(everyJob), &status, cmp.Or(s.FirstStart, s.LastEnd), new(s.LastEnd)
	}
	return r
}

// Record describes a whole array, or jobs as far as the queue knows them. A job that has
// started is shown as pending. For a job that has ended, the record has only the outcome.
func (q *Queue) Record(now job.Instant, jobs Jobs) api.Record {
	s, p := jobs.Submission, &Part{jobs.Indices, jobs.Terms()}
	if jobs.Many && !jobs.pendingOnly {
		return q.arrayRecord(now, s)
	} else if p.Stage != Ended {
		return q.pendingRecord(now, s, p)
	}
	r := q.record(s, p)
	r.State, r.ExitCode, r.Started, r.Ended = p.State, &p.Status, cmp.Or(s.FirstStart, s.LastEnd), new(s.LastEnd)
	return r
}

// Unfinished lists the keys of the unfinished submissions that a filter may select, by priority and then by age.
func (q *Queue) Unfinished(filter api.Filter) (keys []string) {
	if len(filter.States) > 0 && !slices.Contains(filter.States, api.Pending) {
		return nil
	}
	var all []*Submission
	for l, submissions := range q.lines {
		if (filter.UID == nil || *filter.UID == l.owner) && (filter.Job == "" || l.jobKey != "") {
			all = append(all, submissions...)
		}
	}
	// A single job is looked up by its id, so that asking for it costs no more in a long
	// queue.
	if s, _ := q.locate(api.Target{ID: filter.Job}); s != nil && !s.isStep() && !s.finished() && (filter.UID == nil || *filter.UID == s.Owner) {
		all = append(all, s)
	}
	slices.SortFunc(all, inLineOrder)
	for _, s := range all {
		keys = append(keys, s.Key)
	}
	return keys
}

// PendingRecords describes a submission's pending jobs. It includes the started jobs that,
// according to live, are not running yet.
func (q *Queue) PendingRecords(now job.Instant, s *Submission, live func(Start) bool) (records []api.Record) {
	for _, start := range s.Starts() {
		if !live(start) {
			records = append(records, q.pendingRecord(now, s, start.part()))
		}
	}
	for _, p := range s.Parts {
		if p.Stage == Pending {
			records = append(records, q.pendingRecord(now, s, p))
		}
	}
	return records
}

// Pending counts the pending jobs.
func (q *Queue) Pending() (count int) {
	for _, submissions := range q.lines {
		for _, s := range submissions {
			count += s.count(Pending)
		}
	}
	return count
}

// PendingByReason counts the pending jobs by what they wait for.
func (q *Queue) PendingByReason(now job.Instant) map[api.PendingReason]int {
	counts := map[api.PendingReason]int{}
	for _, submissions := range q.lines {
		for _, s := range submissions {
			for _, p := range s.Parts {
				if p.Stage == Pending {
					counts[q.reason(now, s, p.Terms)] += p.Indices.Len()
				}
			}
		}
	}
	return counts
}
