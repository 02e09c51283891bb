package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/oomd"
)

// formatVersion covers live state, history and the job-number file. Adding a
// field whose zero value is right for old data needs no new version.
const formatVersion = 1

// errNewer marks data that a later release wrote, and that must be left alone.
var errNewer = errors.New("was written by a newer stepmgr; install that release again")

// A Phase is how far the manager has got with a step.
type Phase string

// The phases, in order. A manager that finds a step Starting undoes it.
const (
	Starting Phase = "starting"
	Running  Phase = "running"
	Ending   Phase = "ending"
	// Finished means that the record is final, and only the site is left to release.
	Finished Phase = "finished"
)

// A Step is all that a manager needs to carry on with a step. A job is its main step.
type Step struct {
	Version int `json:"version"`
	// Revision rises with each save, and tells the newer of two copies.
	Revision uint64 `json:"revision"`
	BootID   string `json:"boot_id"`
	Phase    Phase  `json:"phase"`

	Record api.Record `json:"record"`
	// Began is when the step was admitted, on the monotonic clock. It orders the
	// steps of one boot, and is 0 in the state of the first release.
	Began time.Duration `json:"began,omitempty"`
	// JobKey is the key of the job's main step.
	JobKey string `json:"job_key"`
	// Requester started the step. Controller may raise its limits and stop its clock.
	Requester  uint32 `json:"requester"`
	Controller uint32 `json:"controller"`
	// Own are the limits that were asked for this step, or in a main step for the job.
	Own api.Limits `json:"own_limits"`
	// Attempted are the own limits of an update that the kernel may have in part.
	Attempted *api.Limits `json:"attempted_limits,omitempty"`
	// NextStep is the number of the job's next unnamed step.
	NextStep int `json:"next_step,omitempty"`

	Site   placement.Site `json:"site"`
	Anchor proc.ID        `json:"anchor"`
	Tasks  []proc.ID      `json:"tasks,omitempty"`
	// Client is the parent of an attached step's tasks.
	Client *proc.ID `json:"client,omitempty"`
	// Supervisor has forked the Enclosed tasks, and its death ends the step.
	Supervisor *proc.ID  `json:"supervisor,omitempty"`
	Enclosed   []proc.ID `json:"enclosed,omitempty"`
	// Scheduled marks the main step of a job that has had an enclosed step.
	Scheduled bool `json:"scheduled,omitempty"`
	// Statuses are the tasks' wait statuses, once all are known.
	Statuses []uint32 `json:"statuses,omitempty"`

	Clock Clock `json:"clock"`
	// SuspendedBy is who asked the manager to freeze the step.
	SuspendedBy *uint32 `json:"suspended_by,omitempty"`
	// KillAt is the end of the grace, on the monotonic clock.
	KillAt time.Duration `json:"kill_at,omitempty"`
	// StopGrace is the grace that the scope's stop timeout was made for, which no update changes.
	StopGrace *time.Duration `json:"stop_grace,omitempty"`
	// Warned says that SIGTERM was sent, and Counted that the last counters were read.
	Warned  bool       `json:"warned,omitempty"`
	Counted bool       `json:"counted,omitempty"`
	Judge   oomd.Judge `json:"judge"`
	// Announced says that the final state is visible, and so must stay.
	Announced bool `json:"announced,omitempty"`
	// StuckHookBegun and RecoveredHookDone keep the next manager from repeating a hook.
	StuckHookBegun    bool `json:"stuck_hook_begun,omitempty"`
	RecoveredHookDone bool `json:"recovered_hook_done,omitempty"`
}

// A Clock measures wall time without suspension. Its readings are of the
// monotonic clock, which managers share within a boot and nobody can set.
type Clock struct {
	Before time.Duration `json:"before"`
	// Since is when it was last started, or nil while it is stopped.
	Since *time.Duration `json:"since"`
}

// Elapsed returns the time measured until now.
func (c Clock) Elapsed(now time.Duration) time.Duration {
	if c.Since == nil {
		return c.Before
	}
	return c.Before + now - *c.Since
}

// Run starts or stops the clock.
func (c *Clock) Run(running bool, now time.Duration) {
	c.Before, c.Since = c.Elapsed(now), nil
	if running {
		c.Since = &now
	}
}

func decodeStep(data []byte) (Step, error) {
	var head struct{ Version int }
	if json.Unmarshal(data, &head) == nil && head.Version > formatVersion {
		return Step{}, errNewer
	}
	var step Step
	if err := json.Unmarshal(data, &step); err != nil {
		return Step{}, fmt.Errorf("is damaged (%w)", err)
	}
	if step.Version < 1 || step.Record.Key == "" || step.JobKey == "" || step.Phase == "" || step.Site.Scope == "" {
		return Step{}, errors.New("is damaged (fields are missing)")
	}
	return step, nil
}
