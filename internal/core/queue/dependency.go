package queue

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
	"github.com/stepmgr/stepmgr/internal/core/job"
)

// A Condition says how another job must end, or that it must start. Its value is the name of
// its flag.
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
	// Key is set if the other job did not come through the queue. The shell reports such a
	// job's end with OutsideEnded.
	Key string `json:"key,omitempty"`
	// State is the other job's final state, or empty until it ends. It is kept here because
	// the other job may leave the queue. For AfterStart, it is api.Running once the other job
	// has started.
	State api.State `json:"state,omitempty"`
}

// Broken reports whether the dependency can no longer be met.
func (d Dependency) Broken() bool {
	return d.State != "" && d.Condition != AfterAny && d.Condition != AfterStart && (d.State == api.Completed) != (d.Condition == AfterOK)
}

// Problem says why the dependency is broken.
func (d Dependency) Problem() string {
	return fmt.Sprintf("it was submitted with --%s %s, and %[2]s has ended as %s", d.Condition, d.ID, d.State)
}

// source identifies what the dependency has to watch: the key of a job outside the queue, or
// the id of a submission.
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

// Outside lists the keys of the jobs outside the queue whose end the submission still waits
// for.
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

// readDependencies updates the state of a submission's dependencies on other submitted jobs.
// If such a job was requeued, the submission waits for it again.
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

// hasStarted reports whether the job with an index is no longer pending. For everyJob, it
// reports whether none is pending.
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

// OutsideEnded reports the end of a job that did not come through the queue.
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
