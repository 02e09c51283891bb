package queue

import (
	"cmp"
	"fmt"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/access"
	"github.com/stepmgr/stepmgr/internal/core/job"
)

// Requeue runs the submitted jobs that a filter selects again, as client.Requeue describes.
// It returns the keys of those that had started, which the shell must cancel.
func (q *Queue) Requeue(now job.Instant, c access.Caller, filter api.Filter, asked api.Limits) (done api.Requeued, started []string, err error) {
	done.IDs = []string{}
	candidates, err := q.requeueCandidates(c, filter)
	var refusals []error
	for _, jobs := range candidates {
		parts, err := q.prepareRequeue(jobs, filter, asked)
		if err != nil {
			refusals = append(refusals, fmt.Errorf("%s is left as it is: %w", jobs.ID, err))
		}
		chosen := Jobs{Submission: jobs.Submission}
		for _, p := range parts {
			if chosen.Indices = chosen.Indices.Union(p.Indices); p.Stage == Started {
				started = append(started, q.follow(jobs.Submission, p, ThenRequeue, c.UID)...)
			} else {
				q.requeue(now, jobs.Submission, p.Indices, Terms{Stage: Pending, Attempt: p.Attempt + 1, Limits: p.Limits, Held: p.Held && !c.Root()})
			}
		}
		if len(parts) > 0 {
			done.IDs, done.Count = append(done.IDs, chosen.String()), done.Count+chosen.Indices.Len()
		}
	}
	if done.Count == 0 && len(refusals) > 0 {
		return done, nil, refusals[0]
	}
	for _, refusal := range refusals {
		done.Warnings = append(done.Warnings, refusal.Error())
	}
	return done, started, err
}

// requeueCandidates lists the jobs that the caller may requeue. The oldest come first, so
// that a job is pending again before those that depend on it.
func (q *Queue) requeueCandidates(c access.Caller, filter api.Filter) (candidates []Jobs, err error) {
	if filter.Job != "" {
		jobs, found := q.Find(api.Target{ID: filter.Job})
		if !found || jobs.Attached != nil {
			return nil, ErrNotKept
		} else if err := jobs.mayUse(c); err != nil {
			return nil, err
		} else if !jobs.Many && jobs.Terms().Stage == Pending {
			return nil, api.Errorf(api.WrongState, "%s is pending already; \"stepmgr update\" changes its limits", jobs)
		}
		return []Jobs{jobs}, nil
	}
	for _, s := range q.All() {
		if s.Attached == nil && c.ActsAs(s.Owner) {
			candidates = append(candidates, Jobs{Submission: s, Indices: s.all(), Many: true})
		}
	}
	return candidates, nil
}

// ErrNotKept refuses to requeue a job that is not in the queue.
var ErrNotKept = api.Errorf(api.WrongState, "only a submitted job can be requeued, and only for as long after its end as the queue.requeue_* settings say; submit it again")

// prepareRequeue returns the selected jobs with their new limits.
func (q *Queue) prepareRequeue(jobs Jobs, filter api.Filter, asked api.Limits) (parts []*Part, err error) {
	s := jobs.Submission
	filter.Job = ""
	for _, p := range s.within(jobs.Indices) {
		seen := api.Record{Name: s.Name, UID: s.Owner, State: cmp.Or(p.State, api.Running)}
		if p.Stage == Ended {
			seen.Ended = &s.LastEnd
		}
		unsuccessful := p.Stage == Ended && p.State != api.Completed
		if p.Stage == Pending || !filter.Matches(seen) || (jobs.Many && len(filter.States) == 0 && !unsuccessful) {
			continue
		} else if p.Limits, err = q.overlay(s, p.Limits, asked); err != nil {
			return nil, err
		}
		parts = append(parts, p)
	}
	if q.readDependencies(s); len(parts) > 0 && s.broken() != nil {
		return nil, api.Errorf(api.WrongState, "%s; requeue that job first, or submit this one again", s.broken().Problem())
	} else if len(parts) > 0 && s.finished() {
		err = q.checkRoom(s)
	}
	if err != nil {
		return nil, err
	}
	return parts, nil
}
