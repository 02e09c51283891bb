package job_test

import (
	"encoding/json"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources"
	"github.com/stepmgr/stepmgr/oomd"
)

var (
	noLimits   = api.Limits{}
	tenSeconds = api.Limits{TimeUSec: quantity.USec(10 * time.Second)}
)

func TestAStepFromItsTasksExitToItsRecord(t *testing.T) {
	c := newScene(t)
	c.start("main", 1, noLimits)
	c.after(time.Minute)
	c.on("main", job.TasksExited{Statuses: []uint32{3 * exitCode}}, "main CheckStopping{}")
	c.on("main", job.ReportExit{Request: c.by(owner), Statuses: []uint32{3 * exitCode}}, "Reply{}")
	c.on("main", job.StopChecked{}, "main Warn{Signal:true}")
	c.on("main", job.Warned{}, "main AwaitEmpty{}")
	c.on("main", job.Emptied{}, "main Kill{}")
	c.on("main", job.Killed{}, "main ReadCounters{}")
	c.on("main", job.CountersRead{Usage: cgroup.Usage{CPUUSec: new(uint64(5))}}, "main Remove{}")
	c.on("main", job.Removed{}, "main Release{}")
	c.expectEnd("main", api.Completing, api.EndExit)
	c.on("main", job.Released{})
	c.expectEnd("main", api.StateFailed, api.EndExit)
	if r := c.record("main"); *r.ExitCode != 3 || *r.JobUsage.CPUUSec != 5 || quantity.Duration(r.Usage.WallUSec) != time.Minute || !c.job.Done() {
		t.Errorf("the record is %s", toJSON(r))
	}
}

func TestAStepThatIsKnownToBeEmptySkipsItsGrace(t *testing.T) {
	c := newScene(t)
	c.start("main", 1, noLimits)
	c.on("main", job.TasksExited{Statuses: []uint32{0}, Empty: true}, "main CheckStopping{}")
	c.on("main", job.StopChecked{}, "main Kill{}")
	c.expectEnd("main", api.Completing, api.EndExit)
}

func TestAGraceCannotOutlastTheJobsTimeLimit(t *testing.T) {
	c := newScene(t)
	c.start("main", 0, tenSeconds)
	c.start("solve", 1, noLimits)
	c.on("main", job.Cancel{Request: c.by(owner), Grace: new(time.Hour)}, "Reply{}", "main Warn{Signal:true}", "solve Warn{Signal:true}")
	c.on("solve", job.Warned{}, "solve AwaitEmpty{}")
	c.clear("main")

	// The main step is empty, and the job's clock runs on.
	c.after(10 * time.Second)
	c.after(2*time.Second - 1)
	c.after(1, "solve Kill{}")
	c.clear("solve")
	c.after(time.Second, "solve Release{}")
	c.on("solve", job.Released{}, "main ReadJobUsage{}")
	c.clear("main")
	c.expectEnd("main", api.Cancelled, api.EndCancel)
	if usage := c.record("main").JobUsage; quantity.Duration(usage.WallUSec) != 12*time.Second || *usage.CPUUSec != 700 {
		t.Errorf("the job's usage is %s", toJSON(usage))
	}
}

func TestSuspendingAJobReachesAStepInItsGrace(t *testing.T) {
	c := newScene(t)
	c.start("main", 0, noLimits)
	c.start("solve", 1, noLimits)
	c.on("solve", job.Cancel{Request: c.by(owner), Grace: new(time.Hour)}, "Reply{}", "solve Warn{Signal:true}")
	c.on("main", job.Suspend{Request: c.by(root)})
	c.on("solve", job.Warned{}, "main Freeze{}", "solve Freeze{}", "solve AwaitEmpty{}")
}

func TestASuspensionFailsIfAStepThatAwaitsItsSIGTERMDoesNotFreeze(t *testing.T) {
	c := newScene(t)
	c.start("main", 0, noLimits)
	c.start("solve", 1, noLimits)
	c.on("solve", job.Cancel{Request: c.by(owner), Grace: new(time.Hour)}, "Reply{}", "solve Warn{Signal:true}")
	c.on("solve", job.Warned{Err: errShortage})
	c.on("main", job.Suspend{Request: c.by(root)}, "main Freeze{}", "solve Freeze{}")
	c.on("main", job.Froze{})
	c.on("solve", job.Froze{Err: errShortage}, "main Thaw{Steps:[main solve]}")
	c.on("main", job.Thawed{Count: 2}, "Reply{Failed}")
}

// "systemctl thaw" would lift a suspension that rested on systemd's freeze alone.
func TestASuspensionAfterAFailedOneFreezesAStepThatSystemdHasFrozen(t *testing.T) {
	c := newScene(t)
	c.start("main", 1, noLimits)
	c.on("main", job.Suspend{Request: c.by(root)}, "main Freeze{}")
	c.on("main", job.Froze{Err: errShortage}, "main Thaw{Steps:[main]}")
	c.on("main", job.Thawed{Err: errShortage}, "Reply{Failed}")
	c.on("main", job.FreezerRead{Frozen: true})
	c.on("main", job.Suspend{Request: c.by(root)}, "main Freeze{}")
}

func TestBestEffortDropsALimitThatTheKernelLacksButNotForAShortage(t *testing.T) {
	for cause, want := range map[error]job.Phase{cgroup.ErrUnsupported: job.Limiting, syscall.EMFILE: job.Undoing} {
		c := newScene(t)
		limited := c.limits(api.Limits{MemoryBytes: new(uint64(mebibyte))}, resources.NewJob)
		c.send("", job.Start{Request: c.by(owner), JobID: "42", Owner: bob, Key: "main", Limits: limited, BestEffort: true})
		c.send("main", job.Spawned{Anchor: job.ProcessID{PID: 60}})
		c.send("main", job.ScopeOpened{})
		c.send("main", job.LimitsSet{Err: job.LimitError{Limit: string(cgroup.Memory), Err: cause}})
		if have := c.views["main"].Phase; have != want {
			t.Errorf("%v: want phase %d, have %d", cause, want, have)
		}
	}
}

func suspendedByRoot(t *testing.T) *scene {
	c := newScene(t)
	c.start("main", 1, noLimits)
	c.on("main", job.Suspend{Request: c.by(root)}, "main Freeze{}")
	c.on("main", job.FreezerRead{Frozen: true})
	c.on("main", job.Froze{}, "Reply{}")
	return c
}

func TestWhatRootSuspendedIsKilledFrozenIfItsOwnerCancelsIt(t *testing.T) {
	c := suspendedByRoot(t)
	c.on("main", job.Resume{Request: c.by(owner)}, "Reply{AccessDenied}")
	// A second Freeze would thaw the step if it failed.
	c.on("main", job.Suspend{Request: c.by(owner)}, "Reply{}")
	c.on("main", job.Resume{Request: c.by(owner)}, "Reply{AccessDenied}")
	c.on("main", job.Cancel{Request: c.by(owner), Grace: new(time.Hour)}, "Reply{}", "main Kill{}")
}

func TestRootsSuspensionOvertakesTheOwnersWaitingChanges(t *testing.T) {
	c := newScene(t)
	c.start("main", 1, noLimits)
	for range 3 {
		c.send("main", job.Update{Request: c.by(owner), Limits: c.limits(api.Limits{Pids: new(uint64(9))}, resources.JobUpdate)})
	}
	c.on("main", job.Suspend{Request: c.by(root)})
	c.on("main", job.LimitsChanged{}, "Reply{}", "main Freeze{}")
}

func TestWhatRootSuspendedIsThawedForItsSIGTERMIfRootCancelsIt(t *testing.T) {
	c := suspendedByRoot(t)
	c.on("main", job.Cancel{Request: c.by(root)}, "Reply{}", "main Warn{Thaw:true ThawUnit:true Signal:true}")
}

func TestTheFirstReasonStandsAndALaterOneOnlyBringsSIGKILLNearer(t *testing.T) {
	c := newScene(t)
	c.start("main", 1, tenSeconds)
	c.after(10*time.Second, "main Warn{Signal:true}")
	c.on("main", job.Warned{}, "main AwaitEmpty{}")
	c.on("main", job.Cancel{Request: c.by(root), Grace: new(time.Second)}, "Reply{}")
	c.on("main", job.Cancel{Request: c.by(root), Grace: new(time.Hour)}, "Reply{}")
	c.after(time.Second, "main Kill{}")
	c.on("main", job.ReportExit{Request: c.by(owner), Statuses: []uint32{byKill}}, "Reply{}")
	c.clear("main")
	c.expectEnd("main", api.Timeout, api.EndTimeLimit)
}

func TestTasksThatExitedWhileNoManagerRanDidNotTimeOut(t *testing.T) {
	c := newScene(t)
	c.start("main", 1, tenSeconds)
	c.crash(time.Minute)
	found := c.found("main")
	found.Exit = &job.TasksExited{Statuses: []uint32{0}}
	c.on("", job.Recovered{Steps: []job.Found{found}}, "main CheckStopping{}", "main Warn{Signal:true}")
	c.on("main", job.ReportExit{Request: c.by(owner), Statuses: []uint32{0}}, "Reply{}")
	c.clear("main")
	c.expectEnd("main", api.Completed, api.EndExit)
}

func TestSIGTERMIsTriedAgainThroughAShortageAndNotAfterARestart(t *testing.T) {
	c := newScene(t)
	c.start("main", 1, noLimits)
	c.on("main", job.Cancel{Request: c.by(owner)}, "Reply{}", "main Warn{Signal:true}")
	c.on("main", job.Warned{Err: errShortage})
	c.after(100*time.Millisecond, "main Warn{Signal:true}")
	c.on("main", job.Warned{Err: errShortage})
	c.after(100 * time.Millisecond)
	c.after(100*time.Millisecond, "main Warn{Signal:true}")
	c.on("main", job.Warned{}, "main AwaitEmpty{}")
	c.crash(700 * time.Millisecond)
	c.on("", job.Recovered{Steps: []job.Found{c.found("main")}}, "main AwaitEmpty{}")
	c.after(time.Second, "main Kill{}")
}

func TestAKillDoesNotWaitForAnUpdateThatHangs(t *testing.T) {
	c := newScene(t)
	c.start("main", 1, noLimits)
	c.send("main", job.Update{Request: c.by(owner), Limits: c.limits(api.Limits{Pids: new(uint64(9))}, resources.JobUpdate)})
	c.on("main", job.Cancel{Request: c.by(owner), Grace: new(time.Duration(0))}, "Reply{}", "main Kill{}")
	// The payload stays until nothing can act on it.
	c.on("main", job.Killed{})
	c.on("main", job.LimitsChanged{}, "Reply{}", "main ReadCounters{}")
}

func TestAStatusThatCannotBeKnownIsLost(t *testing.T) {
	c := newScene(t)
	c.start("main", 1, noLimits)
	c.on("main", job.TasksExited{}, "main CheckStopping{}")
	c.on("main", job.StopChecked{}, "main Warn{Signal:true}")
	c.clear("main")
	c.on("main", job.ReportExit{Request: c.by(root), Statuses: []uint32{0}}, "Reply{AccessDenied}")
	c.on("main", job.ReportExit{Request: c.by(owner), Statuses: []uint32{0, 0}}, "Reply{InvalidArgument}")

	// The client is stopped, and has until the step would be stuck.
	c.after(3*time.Second - 1)
	c.after(1, "main Release{}")
	c.clear("main")
	c.expectEnd("main", api.Lost, api.EndExit)
}

func TestAJobWithoutACommandEndsAsItIsTold(t *testing.T) {
	for status, want := range map[uint32]api.State{0: api.Completed, exitCode: api.StateFailed} {
		c := newScene(t)
		c.start("main", 0, noLimits)
		c.on("main", job.Finish{Request: c.by(owner), Exit: job.TasksExited{Statuses: make([]uint32, api.MaxTasks+1)}}, "Reply{TooMany}")
		c.on("main", job.Finish{Request: c.by(owner), Exit: job.TasksExited{Statuses: []uint32{status}}}, "Reply{}", "main Warn{Signal:true}")
		c.clear("main")
		c.expectEnd("main", want, api.EndExit)
	}
}

func TestAStepThatIsSavedAsRunningRunsEvenIfItsJobEndsDuringTheSave(t *testing.T) {
	c := newScene(t)
	c.start("main", 0, tenSeconds)
	c.send("", job.Start{Request: c.by(owner), Key: "late", Name: "late", Limits: c.limits(noLimits, resources.NewStep)})
	for _, answer := range []job.Event{job.Spawned{Anchor: job.ProcessID{PID: 61}}, job.ScopeOpened{}, job.LimitsSet{}} {
		c.send("late", answer)
	}
	c.now += 10 * time.Second
	c.on("late", job.Moved{}, "main Warn{Signal:true}", "Reply{}", "late Warn{Signal:true}")
	c.expectEnd("late", api.Completing, api.EndJobTimeLimit)
}

func TestADetachedStartIsAnsweredByItsDeadlineIfItsTasksCannotBeReleased(t *testing.T) {
	c := newScene(t)
	c.send("", job.Start{Request: c.by(owner), JobID: "42", Owner: bob, Key: "main", Tasks: 1, Detached: true, Limits: c.limits(noLimits, resources.NewJob)})
	forked := job.TasksForked{Tasks: []job.ProcessID{{PID: 61}}}
	for _, answer := range []job.Event{job.Spawned{Anchor: job.ProcessID{PID: 60}}, job.ScopeOpened{}, job.LimitsSet{}, forked} {
		c.send("main", answer)
	}
	c.on("main", job.Moved{}, "main ReleaseTasks{}")
	c.after(requestTimeout, "Reply{}")
	c.on("main", job.TasksReleased{})
}

func TestAStepThatTheFirstReleaseSavedIsCarriedOn(t *testing.T) {
	data, err := os.ReadFile("../../node/store/testdata/step-format-1.json")
	var saved job.SavedStep
	if err != nil || json.Unmarshal(data, &saved) != nil {
		t.Fatalf("cannot read the state: %v", err)
	}
	c, key := newScene(t), saved.Record.Key
	// The file is a step's, so its job's own state counts as lost.
	main := job.StandIn(c.instant(), []job.SavedStep{saved})
	c.on("", job.Recovered{Steps: []job.Found{{Saved: main}, {Saved: saved}}}, main.JobKey+" Warn{Signal:true}", key+" Kill{}")
	c.expectEnd(key, api.Stuck, api.EndCancel)
	// It was counted, and its counters are not read again.
	c.on(key, job.Killed{}, key+" Remove{}")
	c.on(key, job.Removed{})
	c.after(time.Second, key+" Release{}")
	c.clear(key)
	c.expectEnd(key, api.OutOfMemory, api.EndCancel)
	if r := c.record(key); *r.Signal != byKill || *r.OOM.Cause != oomd.JobLimit || *r.Usage.CPUUSec != 2 || r.Stragglers != 1 || !slices.Equal(r.Command, saved.Record.Command) {
		t.Errorf("the record is %s", toJSON(r))
	}
	c.clear(main.JobKey)
	c.expectEnd(main.JobKey, api.Lost, api.EndAnchorLost)
}

func TestARebootLosesARunningStepAndKeepsAnEarlierReason(t *testing.T) {
	c := newScene(t)
	c.start("main", 1, noLimits)
	running := c.found("main").Saved
	running.Record.OOM = &api.OOM{}
	if r := job.EndedByReboot(c.instant(), running); r.State != api.Lost || r.Ending.Cause != api.EndReboot || r.OOM != nil || r.Ended == nil || running.OwesRecoveredHook() {
		t.Errorf("the record is %s", toJSON(r))
	}

	c.on("main", job.Cancel{Request: c.by(owner), Grace: new(time.Duration(0))}, "Reply{}", "main Kill{}")
	c.after(3*time.Second, "main GatherEvidence{}")
	c.on("main", job.EvidenceGathered{}, "main RunHook{}")
	stuck := c.found("main").Saved
	if r := job.EndedByReboot(c.instant(), stuck); r.State != api.Cancelled || !stuck.OwesRecoveredHook() {
		t.Errorf("the record is %s", toJSON(r))
	}
}

func TestAJobsLiveUsageIsItsSlicesWithoutTheAnchors(t *testing.T) {
	c := newScene(t)
	usage := func() (step, whole api.Usage) {
		r := c.views["main"].WithUsage(
			func() cgroup.Usage { return cgroup.Usage{CPUUSec: new(uint64(1)), Pids: new(uint64(1))} },
			func() cgroup.Usage { return cgroup.Usage{CPUUSec: new(uint64(9)), Pids: new(uint64(7))} }, 2).At(c.now)
		return r.Usage, *r.JobUsage
	}
	c.start("main", 1, noLimits)
	if _, whole := usage(); *whole.CPUUSec != 1 || *whole.Pids != 1 {
		t.Errorf("a job with only its main step has used %s", toJSON(whole))
	}
	c.start("solve", 1, noLimits)
	if step, whole := usage(); *step.CPUUSec != 1 || *whole.CPUUSec != 9 || *whole.Pids != 5 {
		t.Errorf("the main step has used %s, and its job %s", toJSON(step), toJSON(whole))
	}
}
