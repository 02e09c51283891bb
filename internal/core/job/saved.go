package job

import (
	"cmp"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/resources"
	"github.com/stepmgr/stepmgr/oomd"
)

// A Stage is the summary of a step's phase that is saved for the next manager.
type Stage string

// The stages, in order.
const (
	StageStarting Stage = "starting"
	StageRunning  Stage = "running"
	StageEnding   Stage = "ending"
	// StageFinished means that the record is final, and only the scope is left to release.
	StageFinished Stage = "finished"
)

// A SavedStep is all that the next manager needs to carry on with a step. For a main step,
// it also has the job's state. Its JSON is format version 1, so the zero value of any new
// field must be right for state that an earlier release has saved.
type SavedStep struct {
	Phase Stage `json:"phase"`
	StepState
	// These are set only in a main step. If Job is nil, the main step's clock serves as the
	// job's.
	Job       *SavedJob `json:"job,omitempty"`
	NextStep  int       `json:"next_step,omitempty"`
	Scheduled bool      `json:"scheduled,omitempty"`
}

// A StepState is the part of a step that survives a restart of the manager. Copies share its
// slices and pointers, so always replace those, and never modify what they point to.
type StepState struct {
	// Record collects what the record will say. Its state is derived from the phase.
	Record api.Record `json:"record"`
	// Began is when the step was admitted, on the monotonic clock. It orders the
	// steps of one boot, and is 0 in the state of the first release.
	Began time.Duration `json:"began,omitempty"`
	// JobKey is the key of the job's main step.
	JobKey string `json:"job_key"`
	// Requester is the user who started the step. Controller is the user who may raise its
	// limits and stop its clock.
	Requester  uint32 `json:"requester"`
	Controller uint32 `json:"controller"`
	// Own has the limits that were asked for the step, or in a main step for the job.
	// Attempted has those of an unfinished update, some of which the kernel may already have.
	Own       api.Limits  `json:"own_limits"`
	Attempted *api.Limits `json:"attempted_limits,omitempty"`
	// Booking is what the queue counts the step as. It is nil in the state of earlier releases.
	Booking *resources.Booking `json:"booking,omitempty"`

	Anchor ProcessID `json:"anchor"`
	// Client is the parent of attached Tasks, and Supervisor that of Enclosed ones.
	Tasks      []ProcessID `json:"tasks,omitempty"`
	Client     *ProcessID  `json:"client,omitempty"`
	Supervisor *ProcessID  `json:"supervisor,omitempty"`
	Enclosed   []ProcessID `json:"enclosed,omitempty"`
	// Relayed says that the Client only relays to the tasks, whose parent is the anchor.
	Relayed bool `json:"relayed,omitempty"`
	// Spread says that cgroups have appeared beside the step's payload. Its whole scope is
	// then counted and killed.
	Spread bool `json:"spread,omitempty"`
	// Statuses are read from the zombies at first. They are replaced when the tasks' parent
	// reports them.
	Statuses         []uint32 `json:"statuses,omitempty"`
	StatusesReported bool     `json:"statuses_reported,omitempty"`

	// ExitedAt is what Clock read when the tasks had exited and left stragglers.
	ExitedAt *time.Duration `json:"exited_at,omitempty"`
	// PidsHitsAbove is how often the limits above the step had refused a fork before it began.
	PidsHitsAbove uint64 `json:"pids_hits_above,omitempty"`

	Clock Clock      `json:"clock"`
	Judge oomd.Judge `json:"judge"`
	// SuspendedBy is who asked the manager to freeze the step.
	SuspendedBy *uint32 `json:"suspended_by,omitempty"`
	// KillAt is the end of the grace. StopGrace is the grace that the scope's stop
	// timeout was made for, which no update changes.
	KillAt    time.Duration  `json:"kill_at,omitempty"`
	StopGrace *time.Duration `json:"stop_grace,omitempty"`
	// Signalled says that the tasks have had their --signal.
	Signalled bool `json:"signalled,omitempty"`
	// Warned says that SIGTERM was sent, and Counted that the last counters were read.
	Warned  bool `json:"warned,omitempty"`
	Counted bool `json:"counted,omitempty"`
	// ClientDied says that the client was exiting when the step's counters were read.
	ClientDied bool `json:"client_died,omitempty"`
	// Announced says that the final state is visible, and so must not change.
	Announced bool `json:"announced,omitempty"`
	// StuckHookBegun keeps the stuck hook from running twice. RecoveredHookDone makes sure
	// that the recovered hook runs at least once, because a node that stays drained is worse
	// than one that is resumed twice.
	StuckHookBegun    bool `json:"stuck_hook_begun,omitempty"`
	RecoveredHookDone bool `json:"recovered_hook_done,omitempty"`
}

// A SavedJob is the part of a job's state that the first release did not keep.
type SavedJob struct {
	Clock            Clock   `json:"clock"`
	HadSteps         bool    `json:"had_steps,omitempty"`
	SampledPeakBytes *uint64 `json:"sampled_peak_bytes,omitempty"`
}

func (s *step) stage() Stage {
	switch {
	case s.phase == Committing || s.phase == Running:
		return StageRunning
	case s.phase.Starting():
		return StageStarting
	case s.phase < Finished:
		return StageEnding
	}
	return StageFinished
}

// storage returns the effects that bring a changed step's saved state and history up to
// date.
func (j *Job) storage(s *step) (effects []Effect) {
	key, done := s.Record.Key, s.phase == Done
	if s.needsSave && (!done || s.Announced) {
		effects = append(effects, Effect{key, Save{State: j.saved(s), Confirm: s.phase == SavingPids || s.phase == Committing}})
	}
	if s.Announced && (s.needsSave || done) {
		effects = append(effects, Effect{key, Archive{State: j.saved(s), Released: done}})
	} else if done && s.Anchor != (ProcessID{}) {
		effects = append(effects, Effect{key, Forget{}})
	}
	return effects
}

func (j *Job) saved(s *step) SavedStep {
	saved := SavedStep{Phase: s.stage(), StepState: s.StepState}
	if saved.Record.State = s.state(); s == j.main {
		saved.Job = &SavedJob{Clock: j.clock, HadSteps: j.hadSteps, SampledPeakBytes: j.usage.MemorySampledPeakBytes}
		saved.NextStep, saved.Scheduled = j.nextNumber, j.scheduled
	}
	return saved
}

// load is the reverse of saved, except that it does not set the phase.
func (j *Job) load(saved SavedStep) *step {
	s := j.add(saved.StepState)
	if s == j.main {
		own := cmp.Or(saved.Job, &SavedJob{Clock: saved.Clock, HadSteps: true})
		j.clock, j.hadSteps, j.usage.MemorySampledPeakBytes = own.Clock, own.HadSteps, own.SampledPeakBytes
		j.nextNumber, j.scheduled = saved.NextStep, saved.Scheduled
	}
	return s
}
