package job_test

import (
	"errors"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources"
)

// sceneInSlurm has a job without a command, and one step.
func sceneInSlurm(t *testing.T) *scene {
	c := newScene(t)
	c.traits.InSlurm = true
	c.job = job.New(c.traits)
	c.start("main", 0, noLimits)
	c.start("task", 1, noLimits)
	return c
}

var slurmStepEnded = job.EndedOutside{Cause: api.EndSlurmStep}

func TestTheEndOfSlurmsStepKillsAtOnce(t *testing.T) {
	c := sceneInSlurm(t)
	c.on("main", slurmStepEnded, "main Kill{}", "task Kill{}")
	c.send("task", job.EndedOutside{Cause: api.EndClientGone})
	c.clear("task")
	c.clear("main")
	c.expectEnd("task", api.Cancelled, api.EndSlurmStep)
	c.expectEnd("main", api.Completed, api.EndSlurmStep)
}

func TestOnlyTheGuardsKillIsBlamedOnSlurm(t *testing.T) {
	for status, want := range map[uint32]api.EndCause{byKill: api.EndSlurmStep, 0: api.EndExit, exitCode: api.EndExit} {
		c := sceneInSlurm(t)
		c.on("task", job.TasksExited{Statuses: []uint32{status}}, "task CheckStopping{}")
		c.send("main", slurmStepEnded)
		if have := c.record("task").Ending.Cause; have != want {
			t.Errorf("status %d: want the cause %s, have %s", status, want, have)
		}
	}
}

func TestAStartLearnsThatSlurmHasSuspendedTheJob(t *testing.T) {
	c := sceneInSlurm(t)
	c.send("main", job.FreezerRead{Frozen: true})
	c.send("", job.Start{Request: c.by(owner), Key: "late", Tasks: 1, Limits: c.limits(noLimits, resources.NewStep)})
	if !errors.Is(c.reply.Err, job.ErrSuspendedBySlurm) {
		t.Errorf("have %v", c.reply.Err)
	}
	c.send("main", job.FreezerRead{Frozen: false})
	c.start("late", 1, noLimits)
}
