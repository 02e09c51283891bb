package job

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
)

// A Phase is how far a step has got. Most phases ask for one action, and end with its answer.
type Phase int

// The phases, in order. A start that fails goes to Undoing, and from there to Done.
const (
	Reserving  Phase = iota // the ledger gives it CPUs and devices
	Spawning                // its anchor is started
	SavingPids              // every pid is saved
	Opening                 // its scope is made
	Limiting                // its limits are set, and the OOM counters read before any task is there
	Forking                 // the anchor forks the tasks of a detached step
	Moving                  // the held tasks are moved in
	Committing              // it is saved as running
	Undoing                 // all that a failed start has made is removed

	Running

	Warning    // it is thawed, and gets SIGTERM
	Grace      // it may empty by itself
	Killing    // it gets SIGKILL until it is empty
	Counting   // its counters are read for the last time
	Removing   // its payload is removed
	Collecting // it waits for the exit statuses from the tasks' parent
	Draining   // a main step waits for the job's other steps, and then reads the job's counters

	Finished  // its record is final, and a hook may be owed
	Releasing // its anchor is ended, and its scope released
	Done
)

// Starting reports whether the command has not yet been allowed to run. The start may still
// fail.
func (p Phase) Starting() bool { return p < Running }

// mayWork reports whether the step's processes have been released, and not yet killed.
func (p Phase) mayWork() bool { return p >= Running && p <= Grace }

// A failed action is tried again after a pause that doubles between these bounds.
const (
	firstRetry = 100 * time.Millisecond
	lastRetry  = 2 * time.Second
)

func (j *Job) enter(s *step, phase Phase) {
	s.phase, s.due, s.retryAt = phase, true, 0
	j.publish(s)
}

// retryWithBackoff goes back to a phase whose action failed for an outside reason, such as a
// shortage of descriptors or a systemd that does not answer.
func (j *Job) retryWithBackoff(s *step, phase Phase, what string, err error) {
	j.enter(s, phase)
	s.retryAt = j.now.Mono + min(firstRetry<<min(s.failures, 8), lastRetry)
	// Log only the 1st, 2nd, 4th and 8th failure, and so on.
	if s.failures++; s.failures&(s.failures-1) == 0 {
		j.do(s, Log{"cannot " + what + " yet", err})
	}
}

// actions has the action of each phase. It is taken once, as soon as mustWait allows.
var actions = [Done + 1]func(*Job, *step){
	Reserving:  (*Job).reserve,
	Spawning:   askFor(Spawn{}),
	SavingPids: (*Job).save,
	Opening:    (*Job).openScope,
	Limiting:   (*Job).setLimits,
	Forking:    askFor(ForkTasks{}),
	Moving:     func(j *Job, s *step) { j.move(s, s.Tasks, j.hasOwnCPUs(s)) },
	Committing: (*Job).commit,
	Undoing:    askFor(Undo{}),
	Warning:    (*Job).warn,
	Grace:      askFor(AwaitEmpty{}),
	Killing:    (*Job).kill,
	Counting:   (*Job).count,
	Removing:   askFor(Remove{}),
	Collecting: func(j *Job, s *step) { j.enter(s, Draining) },
	Draining:   (*Job).countJob,
	Finished:   (*Job).runRecoveredHook,
	Releasing:  askFor(Release{}),
}

func askFor(action Action) func(*Job, *step) { return func(j *Job, s *step) { j.do(s, action) } }

// proceed takes the action of a step's phase, unless that is done or must wait.
func (j *Job) proceed(s *step) {
	if !s.due || !j.reached(s, s.retryAt) || j.mustWait(s) {
		return
	}
	s.due, j.unsettled = false, true
	if s.phase < Undoing && s.Record.Ending != nil {
		j.failStart(s, api.Errorf(api.WrongState, "%s was ended while it started (%s)", s.Record.ID, s.Record.Ending.Cause))
	} else if act := actions[s.phase]; act != nil {
		act(j, s)
	}
}

// mustWait reports whether a phase's action has to be put off. Killing never is, because a
// kill must not wait for another effect.
func (j *Job) mustWait(s *step) bool {
	switch s.phase {
	case Opening:
		return s.Record.Ending == nil && s != j.main && j.resize.done < s.start.resize
	case Warning:
		// A freeze or a move that is under way must finish first. Otherwise it could take
		// effect after the thaw and the SIGTERM.
		return s.warning || j.suspender(s) != nil || (s.changing && j.change.update == nil)
	case Counting:
		// Wait for everything that acts on the payload. Once the payload is removed, a new
		// step can reuse its name.
		return s.warning || s.changing || s.start != nil
	case Collecting:
		return len(s.Tasks) > 0 && !s.StatusesReported && !s.parentGone && !j.reached(s, s.giveUpAt)
	case Draining:
		return s == j.main && slices.ContainsFunc(j.steps[1:], func(other *step) bool { return other.phase != Undoing && !other.Announced })
	case Finished:
		return s.stuckHookRunning
	case Releasing:
		// A resize must finish first. If it reached systemd after the slice has gone, the next
		// job with that id would get the limit.
		return s == j.main && (len(j.steps) > 1 || j.resize.asked != j.resize.done)
	}
	return false
}

// runClocks starts or stops the clocks. A step's clock runs while its processes can run, and
// the job's clock runs while any step's does.
func (j *Job) runClocks(s *step) {
	works := func(s *step) bool { return s.stage() != StageStarting && !s.Counted && !s.frozen }
	if s.Clock.set(works(s), j.now.Mono) {
		j.save(s)
	}
	if j.clock.set(slices.ContainsFunc(j.steps, works), j.now.Mono) {
		j.save(j.main)
	}
}

// reached reports whether a moment has come. If not, it arranges for the step's timer to
// fire then. Every deadline is tested through this function, so none can lack a timer.
func (j *Job) reached(s *step, at time.Duration) bool {
	if at > j.now.Mono {
		s.wakeAt = min(at, cmp.Or(s.wakeAt, at))
	}
	return at <= j.now.Mono
}

// timeLeft returns what is left of a step's time limit, and whether its clock is running.
// For the main step, it uses the job's limit and clock. The result means nothing for a step
// without a limit.
func (j *Job) timeLeft(s *step) (left time.Duration, runs bool) {
	clock, now := s.Clock, j.now.Mono
	if s == j.main {
		clock = j.clock
	}
	return min(quantity.Duration(s.Own.TimeUSec)-clock.Elapsed(now), math.MaxInt64-now), clock.Since != nil
}

// outOfTime reports whether a step, or for the main step the job, has used up its time limit.
func (j *Job) outOfTime(s *step) bool {
	left, runs := j.timeLeft(s)
	return s.Own.TimeUSec != nil && (left <= 0 || (runs && j.reached(s, j.now.Mono+left)))
}

// warnOfTimeLimit sends a step's --signal once, ahead of the earlier of its own limit
// and its job's. A job without a command passes its --signal on to its steps.
func (j *Job) warnOfTimeLimit(s *step) {
	warning := s.Own.Signal
	if len(j.main.Tasks) == 0 {
		warning = cmp.Or(warning, j.main.Own.Signal)
	}
	if warning == nil || s.phase != Running || s.frozen || len(s.Tasks) == 0 {
		return
	}
	due, before := false, quantity.Duration(&warning.BeforeUSec)
	for _, limited := range []*step{s, j.main} {
		// Ignore a limit that is shorter than the warning time, because the signal would hit a
		// program that has just started.
		if left, _ := j.timeLeft(limited); quantity.Duration(limited.Own.TimeUSec) > before {
			due = j.reached(s, j.now.Mono+left-before) || due
		}
	}
	// If an update raises the limit, Signalled is cleared, so that the signal is sent again.
	if due != s.Signalled {
		s.Signalled = due
		if j.save(s); due {
			j.do(s, SignalTasks{warning.Number})
		}
	}
}

// checkDeadlines acts on the deadlines that have passed. It works from the step's state, and
// not from which timer fired. So a timer that is early, late, or lost in a restart does no
// harm.
func (j *Job) checkDeadlines(s *step) {
	if s.phase >= Running && s.phase < Finished && j.outOfTime(s) {
		j.end(s, reason{cause: api.EndTimeLimit})
	}
	j.warnOfTimeLimit(s)
	j.followStragglers(s)
	// Answer a start by its deadline, even if its undoing or the release of its detached
	// tasks hangs.
	if s.start != nil && s.phase >= Undoing && j.reached(s, s.start.Deadline) {
		j.answerStart(s)
	}
	switch {
	case s.phase == Opening && s.due && j.reached(s, s.start.Deadline):
		j.failStart(s, ErrBusy)
	case (s.phase == Warning || s.phase == Grace) && j.reached(s, s.KillAt):
		j.enter(s, Killing)
	case s.awaitsStuck() && j.reached(s, s.stuckAt):
		s.stuckChecked = true
		j.do(s, GatherEvidence{})
	case s.phase == Draining && s == j.main:
		j.shareStuck()
	case (s.phase == Finished || s.phase == Releasing) && !s.Announced && j.reached(s, s.giveUpAt):
		j.announceFinished(s)
	}
}

func (TimerFired) apply(_ *Job, s *step) { s.timer = 0 }

// A Clock measures time without suspension, by readings of the monotonic clock.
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

// set starts or stops the clock, and reports whether that is a change.
func (c *Clock) set(running bool, now time.Duration) bool {
	if running == (c.Since != nil) {
		return false
	}
	if c.Before, c.Since = c.Elapsed(now), nil; running {
		c.Since = &now
	}
	return true
}
