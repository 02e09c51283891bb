package job

import (
	"cmp"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/access"
)

// A reason is why a step is to end.
type reason struct {
	cause api.EndCause
	// by is who asked for it, if anyone did.
	by *uint32
	// grace replaces the step's own grace, and within is an upper bound on the grace.
	grace, within *time.Duration
}

var noGrace = new(time.Duration(0))

func (e Cancel) apply(j *Job, s *step) {
	err := j.mayGiveGrace(e.Caller, s, e.Grace)
	if err == nil {
		j.end(s, reason{cause: api.EndCancel, by: &e.Caller.UID, grace: e.Grace})
	}
	j.reply(e.Request, err)
}

func (j *Job) mayGiveGrace(c access.Caller, s *step, grace *time.Duration) error {
	if s.phase != Running || grace == nil || *grace <= quantity.Duration(s.Record.Limits.GraceUSec) {
		return nil
	}
	return c.MayControl(s.Record.ID, s.Controller, "give a longer --grace")
}

func (e Finish) apply(j *Job, s *step) {
	err := j.mayGiveGrace(e.Caller, s, e.Grace)
	switch {
	case !e.Caller.ActsAs(s.Requester):
		err = api.Errorf(api.AccessDenied, "only the creator of %s, and root, may say how it ended; use \"stepmgr cancel\"", s.name())
	case len(s.Tasks) > 0:
		err = api.Errorf(api.InvalidArgument, "%s has a command of stepmgr's, and ends with that; use \"stepmgr cancel\"", s.name())
	case len(e.Exit.Statuses) > api.MaxTasks:
		err = api.Errorf(api.TooMany, "a step has at most %d exit statuses; give the highest alone", api.MaxTasks)
	case err == nil:
		j.noteExit(s, e.Exit)
		j.end(s, reason{cause: api.EndExit, by: &e.Caller.UID, grace: e.Grace})
	}
	j.reply(e.Request, err)
}

func (e SupervisorSilent) apply(j *Job, s *step) {
	if s.Record.Step == api.ExternStep {
		e.Exit.Statuses = []uint32{0} // The extern step has no command, so the exit status of its placeholder means nothing.
	}
	j.noteExit(s, e.Exit)
	j.end(s, reason{cause: api.EndExit})
}

func (e EndedOutside) apply(j *Job, s *step) {
	why := reason{cause: e.Cause}
	if e.Cause == api.EndKilled || e.Cause == api.EndSlurmStep {
		why.grace = noGrace
	}
	s.parentGone = s.parentGone || (e.Cause == api.EndClientGone && !s.Relayed)
	j.end(s, why)
}

func (e TasksExited) apply(j *Job, s *step) {
	j.noteExit(s, e)
	// If systemd stops the scope, its SIGTERM can end the tasks before we hear of the stop.
	// So ask systemd before recording the cause.
	if s.phase == Running {
		j.do(s, CheckStopping{})
	}
}

func (e StopChecked) apply(j *Job, s *step) {
	if e.Stopping {
		j.end(s, reason{cause: api.EndSystemdStop})
	} else {
		j.awaitStragglers(s)
	}
}

func (j *Job) noteExit(s *step, exit TasksExited) {
	s.exit = &exit
	if len(s.Statuses) == 0 && s.phase < Finished {
		s.Statuses = exit.Statuses
		if s.phase > Running && len(s.Tasks) == 0 {
			j.save(s) // The step has no tasks of ours, so the next manager could not get the statuses again.
		}
	}
}

// end begins a step's end. The first reason is the one that is recorded. A later reason can
// only make the SIGKILL come sooner.
func (j *Job) end(s *step, why reason) {
	// While a step is being saved as running, its start can no longer be undone. The end has
	// to come after that save.
	if s.phase >= Finished || s.phase == Committing {
		return
	}
	first := s.Record.Ending == nil
	if first {
		j.noteCause(s, why)
	}
	if j.touch(s); s.phase.Starting() {
		return // proceed sees the Ending, and undoes the start.
	}
	grace := *cmp.Or(why.grace, new(quantity.Duration(s.Record.Limits.GraceUSec)))
	grace = min(grace, *cmp.Or(why.within, &grace))
	if why.cause == api.EndSystemdStop {
		// Stay within the scope's stop timeout. After that, systemd would kill the anchor, and
		// the counters would be lost with the scope.
		grace = min(grace, *cmp.Or(s.StopGrace, &grace))
	}
	// If the tasks exit during a long grace, the step's other processes still get the rest of
	// it.
	if !first && why.cause == api.EndExit {
		return
	}
	if !j.thawForSIGTERM(s, j.actor(why)) {
		grace = 0
	}
	if !first && j.now.Mono+grace >= s.KillAt {
		return
	}
	s.KillAt = j.now.Mono + grace
	j.save(s)
	if first {
		j.enter(s, s.firstPhaseOfEnd())
		j.announce(s, api.EventStepChanged)
	}
	// Abort a freeze that is under way, because one that hangs would delay the SIGTERM. This
	// cannot undo a suspension by root: unless root ends such a step, it gets no grace and is
	// killed without being thawed.
	if s.changing && j.change.freezing > 0 {
		j.do(s, AbortFreeze{})
	}
	if s == j.main {
		j.endOtherSteps(why.by)
	}
}

// firstPhaseOfEnd skips the SIGTERM and the grace if the step is known to be empty, as most
// steps are. The phase Killing still confirms that it is empty.
func (s *step) firstPhaseOfEnd() Phase {
	if s.exit != nil && s.exit.Empty && !s.refilled && !s.changing && s.thawFor == nil {
		return Killing
	}
	return Warning
}

func (j *Job) noteCause(s *step, why reason) {
	s.Record.Ending = &api.Ending{Cause: why.cause, At: j.now.Wall}
	// If the tasks have already exited, record "exit" as the cause.
	if s.exit != nil && !s.mayHaveCausedExit(why.cause) {
		if !s.cutsStragglersShort(why.cause) {
			s.Record.Ending.Cause = api.EndExit
		}
		s.Record.Stragglers, s.Record.StragglerSample = s.exit.Stragglers, s.exit.Sample
		s.Record.StragglersWorking = s.exit.Stragglers > 0 && s.stragglers.Working
	}
	if s.Record.Ending.Cause == api.EndCancel {
		s.Record.Ending.UID = why.by
	}
}

// mayHaveCausedExit reports whether a cause that was reported after the tasks' exit may
// really have come first, and have made them exit.
func (s *step) mayHaveCausedExit(cause api.EndCause) bool {
	const sigkill = 9
	switch cause {
	case api.EndClientGone:
		return !s.StatusesReported
	case api.EndSlurmStep:
		// The guard sends SIGKILL. Attached tasks leave no status, because Slurm has killed their parent.
		return slices.Contains(s.Statuses, sigkill) || (len(s.Statuses) == 0 && s.Client != nil)
	}
	return cause == api.EndSystemdStop
}

// endOtherSteps passes a job's end on to its steps. None outlasts the job's grace.
func (j *Job) endOtherSteps(by *uint32) {
	if j.main.stage() != StageEnding {
		return
	}
	grace := max(0, j.main.KillAt-j.now.Mono)
	why := reason{cause: api.EndJobEnded, by: by, within: &grace}
	switch own := j.main.Record.Ending; own.Cause {
	case api.EndTimeLimit:
		why.cause = api.EndJobTimeLimit
	case api.EndCancel:
		why.cause, why.by, why.grace = own.Cause, own.UID, &grace
	case api.EndSystemdStop, api.EndSlurmStep:
		why.cause = own.Cause
	}
	for _, s := range j.steps[1:] {
		j.end(s, why)
	}
}

// actor returns the user on whose behalf a step is ended. If nobody asked for the end, that is the owner.
func (j *Job) actor(why reason) access.Caller {
	if why.cause == api.EndSystemdStop {
		return access.Caller{UID: j.traits.ManagerUID}
	}
	return access.Caller{UID: *cmp.Or(why.by, &j.main.Record.UID)}
}

// suspender returns the user who keeps a step frozen, or nil.
func (j *Job) suspender(s *step) *uint32 {
	switch {
	case s.thawFor != nil || !s.phase.mayWork():
		return nil
	case s.SuspendedBy == nil && s.frozen:
		return &j.traits.ManagerUID
	}
	return s.SuspendedBy
}

// thawForSIGTERM arranges for a suspended step to be thawed, so that it can act on its
// SIGTERM. It returns false if the actor may not resume the step, which must then be killed
// while frozen.
func (j *Job) thawForSIGTERM(s *step, actor access.Caller) bool {
	suspender := j.suspender(s)
	if suspender == nil {
		return true
	} else if actor.MayResume(s.Record.ID, suspender) != nil {
		return false
	}
	if s.thawFor = &actor; s.phase != Running {
		j.enter(s, Warning)
	}
	return true
}

func (j *Job) warn(s *step) {
	s.warning = true
	j.do(s, Warn{
		Thaw:     s.thawFor != nil,
		ThawUnit: s.thawFor != nil && s.thawFor.ActsAs(j.traits.ManagerUID),
		// A second SIGTERM tells many programs to skip their cleanup.
		Signal:         !s.Warned,
		UnlessStopping: s.Record.Ending.Cause == api.EndSystemdStop,
	})
}

func (e Warned) apply(j *Job, s *step) {
	s.warning = false
	switch {
	case s.phase != Warning:
	case e.Err != nil:
		j.retryWithBackoff(s, Warning, "send SIGTERM", e.Err)
	default:
		// A step that was empty got no signal, so there is nothing to save.
		wasEmpty := s.exit != nil && s.exit.Stragglers == 0 && !s.refilled
		if s.Warned = true; !wasEmpty || s.thawFor != nil {
			j.save(s)
		}
		// If the phase is due again, a thaw was granted while this Warn was under way, and
		// another Warn must carry it out.
		if !s.due {
			if s.thawFor != nil {
				s.thawFor, s.SuspendedBy = nil, nil
			}
			j.enter(s, Grace)
		}
	}
}

func (e Emptied) apply(j *Job, s *step) {
	if s.phase == Grace && e.Err != nil {
		j.retryWithBackoff(s, Grace, "wait for the step to empty", e.Err)
	} else if s.phase == Grace {
		j.enter(s, Killing)
	}
}

func (j *Job) kill(s *step) {
	if s.stuckAt == 0 {
		s.killedAt, s.stuckAt = j.now.Mono, j.now.Mono+StuckAfter(s.Record.Limits)
	}
	s.refilled = false
	j.do(s, Kill{})
}

func (e Killed) apply(j *Job, s *step) {
	if e.Err != nil {
		j.retryWithBackoff(s, Killing, "empty the step", e.Err)
	} else {
		j.enter(s, Counting)
	}
}

func (j *Job) count(s *step) {
	switch {
	case s.refilled:
		j.enter(s, Killing)
	case s.Counted:
		j.enter(s, Removing)
	default:
		j.do(s, ReadCounters{})
	}
}

func (e CountersRead) apply(j *Job, s *step) {
	if e.Err != nil {
		j.retryWithBackoff(s, Counting, "read the step's counters", e.Err)
		return
	}
	// If the counters cannot be read, the verdict is null, and never "no OOM".
	if e.OOM != nil {
		e.OOM.apply(j, s)
		s.noteHitWithoutKill(e.OOM.Report)
	} else if s.Judge.Verdict.Kills == 0 {
		s.Record.OOM = nil
	}
	if len(s.Statuses) == 0 {
		s.Statuses = e.Statuses
	}
	if e.Unwatched {
		j.doubtEscapes(s)
	}
	s.Record.Usage = finalUsage(s.Record.Usage, e.Usage)
	s.Record.PidsLimitHits, s.Record.SharedPidsLimitHits = e.PidsHits.Own, e.PidsHits.Above-min(e.PidsHits.Above, s.PidsHitsAbove)
	s.Counted, s.ClientDied = true, e.ClientDying
	j.save(s)
	j.enter(s, Removing)
}

func (e Removed) apply(j *Job, s *step) {
	if e.Err != nil {
		// A process has entered the payload since the kill. Kill it before trying rmdir again.
		j.retryWithBackoff(s, Killing, "empty the step", e.Err)
	} else {
		j.collect(s)
	}
}
