package job_test

import (
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/job"
)

func warnedBefore(lead time.Duration) api.Limits {
	asked := tenSeconds
	asked.Signal = &api.Warning{Number: 10, BeforeUSec: *quantity.USec(lead)}
	return asked
}

func TestTheWarningOfTheTimeLimitComesOnce(t *testing.T) {
	c := newScene(t)
	c.start("main", 1, warnedBefore(3*time.Second))
	c.after(7*time.Second - 1)
	c.after(1, "main SignalTasks{Signal:10}")
	c.crash(time.Second)
	c.on("", job.Recovered{Steps: []job.Found{c.found("main")}})
	c.after(2*time.Second, "main Warn{Signal:true}")
}

func TestAJobWithoutACommandPassesItsWarningToItsSteps(t *testing.T) {
	c := newScene(t)
	c.start("main", 0, warnedBefore(3*time.Second))
	c.after(2 * time.Second)
	c.start("solve", 1, noLimits)
	c.after(5*time.Second, "solve SignalTasks{Signal:10}")
}

func TestOnOOMTermEndsAStepWithItsGrace(t *testing.T) {
	c := newScene(t)
	c.start("main", 1, api.Limits{OnOOM: new(api.OOMTerm)})
	kill := job.OOMRead{Report: cgroup.OOMReport{Kills: 1, Levels: []cgroup.OOMLevel{{Hits: 1}, {}, {}}}}
	c.on("main", kill, "main RecheckOOM{}", "main Warn{Signal:true}")
	c.clear("main")
	c.after(time.Second, "main Release{}")
	c.on("main", job.Released{})
	c.expectEnd("main", api.OutOfMemory, api.EndOOMTerm)
}
