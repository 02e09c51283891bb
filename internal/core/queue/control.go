package queue

import (
	"cmp"
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/access"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// maxParts bounds the number of parts into which new limits may split an array. It is high
// enough for each exit status to have a part of its own.
const maxParts = 500

func (j Jobs) mayUse(c access.Caller) error { return c.MayUse(api.Record{Job: j.ID, UID: j.Owner}) }

// Cancel ends those of the jobs that are pending, and keeps the started ones from being
// retried. It returns the keys of the started ones, which the shell must cancel.
func (q *Queue) Cancel(now job.Instant, c access.Caller, jobs Jobs) (started []string, err error) {
	if err := jobs.mayUse(c); err != nil {
		return nil, err
	}
	for _, p := range jobs.within(jobs.Indices) {
		switch p.Stage {
		case Pending:
			q.endPending(now, jobs.Submission, p, verdict{state: api.Cancelled, cause: api.EndCancel, by: &c.UID})
		case Started:
			started = append(started, q.follow(jobs.Submission, p, ThenCancel, c.UID)...)
		}
	}
	return started, nil
}

// follow records what is to happen when the started jobs of a part end, and returns their
// keys.
func (q *Queue) follow(s *Submission, p *Part, then Sequel, by uint32) (keys []string) {
	terms := p.Terms
	terms.Then, terms.By = then, by
	s.put(p.Indices, terms)
	q.touch(s)
	for index := range p.Indices.All() {
		keys = append(keys, s.stepKey(index, p.Attempt))
	}
	return keys
}

// Leave removes an attached request from the queue, either because it has started or because
// its caller has gone.
func (q *Queue) Leave(now job.Instant, s *Submission) {
	for _, start := range s.Starts() {
		q.withdrawPromise(start)
	}
	if p := s.Parts[0]; p.Stage == Pending {
		q.endPending(now, s, p, verdict{state: api.Cancelled, cause: api.EndClientGone})
	}
	q.Remove(s)
}

// CheckPriority refuses a priority that a caller may not give. most is the highest priority
// for any caller but root.
func CheckPriority(c access.Caller, priority, most int) error {
	if priority < -api.MaxPriority || priority > api.MaxPriority {
		return api.Errorf(api.InvalidArgument, "--priority %d is out of range; give one from %d to %d", priority, -api.MaxPriority, api.MaxPriority)
	} else if priority > most && !c.Root() {
		return api.Errorf(api.AccessDenied, "only root may give this job a priority above %d; to have it go first, lower that of your other jobs", most)
	}
	return nil
}

// Amend changes those of the jobs that are pending. It applies either the whole change or
// none of it.
func (q *Queue) Amend(now job.Instant, c access.Caller, jobs Jobs, change api.Amendment) error {
	s := jobs.Submission
	parts := slices.DeleteFunc(jobs.within(jobs.Indices), func(p *Part) bool { return p.Stage != Pending })
	switch ofAll := change.Priority != nil || change.Begin != nil; {
	case jobs.mayUse(c) != nil:
		return jobs.mayUse(c)
	case len(parts) == 0:
		return NotPending(jobs.String())
	case ofAll && s.IsArray && !jobs.Many:
		return api.Errorf(api.InvalidArgument, "--priority and --begin are for a whole array; name %s, or hold this one job", s.ID)
	case s.Attached != nil && change.Limits != (api.Limits{}):
		return api.Errorf(api.WrongState, "%s waits with its \"stepmgr run\", which has its limits; end that, and run it again with the new ones", s.ID)
	case change.Priority != nil:
		if err := CheckPriority(c, *change.Priority, s.MostPriority); err != nil {
			return err
		}
	}
	for _, p := range parts {
		if err := q.amendTerms(c, s, &p.Terms, change); err != nil {
			return err
		}
	}
	if change.Priority != nil {
		q.leaveLine(s)
		if s.Priority = *change.Priority; c.Root() {
			s.MostPriority = s.Priority
		}
		q.joinLine(s)
	}
	s.Begin = *cmp.Or(change.Begin, &s.Begin)
	for _, p := range parts {
		q.announce(now, api.EventJobChanged, s, s.put(p.Indices, p.Terms))
	}
	q.touch(s)
	return nil
}

// NotPending refuses a request that is for pending jobs only.
func NotPending(id string) error {
	return api.Errorf(api.WrongState, "%.200s is not pending; \"stepmgr list --state pending\" shows what is", id)
}

func (q *Queue) amendTerms(c access.Caller, s *Submission, terms *Terms, change api.Amendment) (err error) {
	switch bound := terms.Held && !c.ActsAs(terms.By); {
	case change.Hold == nil, *change.Hold && bound:
	case bound:
		return api.Errorf(api.AccessDenied, "%s is held by root; ask root to release it", s.ID)
	case *change.Hold:
		terms.Held, terms.By = true, c.UID
	default:
		terms.Held, terms.By = false, 0
	}
	terms.Limits, err = q.overlay(s, terms.Limits, change.Limits)
	return err
}

// overlay returns the limits before, with the asked ones in their place. It fails if the job
// could then never start.
func (q *Queue) overlay(s *Submission, before Limits, asked api.Limits) (Limits, error) {
	if asked == (api.Limits{}) {
		return before, nil
	} else if len(s.Parts) > maxParts {
		return before, api.Errorf(api.TooMany, "the jobs of array %s already differ in more than %d ways; submit those that need other limits as an array of their own", s.ID, maxParts)
	}
	after := LimitsOf(limits.Overlay(before.Get(), asked))
	return after, q.CheckFit(s, after)
}
