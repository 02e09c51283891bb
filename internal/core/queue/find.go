package queue

import (
	"slices"
	"strconv"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
)

// Jobs are those of one submission that a target names.
type Jobs struct {
	*Submission
	Indices indices.Set
	// Many says that the target is an array, or its pending jobs, and not one job.
	Many bool

	pendingOnly bool
}

// Find returns the jobs that a target names, if they are in the queue. A key of any attempt
// names the job. "A.main" names the pending jobs of the array A, as their record does.
func (q *Queue) Find(target api.Target) (jobs Jobs, found bool) {
	s, index := q.locate(target)
	switch {
	case s == nil:
		return jobs, false
	case s.IsArray && target.ID == s.ID+"."+api.MainStep:
		jobs = Jobs{Submission: s, Many: true, pendingOnly: true}
		for _, p := range s.Parts {
			if p.Stage == Pending {
				jobs.Indices = jobs.Indices.Union(p.Indices)
			}
		}
		return jobs, !jobs.Indices.Empty()
	case index == everyJob || target.ID == s.ID:
		return s.Jobs(), true
	case s.partOf(index) == nil:
		return jobs, false
	}
	return Jobs{Submission: s, Indices: indices.Of(index)}, true
}

// Jobs returns all the jobs of a submission.
func (s *Submission) Jobs() Jobs { return Jobs{Submission: s, Indices: s.all(), Many: s.IsArray} }

// locate finds the submission that a target names, and the job's index. The index is
// everyJob for a whole submission.
func (q *Queue) locate(target api.Target) (s *Submission, index int) {
	if target.Key != "" {
		key, rest, made := strings.Cut(target.Key, keySeparator)
		digits, _, _ := strings.Cut(rest, keySeparator)
		index, err := strconv.Atoi(digits)
		// Only an attached request ever runs under the request's own key.
		if s = q.Accepted(key); s == nil || (!made && s.Attached == nil) {
			return nil, 0
		} else if err != nil {
			return s, everyJob
		}
		return s, index
	}
	id := strings.TrimSuffix(target.ID, "."+api.MainStep)
	if s = q.byID[id]; s != nil {
		return s, everyJob
	}
	if array, index, ok := indices.SplitJobID(id); ok && q.byID[array] != nil && q.byID[array].IsArray {
		return q.byID[array], index
	}
	return nil, 0
}

// Finished reports whether all the jobs have ended, and none will be retried.
func (j Jobs) Finished() bool {
	return !slices.ContainsFunc(j.within(j.Indices), func(p *Part) bool { return p.Stage != Ended })
}

// AnyPending reports whether one of the jobs is pending.
func (j Jobs) AnyPending() bool {
	return slices.ContainsFunc(j.within(j.Indices), func(p *Part) bool { return p.Stage == Pending })
}

// Terms returns the terms of the first of the jobs.
func (j Jobs) Terms() Terms { return j.partOf(j.Indices.First()).Terms }

// StepKey returns the key of the main step of the first job's latest attempt.
func (j Jobs) StepKey() string { return j.stepKey(j.Indices.First(), j.Terms().Attempt) }

// String writes the jobs as users know them: "42", "42_7" or "42_[3,7-9]".
func (j Jobs) String() string {
	if j.Indices.Len() > 1 {
		return j.ID + "_[" + j.Indices.String() + "]"
	}
	return j.jobID(j.Indices.First())
}
