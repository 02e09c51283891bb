package job

import (
	"cmp"
	"slices"

	"github.com/stepmgr/stepmgr/api"
)

// A waiter is a request that waits for its turn, and the step that it is about.
type waiter struct {
	request interface{ Header() Request }
	head    *step
}

// A change is a request that acts on the cgroups of running steps. A job has at most one
// change under way. While a change to the whole job is under way, no step can start. A kill
// never waits for a change.
type change struct {
	Request
	// head is the step that the request named, and steps are all the steps that it acts on.
	head  *step
	steps []*step
	// err is the error to reply with, once the partial change has been undone.
	err error

	// freezing counts the unanswered Freeze effects. thawing are the steps that a
	// resume thaws, or that a suspension must thaw if it fails.
	freezing int
	thawing  []*step
	// enclosed are the step's tasks once a MoveIn has worked.
	enclosed []ProcessID
	update   *updating
	// reserving says that the ledger has yet to answer an update.
	reserving bool
}

// Root's suspension goes to the front, because the owner could otherwise delay it with slow
// changes.
func (e Suspend) apply(j *Job, s *step) {
	place := len(j.waiting)
	if e.Caller.Root() {
		place = 0
	}
	j.waiting = slices.Insert(j.waiting, place, waiter{e, s})
}

func (e Resume) apply(j *Job, s *step) { j.waiting = append(j.waiting, waiter{e, s}) }
func (e Update) apply(j *Job, s *step) { j.waiting = append(j.waiting, waiter{e, s}) }
func (e MoveIn) apply(j *Job, s *step) { j.waiting = append(j.waiting, waiter{e, s}) }

// serveWaiting begins or refuses the waiting requests that it can, in order.
func (j *Job) serveWaiting() {
	// While a change to the whole job waits, later starts wait too. Otherwise they could
	// overtake it for ever.
	changeWaits, jobChangeWaits := false, false
	j.waiting = slices.DeleteFunc(j.waiting, func(w waiter) (served bool) {
		if start, isStart := w.request.(Start); isStart {
			served = !jobChangeWaits && (j.change == nil || j.change.head != j.main) && j.tryStart(start)
		} else if served = !changeWaits && j.tryChange(w); !served {
			changeWaits, jobChangeWaits = true, jobChangeWaits || w.head == j.main
		}
		if r := w.request.Header(); !served && j.reached(j.main, r.Deadline) {
			served = true
			j.reply(r, ErrBusy)
		}
		j.unsettled = j.unsettled || served
		return served
	})
}

func (j *Job) tryChange(w waiter) (served bool) {
	if name := w.head.name(); w.head.phase != Running {
		j.reply(w.request.Header(), api.Errorf(api.WrongState, "%s is ending and takes nothing new; \"stepmgr wait %s\" waits for it", name, name))
		return true
	}
	c := &change{Request: w.request.Header(), head: w.head, steps: []*step{w.head}}
	if _, isMove := w.request.(MoveIn); w.head == j.main && !isMove {
		unsettled := func(s *step) bool { return s.phase < Undoing || s.warning }
		if slices.ContainsFunc(j.steps, unsettled) || j.resize.asked != j.resize.done {
			return false
		}
		// A step still runs during its grace, so the job's suspension must include it.
		c.steps = slices.DeleteFunc(slices.Clone(j.steps), func(s *step) bool { return !s.phase.mayWork() })
	}
	if j.change != nil {
		return false
	}
	j.change = c
	for _, s := range c.steps {
		s.changing = true
	}
	switch e := w.request.(type) {
	case Suspend:
		j.suspend(c)
	case Resume:
		j.resume(c)
	case MoveIn:
		j.moveIn(c, e)
	case Update:
		c.update = &updating{Update: e, enforcement: enforcement{bestEffort: e.BestEffort}}
		j.attemptUpdate()
	case restore:
		c.update = &updating{}
		j.restoreLimits()
	case rollBack:
		c.thawing = []*step{c.head}
		j.thaw(c, false)
	}
	return true
}

// finishChange replies to the change that is under way, and lets its steps proceed.
func (j *Job) finishChange(reply Reply) {
	c := j.change
	j.change = nil
	for _, s := range c.steps {
		s.changing = false
		j.publish(s)
	}
	j.answer(c.Request, reply)
}

// suspend freezes all of a change's steps, or none.
func (j *Job) suspend(c *change) {
	if err := c.Caller.MayControl(c.head.Record.ID, c.head.Controller, "stop its clock"); err != nil {
		j.finishChange(Reply{Err: err})
		return
	}
	for _, s := range c.steps {
		suspender, confirmed := j.suspender(s), s.SuspendedBy != nil && s.frozen && !s.freezeFailed
		if s.SuspendedBy == nil {
			c.thawing = append(c.thawing, s)
		}
		// If root suspends a step that is already suspended, root becomes its suspender.
		// Nobody else replaces an existing suspender.
		if s.SuspendedBy, s.thawFor = cmp.Or(suspender, &c.Caller.UID), nil; c.Caller.Root() {
			s.SuspendedBy = &c.Caller.UID
		}
		// A failed Freeze thaws the step, so do not repeat one that has succeeded.
		if j.save(s); !confirmed {
			c.freezing++
			j.do(s, Freeze{})
		}
	}
	if c.freezing == 0 {
		j.finishChange(Reply{})
	}
}

func (e Froze) apply(j *Job, s *step) {
	c := j.change
	s.freezeFailed = e.Err != nil
	// If the step's end has aborted the freeze, the failure does not fail the suspension.
	if j.suspender(s) != nil {
		c.err = cmp.Or(c.err, e.Err)
	}
	if c.freezing--; c.freezing == 0 && c.err != nil {
		j.thaw(c, false)
	} else if c.freezing == 0 {
		j.finishChange(Reply{})
	}
}

func (j *Job) resume(c *change) {
	for _, s := range c.steps {
		c.err = cmp.Or(c.err, c.Caller.MayResume(s.Record.ID, j.suspender(s)))
	}
	if c.err == nil && c.head != j.main && j.suspender(j.main) != nil {
		c.err = api.Errorf(api.WrongState, "the whole job is suspended; run \"stepmgr resume %s\"", c.head.Record.Job)
	}
	if c.err != nil {
		j.finishChange(Reply{Err: c.err})
		return
	}
	c.thawing = c.steps
	j.thaw(c, c.Caller.ActsAs(j.traits.ManagerUID))
}

func (j *Job) thaw(c *change, units bool) {
	thaw := Thaw{Units: units}
	// A step that is being killed outright is never thawed.
	c.thawing = slices.DeleteFunc(slices.Clone(c.thawing), func(s *step) bool { return !s.phase.mayWork() })
	for _, s := range c.thawing {
		thaw.Steps = append(thaw.Steps, s.Record.Key)
	}
	j.do(c.head, thaw)
}

func (e Thawed) apply(j *Job, _ *step) {
	for _, s := range j.change.thawing[:e.Count] {
		s.SuspendedBy = nil
		j.save(s)
	}
	j.finishChange(Reply{Err: cmp.Or(j.change.err, e.Err)})
}

func (j *Job) moveIn(c *change, e MoveIn) {
	s, err := c.head, cmp.Or(j.takesProcesses(c.head), c.head.takesRunningProcesses())
	if e.Enclose {
		c.enclosed = slices.Clone(s.Enclosed)
		for _, process := range e.Processes {
			if !slices.Contains(c.enclosed, process) {
				c.enclosed = append(c.enclosed, process)
			}
		}
	}
	if len(c.enclosed) > api.MaxTasks {
		err = api.Errorf(api.TooMany, "%s would have more than %d tasks; use several steps", s.Record.ID, api.MaxTasks)
	}
	if err != nil {
		j.finishChange(Reply{Err: err})
	} else {
		// Enclosed tasks keep their CPU affinity, because their scheduler has set it on
		// purpose, as for "srun --cpu-bind".
		j.move(s, e.Processes, j.hasOwnCPUs(s) && !e.Enclose)
	}
}

func (j *Job) movedIn(s *step, err error) {
	if enclosed := j.change.enclosed; err == nil && len(enclosed) > 0 {
		s.Enclosed, s.Record.Pids = enclosed, pidsOf(enclosed)
		j.save(s)
	}
	s.refilled = true
	j.finishChange(Reply{Result: Result(j.view(s).At(j.now.Mono)), Err: err})
}
