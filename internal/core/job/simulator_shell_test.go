package job_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/access"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources"
)

const (
	// timerLateness is the most by which a timer is late.
	timerLateness  = 100 * time.Millisecond
	requestTimeout = 5 * time.Second
)

var errShortage = errors.New("too many open files")

// The shell is the manager around the core, as effects.go and events.go describe it.
type shell struct {
	up bool
	// manager counts the managers that there have been.
	manager int
	upSince time.Duration
	// crashIn is the number of effects that the manager has left to live, or 0.
	crashIn  int
	downtime time.Duration
	// savedByFirstRelease and losesJobState are what befalls the saved state in the next crash.
	savedByFirstRelease, losesJobState bool

	ledger      *resources.Ledger
	jobs        map[string]*slice
	requests    map[uint64]*request
	lastRequest uint64
}

func newShell() shell {
	return shell{up: true, manager: 1, ledger: &resources.Ledger{}, jobs: map[string]*slice{}, requests: map[uint64]*request{}}
}

// A request is one that has not been answered yet.
type request struct {
	about  *step
	caller access.Caller
	event  job.Event
}

// supervision is what one manager keeps of a step, and loses when it crashes.
type supervision struct {
	// known says that the manager has published the step, and not yet its end.
	known      bool
	supervised bool
	timer      int
	// These are what the core has been told.
	toldExit, toldGone, toldStop, toldFrozen bool
	toldOOM                                  uint64
	looking                                  bool

	awaitingEmpty        []func()
	abortFreeze          func()
	signalled, killAsked bool
	hookRunning          bool
}

// ask sends a request about a step, if a manager has its job.
func (w *world) ask(s *step, caller access.Caller, build func(job.Request) job.Event) {
	if !w.up || s.job.core == nil {
		return
	}
	w.lastRequest++
	event := build(job.Request{ID: w.lastRequest, Caller: caller, Deadline: w.now + requestTimeout})
	w.requests[w.lastRequest] = &request{s, caller, event}
	if _, isStart := event.(job.Start); isStart {
		w.apply(s.job, "", event)
	} else {
		w.tell(s, event)
	}
}

func (w *world) tell(s *step, event job.Event) { w.apply(s.job, s.key, event) }

// apply passes an event to a job, and then the answers to its immediate effects.
func (w *world) apply(j *slice, key string, event job.Event) {
	type answer struct {
		key   string
		event job.Event
	}
	queue := append(make([]answer, 0, 4), answer{key, event})
	for ; len(queue) > 0 && w.up && j.core != nil; queue = queue[1:] {
		if w.trace != nil {
			w.note("%-4s <- %s", queue[0].key, describe(queue[0].event))
		}
		for _, effect := range j.core.Apply(w.instant(), queue[0].key, queue[0].event) {
			if event := w.carryOut(effect); event != nil {
				queue = append(queue, answer{effect.Step, event})
			}
			if w.crashIn--; w.crashIn == 0 {
				w.crash()
				return
			}
		}
	}
	if j.core != nil && j.core.Done() {
		j.core = nil
		delete(w.jobs, j.id)
		w.dropGoneSteps()
	}
}

// carryOut returns the answer to an immediate effect, if it has one.
func (w *world) carryOut(effect job.Effect) job.Event {
	s := w.steps[effect.Step]
	if w.trace != nil {
		switch effect.Action.(type) {
		case job.Publish:
		default:
			w.note("%-4s      %s", effect.Step, describe(effect.Action))
		}
	}
	switch a := effect.Action.(type) {
	case job.Save:
		if err := w.save(s, effect.Action); a.Confirm {
			return job.Saved{Err: err}
		}
	case job.Archive:
		w.archive(s, &a)
	case job.Forget:
		w.require(!s.committed, "only a step that never ran is forgotten", s)
		w.seen["starts undone"]++
		s.disk = nil
	case job.Reserve:
		grant, err := w.ledger.Reserve(a.Claim)
		return job.Granted{Grant: grant, Err: err}
	case job.Publish:
		if a.View.Phase == job.Done {
			w.ledger.Remove(a.Holding.Key)
		} else if !a.Reserving {
			w.ledger.Set(a.Holding)
		}
		w.checkView(s, &a.View)
		if s.view, s.known, s.id = a.View, a.View.Phase != job.Done, a.View.Record.ID; !s.known {
			s.supervised = false
			w.dropGoneSteps()
		}
	case job.Announce:
		w.checkEvent(s, &a.Event)
	case job.Reply:
		w.reply(&a)
	case job.SetTimer:
		w.setTimer(s, a.At)
	case job.Supervise:
		w.checkSupervised(s)
		s.supervised = true
		w.observe(s)
	case job.AbortFreeze:
		if s.abortFreeze != nil {
			w.inManager(w.delay(s), s.abortFreeze)
		}
	case job.RecheckOOM:
		for _, other := range s.job.members {
			if other.supervised {
				w.inManager(w.delay(other), func() { w.readOOM(other) })
			}
		}
	case job.LiftOOMImmunity, job.SignalTasks:
	case job.RelievePressure:
		w.inManager(w.delay(s), func() {
			dryRun := s.dice.percent(30)
			s.condemned = s.condemned || !dryRun
			w.tell(s, job.Condemned{DryRun: dryRun, Processes: 1})
		})
	case job.Log:
	default:
		w.checkWork(s, a)
		w.inManager(w.delay(s), func() { w.work(s, a) })
	}
	return nil
}

// save keeps the action itself, since nothing in it may change.
func (w *world) save(s *step, action job.Action) error {
	if s.saveFailed = s.dice.percent(w.plan.saveFailPercent) && !w.calm; s.saveFailed {
		w.seen["saves failed"]++
		w.note("the save fails")
		return errShortage
	}
	state := action.(job.Save).State
	if s.disk = &state; state.Phase != job.StageStarting && !s.committed {
		s.committed = true
		w.seen["steps started"]++
	}
	w.watch(s, s.disk)
	return nil
}

// The saved state of a released step stays until the history has its record.
func (w *world) archive(s *step, a *job.Archive) {
	w.checkFinal(s, &a.State.Record)
	if s.archived = true; !a.Released {
		return
	}
	w.require(!s.hasScope && !s.anchorAlive, "a step's state is kept until its scope is released", s)
	if s.released = true; s.saveFailed || s.dice.percent(70) {
		s.disk = nil
	} else {
		w.inManager(w.delay(s), func() { s.disk = nil })
	}
}

func (w *world) setTimer(s *step, at time.Duration) {
	s.timer++
	if timer := s.timer; at != 0 && at < never {
		w.inManager(max(0, at-w.now)+s.dice.span(time.Microsecond, timerLateness), func() {
			if s.timer == timer {
				w.tell(s, job.TimerFired{})
			}
		})
	}
}

func (w *world) reply(a *job.Reply) {
	r := w.requests[a.To]
	if r == nil {
		w.fail("a request gets exactly one reply", "request %d gets another", a.To)
	}
	delete(w.requests, a.To)
	w.checkReply(r, a)
	if _, isStart := r.event.(job.Start); isStart {
		w.startAnswered(r.about, a.Err == nil)
	}
}

// startAnswered is what the caller of a start does with the answer.
func (w *world) startAnswered(s *step, started bool) {
	switch s.answered = true; {
	case !started:
		if s.refused = true; s.attached() && !s.placed {
			s.tasks = dead
		}
		w.dropGoneSteps()
	case s.attached():
		w.after(w.delay(s), func() {
			if !s.clientDead {
				w.runTasks(s)
			}
		})
	case s.start.Supervisor != nil:
		w.after(w.delay(s), func() { w.moveIn(s, s.start.Caller, true) })
	}
}

func (w *world) dropGoneSteps() {
	gone := func(s *step) bool {
		return s.answered && !s.known && !s.hasScope && !s.anchorAlive && !s.populated() && (s.released || !s.committed)
	}
	w.live = slices.DeleteFunc(w.live, gone)
}

// observe tells the core of one thing that has changed, after a while, and then looks again.
func (w *world) observe(s *step) {
	if s.looking || w.nextObservation(s, 0) == nil {
		return
	}
	s.looking = true
	w.inManager(w.delay(s), func() {
		s.looking = false
		if tell := w.nextObservation(s, s.dice.IntN(observations)); tell != nil {
			tell(w, s)
			w.observe(s)
		}
	})
}

const observations = 5

// Each kind of observation has a watcher of its own, so they come in any order.
func (w *world) nextObservation(s *step, first int) func(*world, *step) {
	for i := range observations {
		switch kind := (first + i) % observations; {
		case kind == 0 && s.known && s.stopping && !s.toldStop:
			return func(w *world, s *step) { s.toldStop = true; w.tell(s, job.EndedOutside{Cause: api.EndSystemdStop}) }
		case !s.supervised:
		case kind == 1 && s.tasks == dead && !s.toldExit:
			return func(w *world, s *step) { w.tell(s, w.noticeExit(s)) }
		case kind == 2 && !s.toldGone && s.clientDead:
			return func(w *world, s *step) { s.toldGone = true; w.tell(s, job.EndedOutside{Cause: api.EndClientGone}) }
		case kind == 2 && !s.toldGone && s.start.Tasks == 0 && !s.anchorAlive:
			return func(w *world, s *step) { s.toldGone = true; w.tell(s, job.EndedOutside{Cause: api.EndAnchorLost}) }
		case kind == 3 && s.frozen() != s.toldFrozen:
			return (*world).readFreezer
		case kind == 4 && s.hasPayload && s.oomKills != s.toldOOM:
			return (*world).readOOM
		}
	}
	return nil
}

func (w *world) noticeExit(s *step) job.TasksExited {
	exit := s.exit()
	s.toldExit, s.exitedFirst = true, s.exitedFirst || (s.ending == nil && s.disk.Record.Ending == nil)
	return exit
}

func (w *world) readFreezer(s *step) {
	s.toldFrozen = s.frozen()
	w.tell(s, job.FreezerRead{Frozen: s.toldFrozen})
}

func (w *world) readOOM(s *step) {
	if s.hasPayload && s.supervised {
		s.toldOOM = s.oomKills
		w.tell(s, job.OOMRead{Report: s.oomReport()})
	}
}

func (w *world) crash() {
	w.note("THE MANAGER CRASHES")
	w.seen["crashes"]++
	for _, j := range w.jobs {
		j.core, j.crashed = nil, true
	}
	for _, s := range w.live {
		s.supervision, s.anchorAlive = supervision{}, s.anchorAlive && s.anchorStays
		// What could not be saved is forgotten, and no manager can be blamed for that.
		s.job.forgetful = s.job.forgetful || (s.saveFailed && s.committed && s.disk != nil)
		// An end that nobody has seen may begin again, for whichever reason is noticed first.
		s.exitedFirst = s.exitedFirst && s.ending != nil
	}
	w.up, w.ledger = false, &resources.Ledger{}
	w.dropGoneSteps()
	clear(w.jobs)
	clear(w.requests)
	w.after(w.downtime, w.recover)
}

func (w *world) recover() {
	w.note("A MANAGER STARTS")
	w.up, w.upSince = true, w.now
	w.manager++
	var jobs []*slice
	found := map[*slice][]job.Found{}
	for _, s := range w.all {
		if s.disk == nil || w.superseded(s) {
			s.disk = nil
			continue
		}
		if found[s.job] == nil {
			jobs = append(jobs, s.job)
		}
		found[s.job] = append(found[s.job], w.find(s))
	}
	for _, j := range jobs {
		if w.up {
			w.recoverJob(j, found[j])
		}
	}
	// A client that has lost its manager asks again, and gets the same step if that runs.
	for _, s := range w.liveSteps() {
		if w.up && !s.answered {
			w.startAnswered(s, s.committed)
		}
		w.reportExit(s)
		w.observe(s)
	}
}

// superseded reports a released step whose name or job has gone to another, or is gone.
func (w *world) superseded(s *step) bool {
	later := func(other *step) bool {
		return other.disk != nil && other.id == s.id && other.disk.Began > s.disk.Began
	}
	return s.released && (slices.ContainsFunc(w.all, later) || s.job.main.disk == nil || w.idWasReused(s.job))
}

func (w *world) idWasReused(j *slice) bool {
	return slices.ContainsFunc(w.all[slices.Index(w.all, j.main)+1:], func(s *step) bool { return s.isMain() && s.job.id == j.id })
}

func (w *world) find(s *step) job.Found {
	w.seen["steps recovered"]++
	var found job.Found
	if data, err := json.Marshal(s.disk); err != nil || json.Unmarshal(data, &found.Saved) != nil {
		w.fail("the saved state is JSON", "%v: %v", s, err)
	}
	if saved := &found.Saved; w.savedByFirstRelease {
		if saved.Job != nil {
			// That release had only the main step's clock, so the job is given the difference.
			s.job.clock.worked -= saved.Job.Clock.Elapsed(w.now) - saved.Clock.Elapsed(w.now)
		}
		saved.Began, saved.Job, saved.StatusesReported, saved.ClientDied = 0, nil, false, false
		s.job.fromFirstRelease = true
	}
	if found.Frozen, s.toldFrozen = s.frozen(), s.frozen(); s.tasks == dead && found.Saved.Phase != job.StageStarting {
		found.Exit = new(w.noticeExit(s))
	}
	if !slices.Contains(w.live, s) {
		s.supervision, w.live = supervision{}, append(w.live, s)
	}
	return found
}

func (w *world) recoverJob(j *slice, steps []job.Found) {
	slices.SortStableFunc(steps[1:], func(a, b job.Found) int { return cmp.Compare(a.Saved.Began, b.Saved.Began) })
	if w.losesJobState && len(steps) > 1 && j.main.final == nil {
		w.note("the state of %v is lost", j.main)
		var orphans []job.SavedStep
		for _, found := range steps[1:] {
			orphans = append(orphans, found.Saved)
		}
		steps[0], j.forgetful, j.stateLost = job.Found{Saved: job.StandIn(w.instant(), orphans)}, true, true
	}
	j.core, w.jobs[j.id] = job.New(w.traits()), j
	w.apply(j, "", job.Recovered{Steps: steps})
}

func (w *world) traits() job.Traits {
	return job.Traits{Mode: "unified", Placement: "systemd", AnswerFirst: w.plan.answerFirst, SharedCap: w.plan.sharedCap}
}
