package api

import (
	"os"
	"slices"
	"time"
)

// The manager's own bounds on a request.
const (
	// MaxTasks is the most tasks in a step.
	MaxTasks = 4096
	// MaxCommandBytes bounds a command's arguments and environment together.
	MaxCommandBytes = 2 << 20
	// MaxNotesBytes bounds a step's notes together.
	MaxNotesBytes = 16 << 10
)

// A JobSpec describes a job without a command.
type JobSpec struct {
	// Key makes the request safe to repeat; see StepSpec.
	Key string `json:"key,omitempty"`
	// ID is empty for a numbered job.
	ID string `json:"id,omitempty"`
	// Owner is a user's name or number. Only root may name somebody else.
	Owner string `json:"owner,omitempty"`
	// Label becomes the record's Name.
	Label  string `json:"label,omitempty"`
	Limits Limits `json:"limits"`
	// BestEffort lets the job start without the limits that cannot be enforced.
	BestEffort bool `json:"best_effort,omitempty"`
}

// A StepSpec describes a command to run. If Job is set, the command becomes a step of that
// job. Otherwise, if the caller is inside a job, it becomes a step of the caller's job.
// Otherwise it becomes the main step of a new job.
type StepSpec struct {
	// Key makes the request safe to repeat: a second request with the same key returns the
	// step that the first one started. It is 16 to 64 letters and digits, chosen at random.
	Key string `json:"key,omitempty"`
	Job string `json:"job,omitempty"`
	// NewJobID is the id to give a new job. Name is the name to give a step of an existing
	// job.
	NewJobID   string `json:"new_job_id,omitempty"`
	Name       string `json:"name,omitempty"`
	Limits     Limits `json:"limits"`
	BestEffort bool   `json:"best_effort,omitempty"`
	Command    []Text `json:"command"`
	// Label becomes the record's Name. A step without a label takes its job's label.
	Label string `json:"label,omitempty"`
	// Notes are copied to the record, and stepmgr does not act on them. Each is KEY=VALUE.
	Notes []string `json:"notes,omitempty"`
	// BestEffortFor is BestEffort for some limits only. It names their flags, such as "cpus".
	BestEffortFor []string `json:"best_effort_for,omitempty"`
	// Queue makes the request wait until the step fits. The wait ends if the caller
	// disconnects.
	Queue bool `json:"queue,omitempty"`

	// Held lists the tasks of an attached step. They are children of the caller, and do not
	// execute the command until the manager has answered. The step is cancelled if the caller
	// dies. If Held is empty, the step is detached, and the fields below apply.
	Held []int `json:"held,omitempty"`

	// Relay makes a step attached even though the manager starts its tasks, as the caller's
	// user. It is one end of a Unix socket pair, over which each task asks the caller for its
	// descriptors. It is passed with the request as ancillary data. The protocol on it is
	// private to "stepmgr run".
	Relay *os.File `json:"-"`

	// Tasks is how many copies of the command to run; 0 means one.
	Tasks int `json:"tasks,omitempty"`
	// Environment is added to a login's basic variables.
	Environment []Text `json:"environment,omitempty"`
	// CallerEnvironment replaces the basic variables, but only if the caller is the job's
	// owner.
	CallerEnvironment []Text `json:"caller_environment,omitempty"`
	// Directory defaults to "/".
	Directory Text `json:"directory,omitempty"`
	// Stdout defaults to a file that the manager keeps, and Stderr to Stdout. They are
	// opened as the job's owner, and overwritten.
	Stdout Text `json:"stdout,omitempty"`
	Stderr Text `json:"stderr,omitempty"`
	// Patterns turns on the expansion of %j and similar patterns in Stdout and Stderr. In a
	// Submission, they are always expanded.
	Patterns bool `json:"patterns,omitempty"`
	// Umask defaults to the caller's. The tasks also inherit its rlimits, priorities
	// and the like, which the manager reads from the kernel.
	Umask *uint32 `json:"umask,omitempty"`
}

// Text is a string as the kernel takes it: any bytes but NUL, in any encoding.
type Text []byte

// Texts converts strings, such as a command's arguments.
func Texts(strings ...string) []Text {
	texts := make([]Text, len(strings))
	for i, s := range strings {
		texts[i] = Text(s)
	}
	return texts
}

// A Filter selects steps. Its zero value selects all.
type Filter struct {
	// Job is the id of a job or an array. A step's id selects only that step.
	Job    string  `json:"job,omitempty"`
	Name   string  `json:"name,omitempty"`
	UID    *uint32 `json:"uid,omitempty"`
	States []State `json:"states,omitempty"`
	// Since and Until select finished steps by when they ended.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// Last keeps only that many of the most recently finished steps.
	Last int `json:"last,omitempty"`
}

// Matches reports whether the filter selects r. It ignores Last.
func (f Filter) Matches(r Record) bool {
	switch {
	case f.Job != "" && f.Job != r.Job && f.Job != r.Job+"."+r.Step && (r.Array == nil || f.Job != r.Array.ID),
		f.Name != "" && f.Name != r.Name,
		f.UID != nil && *f.UID != r.UID,
		len(f.States) > 0 && !slices.Contains(f.States, r.State),
		r.Ended != nil && r.Ended.Before(f.Since),
		r.Ended != nil && !f.Until.IsZero() && r.Ended.After(f.Until):
		return false
	}
	return true
}

// A Target names a job or step by ID, or one particular step by Key. If both are set, Key
// identifies the step, and ID only says whether its whole job is meant.
type Target struct {
	ID  string `json:"id,omitempty"`
	Key string `json:"key,omitempty"`
}
