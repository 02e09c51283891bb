package job

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/resources"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

const (
	// stopSlack is what systemd's stop timeout allows beyond a step's own deadlines.
	stopSlack = 15 * time.Second
	// undoTimeout is how long the caller of a failed start waits for the start to be undone.
	undoTimeout = 2 * time.Second
)

// starting is what a step needs only until its Start is answered.
type starting struct {
	Start
	enforcement
	// resize is the number of the resize that makes room for the step's anchor.
	resize int
	err    error
}

func (e Start) apply(j *Job, _ *step) {
	if j.main == nil {
		j.admit(e, api.MainStep)
	} else {
		j.waiting = append(j.waiting, waiter{e, j.main})
	}
}

// tryStart admits or refuses a step. It returns false if the request must wait, because
// another step of the same name is still starting or being released.
func (j *Job) tryStart(e Start) (served bool) {
	own, job := limits.Merge(api.Limits{}, e.Limits.Limits), j.main.Own
	err := cmp.Or(j.takesProcesses(j.main), e.Limits.Within(job), limits.Consistent(limits.Effective(own, job), e.Tasks))
	switch holder := j.byName[e.Name]; {
	case err != nil:
		j.reply(e.Request, err)
	case holder != nil && (holder.phase.Starting() || holder.Announced):
		return false
	case holder != nil:
		j.reply(e.Request, StillLive(holder.Record.ID))
	default:
		job := j.main.Record
		e.JobID, e.Owner, e.Label, e.Array, e.Attempt = job.Job, job.UID, cmp.Or(e.Label, job.Name), job.Array, job.Attempt
		name := e.Name
		for ; name == "" || j.byName[name] != nil; j.nextNumber++ {
			name = j.numberPrefix() + strconv.Itoa(j.nextNumber)
		}
		j.admit(e, name)
	}
	return true
}

// StillLive returns the error for a new job or step whose id belongs to a live one.
func StillLive(id string) error {
	return api.Errorf(api.Exists, "%s is still live; choose another name, or run \"stepmgr cancel %s\" first", id, id)
}

// takesProcesses returns an error if a step or job is suspended or ending, and so cannot
// take new processes.
func (j *Job) takesProcesses(s *step) error {
	switch name := s.name(); {
	case s.phase != Running:
		return api.Errorf(api.WrongState, "%s is ending and takes nothing new; start another job", name)
	case j.traits.InSlurm && s.frozen && j.main.frozen && s.SuspendedBy == nil:
		return ErrSuspendedBySlurm
	case j.suspender(s) != nil:
		return api.Errorf(api.WrongState, "%s is suspended and takes nothing new; run \"stepmgr resume %s\" first", name, name)
	}
	return nil
}

func (j *Job) numberPrefix() string {
	if j.scheduled {
		return "run"
	}
	return ""
}

// number returns the number that the job gave an unnamed step.
func (j *Job) number(s *step) (number int, numbered bool) {
	digits, prefixed := strings.CutPrefix(s.Record.Step, j.numberPrefix())
	number, err := strconv.Atoi(digits)
	return number, prefixed && err == nil
}

func (j *Job) admit(e Start, name string) {
	s := j.add(StepState{
		Began: j.now.Mono, Requester: e.Caller.UID, Controller: e.Caller.UID, Supervisor: e.Supervisor, Relayed: e.Relayed,
		Booking: e.Limits.Book(resources.Booking{Parent: e.Parent, PassedOnTime: e.PassedOnTime}),
		Record: api.Record{
			ID: e.JobID + "." + name, Job: e.JobID, Step: name, Key: e.Key, UID: e.Owner,
			Command: RecordedCommand(e.Command, MaxRecordedCommandBytes), Detached: e.Detached, Started: j.now.Wall,
			Name: e.Label, Notes: e.Notes, Directory: cutText(e.Directory, maxPathBytes),
			Submitted: e.Submitted, Priority: e.Priority, Array: e.Array, Attempt: e.Attempt,
			Pids: []int{}, Gres: []api.Resource{}, Unenforced: []string{},
			Mode: j.traits.Mode, Placement: j.traits.Placement,
		},
	})
	s.start = &starting{Start: e, enforcement: enforcement{bestEffort: e.BestEffort, bestEffortFor: e.BestEffortFor}}
	s.JobKey, s.Own = j.main.Record.Key, j.merge(s, api.Limits{}, e.Limits)
	if slices.Contains(j.main.Record.Unenforced, GresFlag) {
		s.Record.Unenforced = []string{GresFlag}
	}
	if j.traits.Abilities.SeesEscapes {
		s.Record.Escaped = []api.Escape{}
	}
	j.enter(s, Reserving)
}

// merge applies a request to a step's own limits. If no cgroup above all jobs protects the
// reserved memory, a job without a memory limit gets that cap as its own limit.
func (j *Job) merge(s *step, own api.Limits, request resources.Request) api.Limits {
	if own = limits.Merge(own, request.Limits); s == j.main && !j.traits.SharedCap {
		own.MemoryBytes = cmp.Or(own.MemoryBytes, request.Node.MemoryCap())
	}
	return own
}

func (j *Job) reserve(s *step) {
	if err := cmp.Or(limits.Consistent(j.inForce(s), s.start.Tasks), j.settleContainment(s)); err != nil {
		j.failStart(s, err)
		return
	}
	j.do(s, Reserve{resources.Claim{Holding: j.holding(s), Request: s.start.Limits}})
}

func (e Granted) apply(j *Job, s *step) {
	if s.phase != Reserving {
		j.updateGranted(e)
		return
	}
	if e.Err != nil {
		// Give the step's number back, so that a refused start leaves no gap.
		if number, numbered := j.number(s); numbered && s.start.Name == "" && number == j.nextNumber-1 {
			j.nextNumber--
		}
		j.failStart(s, e.Err)
		return
	}
	s.Own, s.Record.Gres = e.Grant.Limits, e.Grant.Gres
	s.Record.Limits = j.inForce(s)
	s.Record.GPUEnvironment = s.gpuEnvironment(!slices.Contains(s.Record.Unenforced, GresFlag))
	if s != j.main && (!j.hadSteps || (s.Supervisor != nil && !j.scheduled)) {
		j.hadSteps, j.scheduled = true, j.scheduled || s.Supervisor != nil
		j.save(j.main)
	}
	j.enter(s, Spawning)
}

func (e Spawned) apply(j *Job, s *step) {
	s.Anchor, s.Client = e.Anchor, e.Client
	s.Record.Output, s.Record.ErrorOutput, s.Record.OutputKept = cutText(e.Output, maxPathBytes), cutText(e.ErrorOutput, maxPathBytes), e.OutputKept
	s.start.warnings = append(s.start.warnings, e.Warnings...)
	s.StopGrace = new(quantity.Duration(j.inForce(s).GraceUSec))
	s.setTasks(e.Tasks)
	j.continueStart(s, e.Err, SavingPids)
}

func (s *step) setTasks(tasks []ProcessID) { s.Tasks, s.Record.Pids = tasks, pidsOf(tasks) }

func pidsOf(processes []ProcessID) []int {
	pids := make([]int, len(processes))
	for i, process := range processes {
		pids[i] = process.PID
	}
	return pids
}

// continueStart goes on to the next phase, unless the last one has failed.
func (j *Job) continueStart(s *step, err error, next Phase) {
	if err != nil {
		j.failStart(s, err)
	} else {
		j.enter(s, next)
	}
}

// A failed save stops a start, because the next manager could not clean up after it.
func (e Saved) apply(j *Job, s *step) {
	if s.phase == SavingPids {
		// Raise the job's pids.max by one before adding the anchor.
		j.resize.wanted++
		s.start.resize = j.resize.wanted
		j.continueStart(s, e.Err, Opening)
		return
	}
	if j.continueStart(s, e.Err, Running); s.phase == Running {
		j.run(s)
	}
	j.endOtherSteps(nil) // The job may have run out of time during the save.
}

// resize keeps the job's limit on pids in line with its number of anchors. wanted is
// incremented whenever the number of anchors changes. asked is the value of wanted at the
// last ResizeJob, and done is its value for the last ResizeJob that was answered.
type resize struct{ wanted, asked, done int }

func (j *Job) resizeJob() {
	r := &j.resize
	if r.wanted == r.done || r.asked != r.done || j.main.phase != Running || j.updatesJob() {
		return
	}
	if r.asked = r.wanted; j.main.Record.Limits.Pids == nil {
		r.done, j.unsettled = r.asked, true
	} else {
		j.do(j.main, ResizeJob{j.withAnchors(j.main.Record.Limits)})
	}
}

func (e JobResized) apply(j *Job, _ *step) {
	j.resize.done = j.resize.asked
	for _, s := range j.steps {
		if s.phase == Opening && s.due && s.start.resize <= j.resize.done {
			j.continueStart(s, e.Err, Opening)
		}
	}
	if e.Err != nil && j.main.phase == Running {
		j.do(j.main, Log{"cannot adjust the job's limit on pids to its number of steps", e.Err})
	}
}

func (j *Job) openScope(s *step) {
	if s == j.main {
		j.resize = resize{} // The slice is made with the right limit.
	}
	own := j.inForce(s)
	j.do(s, OpenScope{
		JobLimits:   j.withAnchors(j.inForce(j.main)),
		StopTimeout: quantity.Duration(own.GraceUSec) + quantity.Duration(own.StuckAfterUSec) + stopSlack,
	})
}

func (e ScopeOpened) apply(j *Job, s *step) {
	s.Record.Cgroup, s.Record.Unit = e.Cgroup, e.Unit
	j.continueStart(s, e.Err, Limiting)
}

// limited ends the phase Limiting, the rest of which is in enforce.go. The baseline keeps
// earlier hits of the job's limit from being blamed on this step.
func (j *Job) limited(s *step, e LimitsSet) {
	if s.PidsHitsAbove = e.PidsHitsAbove; e.Baseline != nil {
		s.Judge.Begin(*e.Baseline)
		s.jobHitsAtStart = new(jobHits(*e.Baseline))
		s.showOOM()
	}
	// The anchor of a job without a command forks nothing, but holds its private directories.
	if s.ForkedByAnchor() || limits.On(s.Record.Limits.PrivateTmp) {
		j.continueStart(s, e.Err, Forking)
	} else {
		j.continueStart(s, e.Err, Moving)
	}
}

func (e TasksForked) apply(j *Job, s *step) {
	s.setTasks(e.Tasks)
	s.start.warnings = append(s.start.warnings, e.Warnings...)
	j.save(s)
	j.continueStart(s, e.Err, Moving)
}

func (j *Job) move(s *step, processes []ProcessID, clearAffinity bool) {
	j.noteConcurrentSteps(s)
	job := j.main.Record.Limits
	j.do(s, Move{Processes: processes, StepPids: s.Record.Limits.Pids, JobPids: job.Pids, SlicePids: j.withAnchors(job).Pids, ClearAffinity: clearAffinity})
}

func (e Moved) apply(j *Job, s *step) {
	if s.phase == Moving {
		j.continueStart(s, e.Err, Committing)
	} else {
		j.movedIn(s, e.Err)
	}
}

// commit saves the step as running. From that save on, the next manager would let it run.
func (j *Job) commit(s *step) {
	s.Record.Started = j.now.Wall
	j.save(s)
}

func (j *Job) run(s *step) {
	if s == j.main {
		j.announce(s, api.EventJobNew)
	}
	j.announce(s, api.EventStepNew)
	j.do(s, Supervise{})
	if s.ForkedByAnchor() {
		j.do(s, ReleaseTasks{})
	} else {
		j.answerStart(s) // The caller releases attached tasks.
	}
}

func (e TasksReleased) apply(j *Job, s *step) {
	if e.Problem != "" && s.phase < Finished {
		s.Record.Error = new(cutText(e.Problem, maxErrorBytes))
		j.save(s)
	}
	j.answerStart(s)
}

// failStart undoes a start. The command has not run, and never will.
func (j *Job) failStart(s *step, err error) {
	if api.CodeOf(err) == api.NoSuchProcess {
		// The code Interrupted tells the client to try again with new tasks.
		err = api.Errorf(api.Interrupted, "a task ended before it was placed: %v", err)
	} else if _, known := errors.AsType[*api.Error](err); !known {
		err = fmt.Errorf("cannot start %s: %w", s.Record.ID, err)
	}
	if s.phase != Reserving {
		j.do(s, Log{"not started", err})
	}
	if s.start.err = err; s.Anchor != (ProcessID{}) {
		s.start.Deadline = j.now.Mono + undoTimeout
		j.enter(s, Undoing)
	} else {
		j.remove(s)
		j.answerStart(s)
	}
}

func (e Undone) apply(j *Job, s *step) {
	if e.Err != nil {
		j.retryWithBackoff(s, Undoing, "undo the start", e.Err)
		return
	}
	j.remove(s)
	j.answerStart(s)
}

func (j *Job) answerStart(s *step) {
	start := s.start
	if start == nil {
		return
	}
	s.start, s.warnings = nil, start.warnings
	j.publish(s)
	reply := Reply{Err: start.err}
	if start.err == nil {
		reply.Result = Result(j.view(s).At(j.now.Mono), s.warnings...)
	}
	j.answer(start.Request, reply)
}
