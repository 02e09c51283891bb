package job

import (
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/oomd"
)

// A Stage is as much of a step's phase as the next manager needs to know.
type Stage string

// The stages, in order.
const (
	StageStarting Stage = "starting"
	StageRunning  Stage = "running"
	StageEnding   Stage = "ending"
	// StageFinished means that the record is final, and only the scope is left to release.
	StageFinished Stage = "finished"
)

// A SavedStep is all that the next manager needs to carry on with a step. That of
// a main step has the job's own state too. Its JSON is format version 1, so a new
// field must have a zero value that is right for the state of earlier releases.
type SavedStep struct {
	Phase  Stage      `json:"phase"`
	Record api.Record `json:"record"`
	// Began is when the step was admitted, on the monotonic clock. It orders the
	// steps of one boot, and is 0 in the state of the first release.
	Began time.Duration `json:"began,omitempty"`
	// JobKey is the key of the job's main step.
	JobKey string `json:"job_key"`
	// Requester started the step. Controller may raise its limits and stop its clock.
	Requester  uint32 `json:"requester"`
	Controller uint32 `json:"controller"`
	// Own and Attempted are the step's terms, or in a main step the job's.
	Own       api.Limits  `json:"own_limits"`
	Attempted *api.Limits `json:"attempted_limits,omitempty"`

	// These are in a main step only. Without Job, the job's clock is that step's.
	Job       *SavedJob `json:"job,omitempty"`
	NextStep  int       `json:"next_step,omitempty"`
	Scheduled bool      `json:"scheduled,omitempty"`

	Anchor           ProcessID   `json:"anchor"`
	Tasks            []ProcessID `json:"tasks,omitempty"`
	Client           *ProcessID  `json:"client,omitempty"`
	Supervisor       *ProcessID  `json:"supervisor,omitempty"`
	Enclosed         []ProcessID `json:"enclosed,omitempty"`
	Statuses         []uint32    `json:"statuses,omitempty"`
	StatusesReported bool        `json:"statuses_reported,omitempty"`

	Clock             Clock          `json:"clock"`
	SuspendedBy       *uint32        `json:"suspended_by,omitempty"`
	KillAt            time.Duration  `json:"kill_at,omitempty"`
	StopGrace         *time.Duration `json:"stop_grace,omitempty"`
	Warned            bool           `json:"warned,omitempty"`
	Counted           bool           `json:"counted,omitempty"`
	ClientDied        bool           `json:"client_died,omitempty"`
	Judge             oomd.Judge     `json:"judge"`
	Announced         bool           `json:"announced,omitempty"`
	StuckHookBegun    bool           `json:"stuck_hook_begun,omitempty"`
	RecoveredHookDone bool           `json:"recovered_hook_done,omitempty"`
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

// storage returns what this call of Apply owes the step's saved state.
func (j *Job) storage(s *step) (effects []Effect) {
	add := func(action Action) { effects = append(effects, Effect{s.report.Key, action}) }
	switch {
	case !s.isTouched:
	case s.undone:
		add(Forget{})
	case s.needsSave && (s.phase != Done || s.announced):
		state := j.saved(s)
		add(Save{State: state, Confirm: s.phase == SavingPids || s.phase == Committing})
		if s.announced {
			add(Archive{State: state, Released: s.phase == Done})
		}
	case s.needsPublish && s.phase == Done && s.announced:
		add(Archive{State: j.saved(s), Released: true})
	}
	s.needsSave, s.undone = false, false
	return effects
}

func (j *Job) saved(s *step) SavedStep {
	t := j.termsOf(s)
	saved := SavedStep{
		Phase: s.stage(), Record: s.report, Began: s.began, JobKey: j.main.report.Key,
		Requester: s.requester, Controller: t.controller, Own: t.limits, Attempted: t.attempted,
		Anchor: s.anchor, Tasks: s.tasks, Client: s.client, Supervisor: s.supervisor, Enclosed: s.enclosed,
		Statuses: s.statuses, StatusesReported: s.statusesReported,
		Clock: s.clock, SuspendedBy: s.suspendedBy, KillAt: s.killAt, StopGrace: s.stopGrace,
		Warned: s.warned, Counted: s.counted, ClientDied: s.clientDied, Judge: s.judge,
		Announced: s.announced, StuckHookBegun: s.hooks.stuckBegun, RecoveredHookDone: s.hooks.recoveredDone,
	}
	if saved.Record.State = s.state(); s == j.main {
		saved.Job = &SavedJob{Clock: j.clock, HadSteps: j.hadSteps, SampledPeakBytes: j.usage.MemorySampledPeakBytes}
		saved.NextStep, saved.Scheduled = j.nextNumber, j.scheduled
	}
	return saved
}

// load is the reverse of saved, but for the phase.
func (j *Job) load(saved SavedStep) *step {
	s := &step{
		report: saved.Record, began: saved.Began, requester: saved.Requester, clock: saved.Clock,
		anchor: saved.Anchor, tasks: saved.Tasks, client: saved.Client, supervisor: saved.Supervisor, enclosed: saved.Enclosed,
		suspendedBy: saved.SuspendedBy, judge: saved.Judge, announced: saved.Announced,
		ending: ending{
			statuses: saved.Statuses, statusesReported: saved.StatusesReported, clientDied: saved.ClientDied,
			killAt: saved.KillAt, stopGrace: saved.StopGrace, warned: saved.Warned, counted: saved.Counted,
		},
		hooks: hookState{stuckBegun: saved.StuckHookBegun, recoveredDone: saved.RecoveredHookDone},
	}
	j.add(s)
	*j.termsOf(s) = terms{limits: saved.Own, attempted: saved.Attempted, controller: saved.Controller}
	if s == j.main {
		j.nextNumber, j.scheduled, j.clock, j.hadSteps = saved.NextStep, saved.Scheduled, saved.Clock, true
		if own := saved.Job; own != nil {
			j.clock, j.hadSteps, j.usage.MemorySampledPeakBytes = own.Clock, own.HadSteps, own.SampledPeakBytes
		}
	}
	return s
}
