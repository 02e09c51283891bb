package job

import (
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/access"
)

// LeastStuckAfter is the floor of --stuck-after. Even a healthy process takes a moment to die.
const LeastStuckAfter = time.Second

// StuckAfter returns how long a step with these limits may survive SIGKILL before it can be stuck.
func StuckAfter(limits api.Limits) time.Duration {
	return max(LeastStuckAfter, quantity.Duration(limits.StuckAfterUSec))
}

// awaitsStuck reports whether a step has yet to be checked for being stuck, which happens if
// its payload still exists at stuckAt.
func (s *step) awaitsStuck() bool {
	return s.phase >= Killing && s.phase <= Removing && s.stuckAt != 0 && !s.stuckChecked
}

// A stuck step stays in its phase, and finishes as soon as its processes die.
//
// Any user can give a short --stuck-after. So until the site's configured time has passed, a
// step is stuck only if a thread is blocked in the kernel, and not if it is merely slow to
// free its memory. The site's hook may drain the node, so it also waits for the site's time,
// unless the job belongs to root or to the manager's user.
func (e EvidenceGathered) apply(j *Job, s *step) {
	if s.phase > Removing {
		return
	}
	survived := j.now.Mono - s.killedAt
	overdue := survived >= e.SiteStuckAfter
	blocked := slices.ContainsFunc(e.Tasks, func(task api.StuckTask) bool { return task.State != nil && *task.State == "D" })
	if !s.Record.StuckItself() && (overdue || blocked) {
		s.Record.Stuck = &api.StuckReport{Since: j.now.Wall, Step: s.Record.ID, Tasks: e.Tasks}
		j.save(s)
		j.announce(s, api.EventStepStuck)
	}
	if owner := (access.Caller{UID: s.Record.UID}); overdue || (s.Record.StuckItself() && owner.ActsAs(j.traits.ManagerUID)) {
		j.runStuckHook(s)
	} else {
		s.stuckAt, s.stuckChecked = s.killedAt+min(2*survived, e.SiteStuckAfter), false
	}
}

// shareStuck marks a job as stuck if its main step is waiting for a stuck step.
func (j *Job) shareStuck() {
	if j.main.Record.Stuck != nil {
		return
	}
	if at := slices.IndexFunc(j.steps, func(s *step) bool { return s.state() == api.Stuck }); at >= 0 {
		j.main.Record.Stuck = j.steps[at].Record.Stuck
		j.save(j.main)
		j.announce(j.main, api.EventStepChanged)
	}
}

func (j *Job) runStuckHook(s *step) {
	if !s.StuckHookBegun {
		s.StuckHookBegun, s.stuckHookRunning = true, true
		j.save(s)
		j.do(s, RunHook{Record: j.view(s).Record})
	}
}

// OwesRecoveredHook reports whether the stuck hook has been started for the step, and the
// recovered hook has yet to run.
func (s StepState) OwesRecoveredHook() bool { return s.StuckHookBegun && !s.RecoveredHookDone }

func (j *Job) runRecoveredHook(s *step) {
	if s.OwesRecoveredHook() {
		j.do(s, RunHook{Record: s.Record, Recovered: true})
	} else {
		j.enter(s, Releasing)
	}
}

func (e HookRan) apply(j *Job, s *step) {
	if s.stuckHookRunning = false; e.Recovered {
		s.RecoveredHookDone = true
		j.save(s)
		j.enter(s, Releasing)
	}
}
