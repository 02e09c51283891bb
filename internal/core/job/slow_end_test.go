package job_test

import (
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/job"
)

const (
	look     = 200 * time.Millisecond
	lookNext = "main WatchStragglers{For:200ms}"
	sigterm  = "main Warn{Signal:true}"
)

// leaveStraggler starts a job whose command exits at once, and leaves a process behind.
func leaveStraggler(t *testing.T, asked api.Limits, status uint32, want string) *scene {
	t.Helper()
	c := newScene(t)
	c.start("main", 1, asked)
	c.send("main", job.TasksExited{Statuses: []uint32{status}, Stragglers: 1})
	c.send("main", job.ReportExit{Request: c.by(owner), Statuses: []uint32{status}})
	c.on("main", job.StopChecked{}, want)
	return c
}

func TestAnIdleStragglerIsEndedWithinASecond(t *testing.T) {
	c := leaveStraggler(t, noLimits, 0, lookNext)
	for i, want := range []string{lookNext, lookNext, lookNext, sigterm} {
		c.after(look)
		// It has timers, and is caught running once.
		c.on("main", job.StragglersSeen{Count: 1, CPUUSec: uint64(i) * 1000, IOBytes: uint64(i) * 64, Runnable: i == 1}, want)
	}
	c.clear("main")
	if r := c.record("main"); r.State != api.Completed || r.Stragglers != 1 || r.StragglersWorking {
		t.Errorf("the record is %s", toJSON(r))
	}
}

func TestAWorkingStragglerMayFinish(t *testing.T) {
	for name, seen := range map[string]func(i uint64) job.StragglersSeen{
		"computing":    func(i uint64) job.StragglersSeen { return job.StragglersSeen{Count: 1, CPUUSec: i * 50_000} },
		"uploading":    func(i uint64) job.StragglersSeen { return job.StragglersSeen{Count: 1, IOBytes: i << 16} },
		"kept waiting": func(uint64) job.StragglersSeen { return job.StragglersSeen{Count: 1, Runnable: true} },
	} {
		t.Run(name, func(t *testing.T) {
			c := leaveStraggler(t, noLimits, 0, lookNext)
			for i := range uint64(100) {
				c.after(look)
				c.on("main", seen(i), lookNext)
			}
			c.on("main", job.StragglersSeen{}, sigterm)
			c.clear("main")
			if r := c.record("main"); r.State != api.Completed || r.Stragglers != 0 || r.StragglersWorking {
				t.Errorf("the record is %s", toJSON(r))
			}
		})
	}
}

func TestABusyStragglerIsCutOffAndRecorded(t *testing.T) {
	c := leaveStraggler(t, noLimits, 0, lookNext)
	busy := job.StragglersSeen{Count: 2, Runnable: true}
	c.after(20 * time.Second)

	// A new manager gives it only what is left.
	c.crash(0)
	found := c.found("main")
	found.Exit = &job.TasksExited{Stragglers: 2}
	c.send("", job.Recovered{Steps: []job.Found{found}})
	c.on("main", job.StopChecked{}, lookNext)
	c.on("main", busy, lookNext)
	c.on("main", busy, lookNext)
	c.after(10*time.Second - 1)
	c.after(1, sigterm)
	c.clear("main")
	if r := c.record("main"); r.State != api.Completed || r.Stragglers != 2 || !r.StragglersWorking {
		t.Errorf("the record is %s", toJSON(r))
	}
}

func TestWaitStragglersHoldsForIdleOnesButNotPastTheTimeLimit(t *testing.T) {
	const slowLook = "main WatchStragglers{For:2s}"
	for wait, end := range map[time.Duration]time.Duration{8 * time.Second: 8 * time.Second, time.Hour: 10 * time.Second} {
		c := leaveStraggler(t, api.Limits{WaitStragglersUSec: quantity.USec(wait), TimeUSec: tenSeconds.TimeUSec}, 0, lookNext)
		c.on("main", job.StragglersSeen{Count: 1}, lookNext)
		for range 3 {
			c.after(2 * time.Second)
			c.on("main", job.StragglersSeen{Count: 1}, slowLook)
		}
		c.after(end - 6*time.Second - 1)
		c.after(1, sigterm)
		c.clear("main")
		if r := c.record("main"); r.Stragglers != 1 || (r.State == api.Timeout) != (wait == time.Hour) {
			t.Errorf("with a wait of %v, the record is %s", wait, toJSON(r))
		}
	}
}

func TestAShortWaitRecordsTheWorkThatItCutsOff(t *testing.T) {
	c := leaveStraggler(t, api.Limits{WaitStragglersUSec: quantity.USec(time.Second)}, 0, lookNext)
	for range 2 {
		c.after(look)
		c.send("main", job.StragglersSeen{Count: 1, Runnable: true})
	}
	c.after(time.Second-2*look, sigterm)
	if c.clear("main"); !c.record("main").StragglersWorking {
		t.Errorf("the record is %s", toJSON(c.record("main")))
	}
}

func TestCancellingWorkingStragglersIsNoSuccess(t *testing.T) {
	for working, want := range map[bool]api.State{true: api.Cancelled, false: api.Completed} {
		c := leaveStraggler(t, noLimits, 0, lookNext)
		for range 2 {
			c.on("main", job.StragglersSeen{Count: 1, Runnable: working}, lookNext)
		}
		c.on("main", job.Cancel{Request: c.by(owner)}, "Reply{}", sigterm)
		if c.clear("main"); c.record("main").State != want {
			t.Errorf("want %s, have %s", want, toJSON(c.record("main")))
		}
	}
}

func TestNoStragglerIsAwaitedAfterCtrlCOrWithAWaitOfZero(t *testing.T) {
	leaveStraggler(t, api.Limits{WaitStragglersUSec: new(uint64)}, 0, sigterm)
	leaveStraggler(t, noLimits, 2, sigterm)
	leaveStraggler(t, noLimits, 130*exitCode, sigterm)
	leaveStraggler(t, noLimits, 1*exitCode, lookNext)
}

func TestASuspendedStragglerIsNotIdle(t *testing.T) {
	c := leaveStraggler(t, noLimits, 0, lookNext)
	c.on("main", job.FreezerRead{Frozen: true})
	c.on("main", job.StragglersSeen{Count: 1})
	c.after(time.Hour)
	c.on("main", job.FreezerRead{}, lookNext)
	c.on("main", job.StragglersSeen{Count: 1}, lookNext)
}

func evidence(state string) job.EvidenceGathered {
	return job.EvidenceGathered{Tasks: []api.StuckTask{{State: &state}}, SiteStuckAfter: 3 * time.Second}
}

// killImpatiently has a user's step with --stuck-after 1ms survive SIGKILL until it is first looked at.
func killImpatiently(t *testing.T) *scene {
	c := newScene(t)
	c.start("main", 0, api.Limits{StuckAfterUSec: quantity.USec(time.Millisecond)})
	c.send("main", job.Cancel{Request: c.by(owner), Grace: new(time.Duration)})
	c.after(job.LeastStuckAfter - 1)
	c.after(1, "main GatherEvidence{}")
	return c
}

func TestAStepThatIsSlowToDieIsNotStuck(t *testing.T) {
	c := killImpatiently(t)
	c.on("main", evidence("R"))
	c.expectEnd("main", api.Completing, api.EndCancel)
	c.after(time.Second, "main GatherEvidence{}")
	c.on("main", evidence("R"))
	c.after(time.Second, "main GatherEvidence{}")
	c.on("main", evidence("R"), "main RunHook{}")
	c.expectEnd("main", api.Stuck, api.EndCancel)
}

func TestAUsersStuckStepRunsNoHookBeforeTheSitesTime(t *testing.T) {
	c := killImpatiently(t)
	c.on("main", evidence("D"))
	c.expectEnd("main", api.Stuck, api.EndCancel)
	c.on("main", job.Killed{}, "main ReadCounters{}")
	c.clear("main")
	if !c.job.Done() {
		t.Errorf("the job waits for %s", describe(c.asked["main"]))
	}
}

func TestImmunityIsLiftedOnlyIfTheKernelFindsNoVictim(t *testing.T) {
	c := newScene(t)
	c.start("main", 1, noLimits)
	read := func(kills, own, ofJob uint64) job.OOMRead {
		return job.OOMRead{Report: cgroup.OOMReport{Kills: kills, Levels: []cgroup.OOMLevel{{Hits: own}, {}, {Hits: ofJob}}}}
	}
	for n := uint64(1); n < 4; n++ {
		c.on("main", read(n-1, n, 0))
		c.on("main", read(n, n, 0), "main RecheckOOM{}")
		c.after(2 * time.Second)
	}
	c.on("main", read(3, 4, 0))
	c.after(time.Second)
	c.on("main", read(3, 90, 0), "main LiftOOMImmunity{}")
	c.on("main", read(3, 90, 1))
	c.after(time.Second)
	c.on("main", read(3, 90, 70), "main LiftOOMImmunity{WholeJob:true}")
}

func TestAHitThatKilledNothingIsRecorded(t *testing.T) {
	hits := func(own, ofJob uint64) cgroup.OOMReport {
		return cgroup.OOMReport{Levels: []cgroup.OOMLevel{{Hits: own}, {}, {Hits: ofJob}}}
	}
	for name, one := range map[string]struct {
		last          cgroup.OOMReport
		company, want bool
	}{
		"only earlier hits":             {hits(0, 4), false, false},
		"its own limit":                 {hits(1, 4), true, true},
		"the job's limit":               {hits(0, 5), false, true},
		"a hit that may be a sibling's": {hits(0, 5), true, false},
	} {
		c := newScene(t)
		c.baseline = new(hits(0, 4))
		c.start("main", 0, noLimits)
		if c.start("a", 1, noLimits); one.company {
			c.start("b", 1, noLimits)
		}
		for _, e := range []job.Event{job.TasksExited{}, job.StopChecked{}, job.Warned{}, job.Emptied{}, job.Killed{}} {
			c.send("a", e)
		}
		c.send("a", job.CountersRead{OOM: &job.OOMRead{Report: one.last}})
		if oom := c.record("a").OOM; oom.HitWithoutKill != one.want || oom.Kills != 0 {
			t.Errorf("%s: the record has %s", name, toJSON(oom))
		}
	}
}

func TestTheRecordNamesTheTasksThatFailed(t *testing.T) {
	c := newScene(t)
	c.start("main", 4, noLimits)
	statuses := []uint32{0, 3 * exitCode, 0, byKill}
	c.send("main", job.TasksExited{})
	c.send("main", job.ReportExit{Request: c.by(owner), Statuses: statuses})
	c.send("main", job.StopChecked{})
	c.clear("main")
	const want = `[{"rank":1,"pid":0,"exit_code":3,"signal":null},{"rank":3,"pid":0,"exit_code":null,"signal":9}]`
	if r := c.record("main"); r.FailedTasks != 2 || string(toJSON(r.FailedTaskSample)) != want {
		t.Errorf("the record is %s", toJSON(r))
	}
}
