package api

import "time"

// The manager's own bounds on a submission.
const (
	// MaxArrayIndex is the highest index in an array.
	MaxArrayIndex = 999_999
	// MaxPriority is the highest priority, and its negative is the lowest.
	MaxPriority = 1000
	// MaxRetries is the most times that a job may run again by itself.
	MaxRetries = 100
	// MaxDependencies is the most jobs or arrays that one job may wait for.
	MaxDependencies = 1000
	// MaxLabelBytes bounds the name of a job.
	MaxLabelBytes = 256
)

// A Submission describes a detached job, or an array of them, that starts when it fits.
type Submission struct {
	// Step describes the job's main step. It must leave Job, NewJobID, Name, Held and Queue unset.
	Step StepSpec `json:"step"`
	// Array lists indices, such as "0-99", "1,3,7" or "1-9:2". A suffix such as "%4"
	// bounds how many of the array's jobs run at once.
	Array string `json:"array,omitempty"`
	// These fields name the jobs and arrays that must end before this one starts. After
	// accepts any final state, AfterOK only Completed, and AfterFail any other.
	After     []string `json:"after,omitempty"`
	AfterOK   []string `json:"after_ok,omitempty"`
	AfterFail []string `json:"after_fail,omitempty"`
	// AfterStart names the jobs and arrays that must first have started, or have ended
	// without starting.
	AfterStart []string `json:"after_start,omitempty"`
	// Begin is the earliest time at which the job may start.
	Begin time.Time `json:"begin,omitzero"`
	// Hold keeps the job pending until it is released.
	Hold bool `json:"hold,omitempty"`
	// Priority is 0 by default. A higher one goes first, and only root may give one above 0.
	Priority int `json:"priority,omitempty"`
	// Retry is how many times the job may run again after a failure. If it failed through an
	// OOM kill at its own memory limit, that limit is first multiplied by RetryMemory, unless
	// RetryMemory is 0.
	Retry       int     `json:"retry,omitempty"`
	RetryMemory float64 `json:"retry_memory,omitempty"`
}

// Dependencies counts the jobs and arrays that the submission waits for.
func (s Submission) Dependencies() int {
	return len(s.After) + len(s.AfterOK) + len(s.AfterFail) + len(s.AfterStart)
}

// An Amendment changes a pending job. A nil field leaves its setting unchanged.
type Amendment struct {
	Hold     *bool      `json:"hold,omitempty"`
	Priority *int       `json:"priority,omitempty"`
	Begin    *time.Time `json:"begin,omitempty"`
	Limits   Limits     `json:"limits,omitzero"`
}

// Requeued is the outcome of a request to run jobs again.
type Requeued struct {
	// IDs names the jobs. Several jobs of an array are written as in "42_[3,7-9]".
	IDs []string `json:"ids"`
	// Count is the number of jobs.
	Count int `json:"count"`
	// Warnings name the selected jobs that were left as they are, and say why.
	Warnings []string `json:"warnings,omitempty"`
}

// An Array says which jobs of an array a record is about.
type Array struct {
	ID string `json:"id"`
	// Index is nil in a record that stands for several jobs.
	Index *int `json:"index"`
	// Indices lists those jobs, such as "2-99", and Count counts them.
	Indices string `json:"indices"`
	Count   int    `json:"count"`
	// States counts the jobs in each state. It is in the record of a whole array only.
	States map[State]int `json:"states,omitempty"`
}

// A PendingReason is the kind of thing that a job waits for.
type PendingReason string

// The reasons why a job is pending. A job has the first reason that applies.
const (
	// PendingStart means that the job has its resources, and is about to run.
	PendingStart      PendingReason = "starting"
	PendingHeld       PendingReason = "held"
	PendingDependency PendingReason = "dependency"
	PendingBegin      PendingReason = "begin"
	PendingPaused     PendingReason = "paused"
	// PendingArrayLimit means that its array already has as many running jobs as it allows.
	PendingArrayLimit PendingReason = "array-limit"
	// PendingStartFailed means that a start has failed with an error that may be temporary.
	PendingStartFailed PendingReason = "start-failed"
	// PendingUnavailable means that the node or its configuration has changed, so that the job no longer fits at all.
	PendingUnavailable PendingReason = "unavailable"
	// PendingCeiling means that its owner's other jobs hold as much as the configuration allows.
	PendingCeiling PendingReason = "ceiling"
	// PendingResources means that other jobs hold the resources that the job needs.
	PendingResources PendingReason = "resources"
	// PendingTurn means that it fits, but might delay a job that is ahead of it.
	PendingTurn PendingReason = "turn"
)

// PendingReasons lists every reason.
func PendingReasons() []PendingReason {
	return []PendingReason{
		PendingStart, PendingHeld, PendingDependency, PendingBegin, PendingPaused, PendingArrayLimit,
		PendingStartFailed, PendingUnavailable, PendingCeiling, PendingResources, PendingTurn,
	}
}

// A Wait says what a pending job waits for.
type Wait struct {
	Reason PendingReason `json:"reason"`
	// Resource is what the job lacks: "cpus", "mem", "gres" or "steps".
	Resource string `json:"resource,omitempty"`
	// Detail says more in words, such as how much is free.
	Detail string `json:"detail,omitempty"`
	// Jobs lists the first few jobs that hold what this job needs, that it depends on, or
	// that are ahead of it in the queue.
	Jobs []JobRef `json:"jobs,omitempty"`
	// HeldBy is the user who has put the job on hold.
	HeldBy *uint32    `json:"held_by,omitempty"`
	Begin  *time.Time `json:"begin,omitempty"`
	// ExpectedStart is when the job will start if every job runs to its time limit and no
	// other job is submitted. It is set only in the record of a whole job, and only if the
	// time limits allow an estimate.
	ExpectedStart *time.Time `json:"expected_start,omitempty"`
}

// A JobRef names a job, a step or an array, and its owner.
type JobRef struct {
	ID  string `json:"id"`
	UID uint32 `json:"uid"`
}

// A Queue is the state of a manager's queue as a whole.
type Queue struct {
	// Paused is nil unless the queue is paused.
	Paused *Pause `json:"paused"`
	// Pending counts the jobs that wait, and each job of an array.
	Pending int `json:"pending"`
	// Problem says why the queue cannot be read or saved at present.
	Problem string `json:"problem,omitempty"`
}

// A Pause keeps all pending jobs from starting.
type Pause struct {
	Since  time.Time `json:"since"`
	Reason string    `json:"reason,omitempty"`
}

// ToWire returns a record in the form that is sent over the socket. Clients of the first
// release treat every unknown state as final, so a pending job is sent as suspended. Use
// package client rather than this method.
func (r Record) ToWire() Record {
	if r.State == Pending {
		r.State = Suspended
	}
	return r
}

// FromWire undoes ToWire, in the record and in its steps.
func (r *Record) FromWire() {
	if r.Pending != nil && r.State == Suspended {
		r.State = Pending
	}
	for i := range r.Steps {
		r.Steps[i].FromWire()
	}
}
