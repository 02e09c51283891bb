package job

import (
	"math"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

// standInGrace is the grace for the steps of a job whose main step's saved state is lost.
const standInGrace = 2 * time.Second

// Found is a saved step, and what has happened to it while no manager was running.
type Found struct {
	Saved  SavedStep
	Frozen bool
	// Unwatched says that a process may have left the step without being noticed.
	Unwatched bool
	// Exit is set if it has tasks, and all have exited.
	Exit *TasksExited
}

// Every action can be repeated, so each step goes back to the first phase of its stage.
func (e Recovered) apply(j *Job, _ *step) {
	for _, found := range e.Steps {
		s := j.load(found.Saved)
		switch found.Saved.Phase {
		case StageStarting:
			j.enter(s, Undoing)
			continue
		case StageFinished:
			s.giveUpAt, s.needsSave = j.now.Mono+releaseTimeout, s.Announced
			j.enter(s, Finished)
		default:
			j.recoverLive(s, found)
		}
		if number, numbered := j.number(s); numbered {
			j.nextNumber = max(j.nextNumber, number+1)
		}
	}
	j.resize.wanted++
	j.endOtherSteps(nil)
}

func (j *Job) recoverLive(s *step, found Found) {
	s.frozen = found.Saved.Record.State == api.Suspended
	if j.main.Record.Ending == nil && s.Record.Ending == nil {
		s.Record.Limits = j.inForce(s) // The job's updated limits may have been saved without this step's record.
	}
	if found.Unwatched && !s.Counted {
		j.doubtEscapes(s)
	}
	j.enter(s, Running)
	j.do(s, Supervise{})
	if s.ForkedByAnchor() {
		j.do(s, ReleaseTasks{})
	}
	if why := s.Record.Ending; why != nil && s.Counted {
		j.enter(s, Killing)
	} else if why != nil && s.Warned {
		j.enter(s, Grace)
	} else if why != nil {
		j.enter(s, Warning)
	}
	FreezerRead{found.Frozen}.apply(j, s)
	// Apply the exit before the deadlines are checked. Tasks that have exited must not be
	// reported as timed out because their limit has passed since.
	if found.Exit != nil {
		found.Exit.apply(j, s)
	}
	switch halfFrozen := s.SuspendedBy != nil && !s.frozen; {
	case s.phase == Warning && j.now.Mono < s.KillAt:
		j.thawForSIGTERM(s, j.actor(reason{cause: s.Record.Ending.Cause, by: s.Record.Ending.UID}))
	case s.phase == Running && halfFrozen:
		// A suspension that was never confirmed is rolled back, and its caller asks again.
		j.waiting = append(j.waiting, waiter{rollBack{Request{Deadline: math.MaxInt64}}, s})
	case halfFrozen:
		s.SuspendedBy = nil
	}
	if s.Attempted != nil && s.phase == Running {
		j.waiting = append(j.waiting, waiter{restore{Request{Deadline: math.MaxInt64}}, s})
	}
}

// rollBack is the job's own request to thaw one step.
type rollBack struct{ Request }

// StandIn makes up a main step for steps whose real main step has lost its saved state. The
// job's limits and clock are then unknown, so the job is ended and cleaned up in the usual
// way.
func StandIn(now Instant, orphans []SavedStep) SavedStep {
	some := orphans[0].Record
	main := StepState{
		JobKey: orphans[0].JobKey, Own: some.Limits, KillAt: now.Mono + standInGrace,
		Record: api.Record{
			ID: some.Job + "." + api.MainStep, Job: some.Job, Step: api.MainStep, Key: orphans[0].JobKey, UID: some.UID,
			Started: now.Wall, Ending: &api.Ending{Cause: api.EndAnchorLost, At: now.Wall}, Limits: some.Limits,
			Pids: []int{}, Gres: []api.Resource{}, Unenforced: []string{}, Mode: some.Mode, Placement: some.Placement,
		},
	}
	for _, orphan := range orphans {
		main.Record.Gres = append(main.Record.Gres, orphan.Record.Gres...)
	}
	return SavedStep{Phase: StageEnding, StepState: main}
}

// EndedByReboot returns the final record of a step from an earlier boot. Nobody
// knows when it ended, so its end is the moment at which the loss is noticed.
func EndedByReboot(now Instant, saved SavedStep) api.Record {
	record := saved.Record
	if record.Ending == nil {
		record.Ending = &api.Ending{Cause: api.EndReboot, At: now.Wall}
	}
	if !saved.Counted && saved.Judge.Verdict.Kills == 0 {
		record.OOM = nil
	}
	if !saved.Counted && len(record.Escaped) == 0 {
		record.Escaped = nil
	}
	record.ExitCode, record.Signal = Outcome(saved.Statuses)
	record.State, record.Ended = Verdict(record), &now.Wall
	return record
}
