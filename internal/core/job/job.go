// Package job is the life of one job and its steps, as a state machine.
//
// It does no I/O and reads no clock. Its caller, the shell, passes each event
// to [Job.Apply], carries out the effects that come back, and passes their
// answers in as further events.
//
// To follow a step from its request to its record, read in this order:
//
//	phase.go    the phases, and the one action that each waits for
//	start.go    from the request until the command runs
//	observe.go  what is learnt about a running step
//	end.go      from the reason for an end until the step is empty and counted
//	finish.go   the verdict, the announcement and the release
//
// stragglers.go and stuck.go have the two ways in which an end can be slow.
// containment.go has what keeps a job's files and processes together.
// change.go and update.go have the requests that change a running job, and
// recover.go carries on from what saved.go has kept.
package job

import (
	"slices"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/access"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
	"github.com/stepmgr/stepmgr/oomd"
)

// An Instant is a reading of both clocks. All decisions use Mono, because all managers of
// one boot share that clock and nobody can set it. Wall only goes into records.
type Instant struct {
	Mono time.Duration
	Wall time.Time
}

// Steady returns Mono as a time, for package oomd.
func (i Instant) Steady() time.Time { return time.Unix(0, int64(i.Mono)) }

// Traits are what a job needs to know of its manager and its placement.
type Traits struct {
	// Mode and Placement are for the record.
	Mode, Placement string
	// ManagerUID is the manager's user, who alone can freeze its units through systemd.
	ManagerUID uint32
	// AnswerFirst lets "stepmgr run" return while its empty units are being released.
	AnswerFirst bool
	// SharedCap says that one cgroup above all jobs has a limit that keeps them out of the
	// reserved memory.
	SharedCap bool
	// InSlurm says that the job has its resources from a step of Slurm, and not from the node.
	InSlurm   bool
	Abilities Abilities
}

// A Job is a set of limits and the steps under them. It begins and ends with its main step,
// which has the job's record and limits. The job has a clock of its own, and its limits
// apply until its last step is empty.
type Job struct {
	traits Traits
	// clock runs while any step has processes that are not frozen.
	clock Clock
	// usage is needed only once the job has had steps besides main, which hadSteps records.
	usage    api.Usage
	hadSteps bool
	// nextNumber is the number for the next unnamed step. scheduled says that an outside
	// scheduler numbers the job's steps, so that ours need a prefix.
	nextNumber int
	scheduled  bool

	// lastOOMKill is when a kill was last seen in any of its steps.
	lastOOMKill time.Duration

	main *step
	// steps are in order of admission, main first.
	steps         []*step
	byKey, byName map[string]*step

	// waiting are the requests that wait for their turn, and change is the one under way.
	waiting []waiter
	change  *change
	resize  resize

	// These last for one call of Apply.
	now     Instant
	touched []*step
	effects []Effect
	// unsettled says that something has changed since the last round of settle began.
	unsettled bool
}

// A step is live from its admission until its scope has been released.
type step struct {
	StepState
	phase Phase
	// due says that the phase's action has not been requested yet. It must not be requested
	// before retryAt.
	due      bool
	retryAt  time.Duration
	failures int
	// giveUpAt is when the step stops waiting for the tasks' statuses, or for the release of
	// its units.
	giveUpAt time.Duration

	// start is the request, until it has been answered.
	start        *starting
	warnings     []string
	commandBytes int
	// frozen is the state of the freezer, as last read from the kernel.
	frozen bool
	// freezeFailed says that the manager's last freeze failed. If the step is frozen
	// nevertheless, systemd has frozen it.
	freezeFailed bool
	// changing says that the change under way acts on this step.
	changing bool
	detector oomd.Detector
	// heldBytes is the last sample of memory, and savedPeak the highest that was saved.
	heldBytes, savedPeak uint64

	// exit is set once all tasks have exited, which may be before the end begins.
	exit *TasksExited
	// parentGone says that the tasks' parent will report no statuses.
	parentGone bool
	// thawFor is the user who has ended the step while it was suspended, and on whose behalf
	// it is to be thawed for its SIGTERM.
	thawFor *access.Caller
	// These say that a Warn, or the stuck hook, is under way.
	warning, stuckHookRunning bool
	// refilled says that a process may have arrived after the kill.
	refilled   bool
	stragglers stragglerWait
	// oomHits is the last sum of the OOM hits in the step and its job. unansweredAt is the
	// time of the first hit that has not led to a kill.
	oomHits      uint64
	unansweredAt time.Duration
	// jobHitsAtStart is the number of hits of the job's memory limit when the step started.
	// It is set only as long as no other step has had processes at the same time, so that
	// each later hit must be this step's.
	jobHitsAtStart *uint64
	// killedAt is the time of the first SIGKILL. If the step is not empty by stuckAt, it may
	// be stuck.
	killedAt, stuckAt time.Duration
	stuckChecked      bool

	// timer is when the shell's timer is set to send TimerFired, and wakeAt is when it should
	// be. The value 0 means never.
	timer, wakeAt time.Duration
	// These say what the current call of Apply still has to do for the step.
	isTouched, needsSave, needsPublish bool
}

// New returns a job whose first event must be Start or Recovered.
func New(traits Traits) *Job {
	return &Job{traits: traits, byKey: map[string]*step{}, byName: map[string]*step{}}
}

// Done reports whether nothing is left of the job.
func (j *Job) Done() bool { return len(j.steps) == 0 }

// Apply takes an event about the step with a key, and returns what to do about
// it, in order. The key is empty for Start and Recovered. A request about a whole
// job has the key of its main step.
func (j *Job) Apply(now Instant, key string, e Event) []Effect {
	j.now = now
	// Touch the main step first, so that it is saved first. If the manager dies between two
	// saves, recovery passes the job's end on to its other steps.
	j.touch(j.main)
	if s := j.byKey[key]; s != nil || key == "" {
		e.apply(j, s)
		j.touch(s)
	} else if r, isRequest := e.(RequestEvent); isRequest {
		j.reply(r.Header(), ErrGone)
	}
	j.settle()
	return j.flush()
}

// touch adds a step to those that settle examines.
func (j *Job) touch(s *step) {
	if s != nil && !s.isTouched {
		s.isTouched, j.touched = true, append(j.touched, s)
	}
}

// publish marks a step's view to be replaced. save also marks the step to be saved.
func (j *Job) publish(s *step) { s.needsPublish, j.unsettled = true, true; j.touch(s) }
func (j *Job) save(s *step)    { s.needsSave = true; j.publish(s) }

func (j *Job) do(s *step, action Action) {
	j.effects = append(j.effects, Effect{s.Record.Key, action})
}

// answer replies to a request. The requests that the job makes itself have no ID, and get no
// reply.
func (j *Job) answer(r Request, reply Reply) {
	if reply.To = r.ID; r.ID != 0 {
		j.effects = append(j.effects, Effect{Action: reply})
	}
}

func (j *Job) reply(r Request, err error) { j.answer(r, Reply{Err: err}) }

func (j *Job) announce(s *step, kind api.EventType) {
	event := api.Event{Type: kind, Time: j.now.Wall, ID: s.Record.ID, Record: j.view(s).At(j.now.Mono)}
	if kind == api.EventJobNew || kind == api.EventJobFinished {
		event.ID = s.Record.Job
	}
	j.do(s, Announce{event})
}

// settle does everything that has become possible. One step's progress can unblock another
// step or a waiting request, so it repeats until nothing changes.
func (j *Job) settle() {
	for j.unsettled = j.main != nil; j.unsettled; {
		j.unsettled = false
		for _, s := range j.touched {
			s.wakeAt = 0 // Each round computes the deadlines anew, so only those of the last round get a timer.
		}
		j.serveWaiting()
		// A step that proceeds may touch others.
		for i := 0; i < len(j.touched); i++ {
			j.runClocks(j.touched[i])
			j.checkDeadlines(j.touched[i])
			j.proceed(j.touched[i])
		}
		j.resizeJob()
	}
}

// flush returns the effects: first the saves, then the views, and then all others. So a
// decision is saved before anyone sees it or acts on it.
func (j *Job) flush() []Effect {
	var saves, views []Effect
	for _, s := range j.touched {
		if s.needsPublish {
			saves = append(saves, j.storage(s)...)
			reserving := s.phase == Reserving || (s.changing && j.change.reserving)
			views = append(views, Effect{s.Record.Key, Publish{j.view(s), j.holding(s), reserving}})
		}
		if s.wakeAt != s.timer {
			s.timer = s.wakeAt
			j.do(s, SetTimer{s.wakeAt})
		}
		s.wakeAt, s.isTouched, s.needsSave, s.needsPublish = 0, false, false, false
	}
	effects := slices.Concat(saves, views, j.effects)
	j.touched, j.effects = j.touched[:0], nil
	return effects
}

func (j *Job) add(state StepState) *step {
	s := &step{StepState: state}
	if s.Record.Step == api.MainStep {
		j.main = s
	}
	for _, arg := range s.Record.Command {
		s.commandBytes += sizeInJSON(arg) + len(`"",`)
	}
	j.steps = append(j.steps, s)
	j.byKey[s.Record.Key], j.byName[s.Record.Step] = s, s
	return s
}

// remove frees a step's name.
func (j *Job) remove(s *step) {
	j.enter(s, Done)
	j.steps = slices.DeleteFunc(j.steps, func(other *step) bool { return other == s })
	delete(j.byKey, s.Record.Key)
	if j.byName[s.Record.Step] == s {
		delete(j.byName, s.Record.Step)
	}
	j.resize.wanted++
}

// name is a step's id, or for the main step the job's.
func (s *step) name() string { return strings.TrimSuffix(s.Record.ID, "."+api.MainStep) }

// inForce returns the lower of a step's limits and its job's, without those that could not
// be set.
func (j *Job) inForce(s *step) api.Limits {
	effective := limits.Effective(s.Own, j.main.Own)
	for _, flag := range s.Record.Unenforced {
		effective = limits.Without(effective, limits.ResourceOf(flag))
	}
	return effective
}

// withAnchors returns the limits for the job's slice. It raises the limit on pids by the
// number of anchors, which are in the slice but must not count against the user.
func (j *Job) withAnchors(job api.Limits) cgroup.Limits {
	kernel := limits.Kernel(job)
	if kernel.Pids != nil {
		kernel.Pids = new(min(*kernel.Pids+uint64(len(j.steps)), limits.MaxPids))
	}
	return kernel
}
