package queue

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
	"github.com/stepmgr/stepmgr/internal/core/job"
)

// A Condition is how another job must end, or that it must start. Each is named as its flag is.
type Condition string

// The conditions.
const (
	AfterAny   Condition = "after"
	AfterOK    Condition = "after-ok"
	AfterFail  Condition = "after-fail"
	AfterStart Condition = "after-start"
)

// A Dependency is a job or an array that must end or start first.
type Dependency struct {
	Condition Condition `json:"condition"`
	api.JobRef
	// Key is set for a job that was not submitted. The shell reports its end with OutsideEnded.
	Key string `json:"key,omitempty"`
	// State is how it has ended, or empty. It outlasts the other job's time in the queue.
	// For AfterStart it is api.Running from the other job's start on.
	State api.State `json:"state,omitempty"`
}

// Broken reports whether it can no longer be met.
func (d Dependency) Broken() bool {
	return d.State != "" && d.Condition != AfterAny && d.Condition != AfterStart && (d.State == api.Completed) != (d.Condition == AfterOK)
}

// Problem says why it is broken.
func (d Dependency) Problem() string {
	return fmt.Sprintf("it was submitted with --%s %s, and %[2]s has ended as %s", d.Condition, d.ID, d.State)
}

// source is the key of the job, or the id of the submission, whose changes matter.
func (d Dependency) source() string {
	if array, _, ok := indices.SplitJobID(d.ID); ok && d.Key == "" {
		return array
	}
	return cmp.Or(d.Key, d.ID)
}

func (s *Submission) sources() (sources []string) {
	for _, d := range s.After {
		sources = append(sources, d.source())
	}
	slices.Sort(sources)
	return slices.Compact(sources)
}

// Outside lists the keys of the jobs that were not submitted, and whose end it still waits for.
func (s *Submission) Outside() (keys []string) {
	for _, d := range s.After {
		if d.Key != "" && d.State == "" {
			keys = append(keys, d.Key)
		}
	}
	return keys
}

func (s *Submission) awaitsOthers() bool {
	return slices.ContainsFunc(s.After, func(d Dependency) bool { return d.State == "" })
}

// broken returns the first dependency that can no longer be met, or nil.
func (s *Submission) broken() *Dependency {
	if at := slices.IndexFunc(s.After, Dependency.Broken); at >= 0 {
		return &s.After[at]
	}
	return nil
}

// readDependencies looks at the submitted jobs among them. One that was requeued is awaited again.
func (q *Queue) readDependencies(s *Submission) {
	for i, d := range s.After {
		state := cmp.Or(d.State, api.Lost) // The other job has left the queue, or its file was damaged.
		if d.Key != "" {
			continue
		} else if other, index := q.locate(api.Target{ID: d.ID}); other != nil && other.Attached == nil {
			if state = other.finalState(index); state == "" && d.Condition == AfterStart && other.hasStarted(index) {
				state = api.Running
			}
		}
		if state != d.State {
			s.After[i].State = state
			q.touch(s)
		}
	}
}

// hasStarted reports whether a job has left the queue, or for everyJob whether all have.
func (s *Submission) hasStarted(index int) bool {
	return !slices.ContainsFunc(s.Parts, func(p *Part) bool {
		return p.Stage == Pending && (index == everyJob || p.Indices.Has(index))
	})
}

// checkDependencies ends the pending jobs of a submission if it has a broken dependency.
func (q *Queue) checkDependencies(now job.Instant, s *Submission) {
	q.readDependencies(s)
	broken := s.broken()
	if broken == nil {
		return
	}
	for _, p := range s.Parts {
		if p.Stage == Pending {
			q.endPending(now, s, p, verdict{state: api.Cancelled, cause: api.EndDependency, problem: broken.Problem()})
		}
	}
}

func (q *Queue) tellDependents(now job.Instant, source string) {
	for _, s := range q.dependents[source] {
		q.checkDependencies(now, s)
	}
}

// OutsideEnded reports how a job has ended that was not submitted.
func (q *Queue) OutsideEnded(now job.Instant, key string, state api.State) {
	for _, s := range q.dependents[key] {
		for i := range s.After {
			if s.After[i].Key == key {
				s.After[i].State = state
				q.touch(s)
			}
		}
	}
	q.tellDependents(now, key)
}
