package job_test

import (
	"fmt"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/job"
)

const (
	freezeTimeout  = 3 * time.Second
	siteStuckAfter = 5 * time.Second
)

var errNoCgroup = fmt.Errorf("the cgroup is gone")

// work lets an effect take hold, which is some time after it was asked for, and
// some time before its answer arrives.
func (w *world) work(s *step, action job.Action) {
	w.checkTakesHold(s, action)
	var err error
	if w.fails(s) {
		err = errShortage
	}
	var answer job.Event
	switch a := action.(type) {
	case job.Spawn:
		answer = w.spawn(s, err)
	case job.ResizeJob:
		if answer = (job.JobResized{Err: err}); err == nil {
			s.job.limits.Pids = w.enforced(a.Limits).Pids
		}
	case job.OpenScope:
		answer = w.openScope(s, a, err)
	case job.SetLimits:
		set := job.LimitsSet{Err: w.setLimits(s, a, err)}
		if s.watched = set.Err == nil; s.watched {
			set.Baseline = new(s.oomReport())
		}
		answer = set
	case job.ForkTasks:
		if err == nil {
			s.taskIDs, s.tasks = w.newProcesses(s.start.Tasks), held
		}
		answer = job.TasksForked{Tasks: s.taskIDs, Err: err}
	case job.Move:
		answer = job.Moved{Err: w.move(s, a, err)}
	case job.ReleaseTasks:
		w.runTasks(s)
		answer = job.TasksReleased{Problem: pick(s.dice, "", "", "", "no such file")}
	case job.Undo:
		if answer = (job.Undone{Err: err}); err == nil {
			w.endTasks(s, byKill)
			w.release(s)
		}
	case job.Freeze:
		w.freeze(s, err)
	case job.Thaw:
		w.thawSteps(s, a)
	case job.ChangeLimits:
		answer = job.LimitsChanged{Err: w.changeLimits(s, a, err), SwapUncounted: w.plan.lacks == string(cgroup.Swap)}
	case job.CheckStopping:
		answer = job.StopChecked{Stopping: s.stopping && err == nil}
	case job.Warn:
		w.warn(s, a, err)
	case job.AwaitEmpty:
		w.answerWhenEmpty(s, job.Emptied{Err: err}, err)
	case job.Kill:
		if err == nil {
			s.intruded = false
			w.sigkill(s)
		}
		w.answerWhenEmpty(s, job.Killed{Err: err}, err)
	case job.GatherEvidence:
		state := map[bool]string{true: "D", false: "R"}[s.blocked]
		answer = job.EvidenceGathered{Tasks: []api.StuckTask{{PID: 1, TID: 1, State: &state}}, SiteStuckAfter: siteStuckAfter}
	case job.WatchStragglers:
		w.inManager(a.For, func() {
			seen := job.StragglersSeen{Runnable: s.dice.percent(50), Err: err}
			if s.populated() {
				seen.Count = 1
			}
			w.answer(s, seen)
		})
	case job.ReadCounters:
		answer = w.readCounters(s, err)
	case job.Remove:
		if s.populated() {
			err = fmt.Errorf("device or resource busy")
		}
		s.hasPayload = s.hasPayload && err != nil
		answer = job.Removed{Err: err}
	case job.AskAnchor:
		if answer = (job.AnchorAnswered{}); s.anchorAlive && s.tasks == dead {
			answer = job.AnchorAnswered{Statuses: s.waitStatuses()}
		}
	case job.ReadJobUsage:
		answer = job.JobUsageRead{Usage: cgroup.Usage{CPUUSec: new(uint64(2))}}
	case job.RunHook:
		w.inManager(s.dice.span(time.Millisecond, 5*time.Second), func() {
			s.hookRunning, s.recoveredHookRan = false, s.recoveredHookRan || a.Recovered
			w.tell(s, job.HookRan{Recovered: a.Recovered})
		})
	case job.Release:
		if answer = (job.Released{Err: err}); err == nil {
			w.release(s)
		}
	default:
		w.fail("the model knows every effect", "%T", action)
	}
	if w.changed(s); answer != nil {
		w.answer(s, answer)
	}
}

func (w *world) answer(s *step, event job.Event) {
	w.inManager(w.delay(s), func() { w.tell(s, event) })
}

func (w *world) answerWhenEmpty(s *step, event job.Event, err error) {
	if err != nil {
		w.answer(s, event)
	} else {
		s.awaitingEmpty = append(s.awaitingEmpty, func() { w.answer(s, event) })
	}
}

func (w *world) spawn(s *step, err error) job.Spawned {
	if err != nil && s.dice.percent(50) {
		return job.Spawned{Err: err}
	}
	s.anchor, s.anchorAlive = w.newProcesses(1)[0], true
	if s.start.Relayed {
		return job.Spawned{Anchor: s.anchor, Client: &s.client, Err: err}
	} else if !s.attached() {
		return job.Spawned{Anchor: s.anchor, Err: err}
	}
	return job.Spawned{Anchor: s.anchor, Tasks: s.taskIDs, Client: &s.client, Err: err}
}

// A call to systemd that fails may have been carried out all the same.
func (w *world) openScope(s *step, a job.OpenScope, err error) job.ScopeOpened {
	if s.anchorStays = true; err == nil || s.dice.percent(50) {
		if s.hasScope, s.hasPayload, w.scopes[s.id] = true, true, s; s.isMain() {
			s.job.exists, s.job.limits = true, w.enforced(a.JobLimits)
		}
	}
	return job.ScopeOpened{Cgroup: "/" + s.id, Unit: &s.id, Err: err}
}

func (w *world) release(s *step) {
	if w.removeScope(s); s.isMain() {
		s.job.exists = false
	}
}

// limitError returns the error for a limit that the kernel lacks, or blames a passing one on some limit.
func (w *world) limitError(s *step, asksFor func(limit string) bool, err error) error {
	if w.plan.lacks != "" && asksFor(w.plan.lacks) {
		return job.LimitError{Limit: w.plan.lacks, Err: cgroup.ErrUnsupported, Remedy: "boot with it", Moot: s.dice.percent(50)}
	}
	if err != nil {
		if limit := pick(s.dice, string(cgroup.Memory), string(cgroup.Pids), job.MemoryCapFlag, job.GresFlag); asksFor(limit) {
			return job.LimitError{Limit: limit, Err: err}
		}
	}
	return err
}

func (w *world) setLimits(s *step, a job.SetLimits, err error) error {
	err = w.limitError(s, func(limit string) bool {
		switch limit {
		case job.GresFlag:
			return len(a.Deny) > 0
		case job.OOMKillStepFlag:
			return a.KillTogether
		case job.MemoryCapFlag:
			return a.CapMemory && a.MemoryCap != nil
		}
		return a.Step.Has(cgroup.Resource(limit))
	}, err)
	if err == nil {
		if s.limits, s.denied = a.Step, a.Deny; a.Job != nil {
			s.job.limits = *a.Job
		}
	}
	return err
}

func (w *world) changeLimits(head *step, a job.ChangeLimits, err error) error {
	if a.Restoring {
		w.seen["updates taken back"]++
		head.job.limitsInDoubt = head.job.limitsInDoubt || err != nil
	} else {
		err = w.limitError(head, func(limit string) bool {
			if limit == job.OOMKillStepFlag {
				return a.Steps[0].KillTogether != nil && *a.Steps[0].KillTogether
			}
			return limit != string(cgroup.Swap) && a.Steps[0].After.Has(cgroup.Resource(limit))
		}, err)
	}
	// A failure leaves some of the cgroups changed.
	if a.Job != nil && (err == nil || head.dice.percent(50)) {
		head.job.limits = w.enforced(a.Job.After)
	}
	for _, change := range a.Steps {
		if err == nil || head.dice.percent(50) {
			w.steps[change.Step].limits = w.enforced(change.After)
		}
	}
	w.checkHolders(head.job)
	return err
}

func (w *world) move(s *step, a job.Move, err error) error {
	switch {
	case !s.hasPayload:
		return errNoCgroup
	case err != nil && s.dice.percent(50):
		return err
	case s.committed:
		s.others = true
	case s.tasks == dead:
		return api.Errorf(api.NoSuchProcess, "there is no process %d", a.Processes[0].PID)
	default:
		s.placed = len(a.Processes) > 0
	}
	w.checkHolders(s.job)
	return err
}

// freeze cannot stop a process that is blocked in the kernel, and gives up after a while.
func (w *world) freeze(s *step, err error) {
	finish := func(err error) {
		w.inManager(w.delay(s), func() {
			w.readFreezer(s)
			w.tell(s, job.Froze{Err: err})
		})
	}
	switch {
	case !s.hasPayload:
		finish(errNoCgroup)
	case err != nil:
		w.thaw(s, false)
		finish(err)
	case s.blocked && !s.frozen():
		answered := false
		s.abortFreeze = func() {
			if !answered {
				answered = true
				finish(api.Errorf(api.TimedOut, "it did not freeze"))
			}
		}
		w.inManager(freezeTimeout, s.abortFreeze)
	default:
		s.frozenByManager = true
		finish(nil)
	}
}

func (w *world) thaw(s *step, unit bool) {
	w.checkThaw(s, unit)
	s.frozenByManager, s.frozenBySystemd = false, s.frozenBySystemd && !unit
	w.changed(s)
}

func (w *world) thawSteps(head *step, a job.Thaw) {
	var thawed job.Thawed
	for _, key := range a.Steps {
		s := w.steps[key]
		if w.fails(head) {
			thawed.Err = errShortage
			break
		}
		w.thaw(s, a.Units)
		if thawed.Count++; s.frozen() {
			thawed.Err = api.Errorf(api.WrongState, "it is still frozen by a cgroup above it")
			break
		}
	}
	w.inManager(w.delay(head), func() {
		for _, key := range a.Steps {
			w.readFreezer(w.steps[key])
		}
		w.tell(head, thawed)
	})
}

func (w *world) warn(s *step, a job.Warn, err error) {
	if a.Thaw && (err == nil || s.dice.percent(50)) {
		w.thaw(s, a.ThawUnit)
	}
	if err == nil && a.Signal && !s.signalled && s.populated() && (!a.UnlessStopping || !s.stopping) {
		w.checkSIGTERM(s)
		s.signalled = true
		w.sigterm(s)
	}
	w.inManager(w.delay(s), func() {
		if a.Thaw {
			w.readFreezer(s)
		}
		w.tell(s, job.Warned{Err: err})
		s.warnedForGood = s.warnedForGood || (w.up && err == nil && s.signalled)
	})
}

func (w *world) readCounters(s *step, err error) job.CountersRead {
	if err != nil {
		return job.CountersRead{Err: err}
	}
	read := job.CountersRead{Statuses: s.zombieStatuses(), ClientDying: (s.attached() || s.start.Relayed) && s.clientDead}
	if s.counted, s.statusWasReadable = true, read.Statuses != nil; s.hasPayload {
		read.OOM, read.Usage = &job.OOMRead{Report: s.oomReport()}, cgroup.Usage{CPUUSec: new(uint64(1)), Pids: new(uint64(0))}
	}
	s.countersLost = s.countersLost || !s.hasPayload
	return read
}
