package job_test

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/access"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources"
	"github.com/stepmgr/stepmgr/oomd"
)

// jobHistory is what the checks remember of a job.
type jobHistory struct {
	crashed, fromFirstRelease bool
	// forgetful says that a crash came after a failed save, or that the job's stateLost.
	forgetful, stateLost bool
	// limitsInDoubt says that the kernel refused to take old limits back.
	limitsInDoubt bool
	// raisedByRoot exempts it from its owner's ceilings.
	raisedByRoot               bool
	announcedNew, announcedEnd bool
	clock                      workClock
}

// history is what the checks remember of a step. It outlives every manager.
type history struct {
	disk       *job.SavedStep
	saveFailed bool
	view       job.View
	// ending and final are the first that anyone could see.
	ending *api.Ending
	final  *api.Record

	watched, committed, answered, refused, counted, archived, released bool
	announcedNew, announcedEnd                                         bool

	// exitedFirst says that the manager knew of the tasks' exit before any end began.
	exitedFirst, condemned, killedOutside, slurmEnded bool
	enders                                            []uint32
	toldStatuses                                      []uint32
	statusWasReadable, countersLost                   bool
	sawJobHit, sawNodeOOM                             bool

	controlledByRoot, suspendedByRoot, endedByRoot bool
	everFrozen, warnedForGood, intruded            bool
	stuckHooks                                     int
	recoveredHookRan                               bool

	clock workClock
	// SIGKILL is due at killBy, and no sooner than shortestGrace after endBegan.
	killBy, endBegan, shortestGrace, longestGrace time.Duration
}

func newHistory(s *step) history {
	if s.isMain() {
		s.job.raisedByRoot = s.start.Caller.Root()
	}
	return history{controlledByRoot: s.start.Caller.Root(), killBy: never, endBegan: never, shortestGrace: never}
}

// withDependents returns a step, or for a main step the whole job.
func (s *step) withDependents() []*step {
	if s.isMain() {
		return s.job.members
	}
	return []*step{s}
}

func (s *step) askedToEnd(caller access.Caller, grace *time.Duration) {
	for _, s := range s.withDependents() {
		if s.enders, s.endedByRoot = append(s.enders, caller.UID), s.endedByRoot || caller.Root(); grace != nil {
			s.shortestGrace, s.longestGrace = min(s.shortestGrace, *grace), max(s.longestGrace, *grace)
		}
	}
}

// checkWork judges an effect when it is asked for.
func (w *world) checkWork(s *step, action job.Action) {
	switch a := action.(type) {
	case job.OpenScope:
		saved := s.disk != nil && s.disk.Anchor == s.anchor && slices.Equal(s.disk.Tasks, s.taskIDs)
		w.require(saved, "every pid is saved before the anchor is told to stay", s)
	case job.Spawn:
		w.require(s.anchor == job.ProcessID{}, "a command runs at most once", s)
	case job.ForkTasks:
		w.require(s.tasks == noTasks, "a command runs at most once", s)
	case job.Move:
		w.require(s.watched, "the OOM baseline is taken before tasks enter", s)
	case job.Undo:
		w.require(!s.committed, "a step that was saved as running is never undone", s)
	case job.Freeze:
		s.everFrozen, s.endedByRoot = true, false
	case job.Kill:
		w.require(s.committed, "a failed start is undone by pid, never by cgroup", s)
		w.checkGraceWasGiven(s)
		s.killAsked = true
	case job.Remove:
		w.require(s.counted && (s.saveFailed || s.job.fromFirstRelease || s.disk.Counted), "the counters are read and saved before rmdir", s)
	case job.Release:
		w.require(!s.hasPayload, "the anchor is ended only after rmdir", s)
		w.require(s.saveFailed || s.disk.Phase == job.StageFinished, "the record is saved before the anchor is ended", s)
	case job.RunHook:
		w.require(!s.hookRunning, "the stuck and the recovered hook never run together", s)
		if s.hookRunning = true; !a.Recovered {
			w.seen["stuck hooks"]++
			s.stuckHooks++
			w.require(a.Record.Stuck != nil, "the stuck hook runs only for a step that is shown as stuck", s)
			w.require(s.job.forgetful || (s.stuckHooks == 1 && !s.recoveredHookRan), "the stuck hook runs at most once", s)
		} else {
			w.require(!s.populated(), "the recovered hook runs only once the step is empty", s)
		}
	}
}

// checkTakesHold judges an effect when it reaches the kernel.
func (w *world) checkTakesHold(s *step, action job.Action) {
	const ownCgroup, liveSlice = "no effect reaches the cgroup of another step", "no property is set on a slice that has gone"
	switch a := action.(type) {
	case job.OpenScope:
		w.require(w.scopes[s.id] == nil, ownCgroup, s)
		w.require(s.isMain() || s.job.exists, "no step starts in a slice that has gone", s)
		w.checkRoomForAnchor(s)
	case job.Freeze, job.Warn, job.Kill, job.Move, job.Remove, job.Release, job.SetLimits:
		w.require(w.scopes[s.id] == nil || w.scopes[s.id] == s, ownCgroup, s)
		if _, isRemove := a.(job.Remove); isRemove {
			w.require(!s.populated() || s.intruded, "rmdir never meets a process", s)
		} else if _, isRelease := a.(job.Release); isRelease && s.isMain() {
			w.require(!slices.ContainsFunc(s.job.members[1:], func(s *step) bool { return s.hasScope }), "a job's slice goes last", s)
		}
	case job.ResizeJob:
		w.require(s.job.exists, liveSlice, s)
	case job.ChangeLimits:
		w.require(s.job.exists || s.job.forgetful, liveSlice, s)
		for _, change := range a.Steps {
			other := w.steps[change.Step]
			w.require(w.scopes[other.id] == nil || w.scopes[other.id] == other, ownCgroup, other)
		}
	case job.ReadCounters:
		w.require(!s.populated() || s.intruded, "the last counters are read once the step is empty", s)
	}
}

func (w *world) checkCommandMayRun(s *step) {
	w.require(!s.refused, "a command never runs after its start was refused", s)
	w.require(s.committed && s.placed, "a command is placed, and saved as running, before it runs", s)
}

func (w *world) checkSupervised(s *step) {
	w.require(s.committed, "a command is placed, and saved as running, before it runs", s)
	if w.checkHolders(s.job); !s.job.crashed {
		w.checkLimitsAreEnforced(s, s.start.Limits.Limits, s.start.BestEffort)
	}
}

func (w *world) checkSIGTERM(s *step) {
	w.require(s.committed, "a failed start is undone by pid, never by cgroup", s)
	if !s.job.forgetful {
		w.require(!s.frozenByManager, "a step is thawed before its SIGTERM", s)
		w.require(!s.warnedForGood, "no second SIGTERM is sent after a restart", s)
		w.require(!s.stopping || s.ending.Cause != api.EndSystemdStop, "no SIGTERM is sent after systemd's own", s)
	}
}

func (s *step) rootLetsItThaw() bool {
	return s.endedByRoot || s.stopping || s.job.main.stopping || s.job.owner == 0 || s.job.forgetful
}

// rootIsAsking reports whether root waits for the reply to an R about a step or its job.
func rootIsAsking[R job.Event](w *world, s *step) bool {
	for _, r := range w.requests {
		if _, is := r.event.(R); is && r.caller.Root() && (r.about == s || r.about == s.job.main) {
			return true
		}
	}
	return false
}

func (w *world) checkThaw(s *step, unit bool) {
	if s.populated() && ((s.suspendedByRoot && s.frozenByManager) || (unit && s.frozenBySystemd)) {
		w.require(s.rootLetsItThaw() || rootIsAsking[job.Resume](w, s), "only root thaws what root has frozen", s)
	}
	s.suspendedByRoot = false
}

func (w *world) checkReply(r *request, reply *job.Reply) {
	const control = "only root loosens what root has set"
	s, mayControl := r.about, r.caller.Root() || !r.about.controlledByRoot || r.about.job.forgetful
	switch e := r.event.(type) {
	case job.Start:
		w.require(s.committed == (reply.Err == nil), "a start succeeds exactly if it was saved as running", s)
		if reply.Err == nil {
			w.require(reply.Result.Record.Key == s.key && slices.Contains(reply.Result.Environment, "STEPMGR_STEP_ID="+s.id), "a start is answered with its own step", s)
			w.checkNumberIsNew(s)
		}
	case job.Cancel:
		if reply.Err == nil && s.committed {
			longer := e.Grace != nil && *e.Grace > quantity.Duration(s.view.Record.Limits.GraceUSec)
			w.require(mayControl || !longer || s.endBegan != w.now, control, s)
			w.expectKill(s, e.Grace)
		}
	case job.Suspend:
		if reply.Err != nil {
			return
		}
		w.require(mayControl, control, s)
		for _, s := range s.withDependents() {
			// A freeze gives way to an end that may thaw the step.
			givesWay := s.ending != nil && (!r.caller.Root() || s.rootLetsItThaw())
			if s.occupied() && !s.killAsked && !givesWay {
				w.require(s.frozenByManager || (s.job.crashed && s.toldFrozen), "a suspension that succeeds has frozen every step", s)
			}
			s.suspendedByRoot = s.suspendedByRoot || (r.caller.Root() && s.frozenByManager)
		}
	case job.Update:
		if reply.Err == nil || api.CodeOf(reply.Err) == api.Unenforceable {
			w.checkRecordsMatchKernel(s.job)
		}
		if reply.Err == nil {
			w.checkLimitsAreEnforced(s, e.Limits.Limits, e.BestEffort)
			s.controlledByRoot = s.controlledByRoot || r.caller.Root()
		}
	}
}

func (w *world) checkNumberIsNew(s *step) {
	same := func(other *step) bool { return other != s && other.committed && other.id == s.id }
	w.require(s.start.Name != "" || s.job.crashed && w.plan.saveFailPercent > 0 || !slices.ContainsFunc(s.job.members, same), "a job gives out each number once", s)
}

func (w *world) checkView(s *step, v *job.View) {
	record := &v.Record
	if w.watches() {
		w.watch(s, new(*record))
	}
	if !v.Started {
		return
	}
	w.require(s.committed, "a step is shown only once it is saved as running", s)
	w.checkTerms(s, record)
	s.shortestGrace = min(s.shortestGrace, quantity.Duration(record.Limits.GraceUSec))
	switch ending := record.Ending; {
	case s.job.forgetful:
		s.ending = ending
	case s.ending != nil:
		// The tasks of a dying client can exit an instant before it.
		stands := ending != nil && ending.At.Equal(s.ending.At) &&
			(ending.Cause == s.ending.Cause || (s.ending.Cause == api.EndExit && ending.Cause == api.EndClientGone && s.clientDead))
		w.require(stands, "the first reason for an end stands", s)
	case ending != nil:
		s.ending, s.endBegan = ending, w.now
		w.checkCause(s, v)
		if ending.Cause == api.EndCancel || ending.Cause == api.EndExit {
			// Cancelling a job gives all its steps the job's grace.
			s.longestGrace = max(s.longestGrace, quantity.Duration(s.job.main.view.Record.Limits.GraceUSec))
		}
		s.killBy = min(s.killBy, w.now+max(s.longestGrace, quantity.Duration(record.Limits.GraceUSec)))
	}
	if record.State.Final() {
		w.checkFinal(s, record)
	} else {
		w.require(s.final == nil || s.job.forgetful, "a final record never changes", s)
	}
}

func (w *world) checkCause(s *step, v *job.View) {
	ending, main, happened := v.Record.Ending, s.job.main, false
	switch ending.Cause {
	case api.EndExit:
		happened = s.tasks == dead || len(s.toldStatuses) > 0
	case api.EndCancel:
		happened = ending.UID != nil && slices.Contains(s.enders, *ending.UID)
	case api.EndClientGone:
		happened = s.clientDead
	case api.EndSystemdStop:
		happened = s.stopping || main.stopping
	case api.EndTimeLimit:
		happened = s.clockOfLimit().mayHaveRunOut() || s.job.fromFirstRelease
	case api.EndJobTimeLimit:
		happened = s.job.clock.mayHaveRunOut() || s.job.fromFirstRelease
	case api.EndJobEnded:
		happened = main.disk.Record.Ending != nil || main.saveFailed
	case api.EndOOMKillStep:
		happened = s.oomKills > 0
	case api.EndPressure:
		happened = s.condemned
	case api.EndKilled:
		happened = s.killedOutside
	case api.EndSlurmStep:
		happened = main.slurmEnded
	case api.EndAnchorLost:
		happened = !s.anchorAlive
	}
	if !happened {
		w.fail("the cause of an end has happened", "%v: %s", s, ending.Cause)
	}
	awaitedStragglers := v.ExitedAt != nil || s.disk.ExitedAt != nil
	mayBeSlurms := ending.Cause == api.EndSlurmStep && (s.status == byKill || !s.statusWasReadable)
	if s.exitedFirst && !awaitedStragglers && !mayBeSlurms && !slices.Contains([]api.EndCause{api.EndExit, api.EndSystemdStop, api.EndClientGone}, ending.Cause) {
		w.fail("tasks that have exited outrank a later reason", "%v: %s", s, ending.Cause)
	}
}

func (w *world) checkFinal(s *step, record *api.Record) {
	if s.final != nil {
		// Reflection gets a copy. With record itself, every view and event would have to be on the heap.
		again := &w.recordCopy
		if *again = *record; !s.job.forgetful && !reflect.DeepEqual(s.final, again) && !bytes.Equal(toJSON(s.final), toJSON(again)) {
			w.fail("a final record never changes", "%v was\n%s\nand is\n%s", s, toJSON(s.final), toJSON(again))
		}
		return
	}
	s.final = new(*record)
	w.seen["ended as "+string(record.State)]++
	w.require(record.State.Final() && record.Ended != nil && record.Ending != nil, "the history has only final records", s)
	w.require(!s.populated() && !s.hasPayload, "a finished step has no process and no payload", s)
	w.require(!s.isMain() || !s.job.occupied(), "a finished job has no process", s)
	if !s.isMain() || !s.job.stateLost {
		w.checkStatus(s, record)
		w.checkOOMVerdict(s, record)
	}
}

func (w *world) checkStatus(s *step, record *api.Record) {
	known, status := true, uint32(0)
	if record.Signal != nil {
		status = uint32(*record.Signal)
	} else if known = record.ExitCode != nil; known {
		status = uint32(*record.ExitCode) * exitCode
	}
	if known {
		w.require((s.tasks == dead && status == s.status) || slices.Contains(s.toldStatuses, status), "a recorded status is the true one", s)
	} else if !s.job.forgetful {
		w.require(!s.statusWasReadable, "a status that could be read is recorded", s)
	}
	cause := record.Ending.Cause
	succeeded := (cause == api.EndExit && known && status == 0) || (cause == api.EndJobEnded && record.Step == api.ExternStep) ||
		(cause == api.EndSlurmStep && (s.isMain() || record.Step == api.ExternStep))
	w.require(record.State == api.OutOfMemory || (record.State == api.Completed) == succeeded, "only a known status of 0 is a success", s)
}

func (w *world) checkOOMVerdict(s *step, record *api.Record) {
	const rule = "an OOM verdict is true"
	if record.State != api.OutOfMemory {
		w.require(record.OOM == nil || (s.oomKills == 0 && record.OOM.Kills == 0), rule, s)
		w.require(record.OOM != nil || s.countersLost, "readable counters are recorded", s)
		w.require(record.OOM == nil || !s.countersLost || s.job.crashed, "counters that are gone are null", s)
		return
	}
	switch *record.OOM.Cause {
	case oomd.Pressure:
		w.require(s.condemned, rule, s)
	case oomd.StepLimit:
		w.require(s.oomHits > 0 && !s.isMain(), rule, s)
	case oomd.JobLimit:
		w.require(s.oomKills > 0 && (s.oomHits > 0 || s.sawJobHit), rule, s)
	default:
		// A hit that was noted long before the kill was, or by an earlier manager, is not blamed.
		w.require(s.sawNodeOOM || (s.oomKills > 0 && s.sawJobHit), rule, s)
	}
	w.require(s.condemned || s.countersLost || record.OOM.Kills == s.oomKills, rule, s)
}

// A crash can swallow events, and after a failed save it can repeat them.
func (w *world) checkEvent(s *step, event *api.Event) {
	const rule = "events come in their documented order"
	j := s.job
	if j.forgetful {
		return
	}
	w.require(!j.announcedEnd && (!s.announcedEnd || event.Type == api.EventJobFinished), rule, s)
	switch event.Type {
	case api.EventJobNew:
		w.require(!j.announcedNew && !s.announcedNew && event.ID == j.id, rule, s)
		j.announcedNew = true
	case api.EventStepNew:
		w.require(!s.announcedNew && (j.announcedNew || j.crashed), rule, s)
		s.announcedNew = true
	case api.EventJobFinished:
		unfinished := func(s *step) bool { return s.committed && !s.announcedEnd }
		w.require(j.crashed || !slices.ContainsFunc(j.members, unfinished), rule, s)
		j.announcedEnd = true
	case api.EventStepFinished:
		w.checkFinal(s, &event.Record)
		s.announcedEnd = true
		fallthrough
	default:
		w.require(s.announcedNew || j.crashed, rule, s)
	}
}

// A snapshot is a value as it was when the core gave it away.
type snapshot struct {
	of    *step
	value any
	was   []byte
}

// Snapshots cost more than all the rest, so only some runs take them.
func (w *world) watches() bool { return w.plan.seed%64 == 0 }

func (w *world) watch(s *step, value any) {
	if w.watches() {
		w.watched = append(w.watched, snapshot{s, value, toJSON(value)})
	}
}

func toJSON(value any) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}

// checkAtRest judges a node on which nothing has happened for a long time.
func (w *world) checkAtRest() {
	for _, r := range w.requests {
		w.fail("a request gets exactly one reply", "%v has none for %s", r.about, describe(r.event))
	}
	for _, s := range w.live {
		if w.checkRecordsMatchKernel(s.job); s.blocked || (s.isMain() && s.job.occupied() && s.ending != nil) {
			continue
		}
		stragglersSuspended := s.view.ExitedAt != nil && s.frozen()
		w.require(s.view.Phase == job.Running && (s.tasks != dead || stragglersSuspended) && s.tasks != held && !s.clientDead && !s.stopping && s.anchorAlive,
			"a step that has a reason to end does so", s)
		w.require((s.view.Record.State == api.Suspended) == s.frozen(), "the state follows the freezer", s)
		w.require(s.job.main.ending == nil, "a job's end reaches all its steps", s)
	}
}

func (w *world) checkOnlyStuckStepsAreLeft() {
	for _, s := range w.live {
		w.require(s.blocked || (s.isMain() && s.job.occupied()), "a step that cannot be killed delays no other", s)
		stuck := s.view.Record.Stuck
		w.require(s.view.Record.State == api.Stuck && len(stuck.Tasks) > 0, "a step that cannot be killed is shown as stuck, with evidence", s)
	}
}

func (w *world) checkNothingIsLeft() {
	for _, s := range w.all {
		w.require(!s.populated() && s.tasks != held && !s.anchorAlive && !s.hasScope && !s.job.exists, "no process, cgroup or unit is left", s)
		w.require(s.disk == nil && !s.known && s.job.core == nil, "no state is left", s)
		w.require(s.archived == s.committed, "the history has exactly the steps that started", s)
		w.require(s.stuckHooks == 0 || s.recoveredHookRan || s.job.forgetful, "the recovered hook runs at least once", s)
		w.require(!s.committed || s.job.crashed || (s.announcedEnd && s.job.announcedEnd), "every end is announced", s)
	}
	// Two ledgers are alike only if they have no entry that the other lacks.
	var empty resources.Ledger
	for _, l := range []*resources.Ledger{&empty, w.ledger} {
		l.Set(resources.Holding{})
		l.Remove("")
	}
	if !reflect.DeepEqual(&empty, w.ledger) {
		w.fail("no entry is left in the ledger", "%+v", w.ledger)
	}
	for _, given := range w.watched {
		if is := toJSON(given.value); !bytes.Equal(is, given.was) {
			w.fail("what the core has given away never changes", "%v was\n%s\nand is\n%s", given.of, given.was, is)
		}
	}
}
