package job_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/job"
)

func TestAClientThatReportedAndLeftDidNotCancelItsStep(t *testing.T) {
	for _, want := range []struct {
		reported []uint32
		state    api.State
		cause    api.EndCause
	}{
		{[]uint32{3 * exitCode}, api.StateFailed, api.EndExit},
		{[]uint32{0}, api.Completed, api.EndExit},
		{[]uint32{uint32(syscall.SIGSEGV)}, api.StateFailed, api.EndExit},
		{nil, api.Cancelled, api.EndClientGone},
	} {
		c := newScene(t)
		c.start("main", 1, noLimits)
		c.crash(time.Minute)
		found := c.found("main")
		found.Exit = &job.TasksExited{}
		c.send("", job.Recovered{Steps: []job.Found{found}})
		if want.reported != nil {
			c.on("main", job.ReportExit{Request: c.by(owner), Statuses: want.reported}, "Reply{}")
		}
		for _, event := range []job.Event{
			job.EndedOutside{Cause: api.EndClientGone}, job.StopChecked{}, job.Warned{}, job.Emptied{}, job.Killed{},
			job.CountersRead{ClientDying: true}, job.Removed{}, job.Released{},
		} {
			c.send("main", event)
		}
		c.expectEnd("main", want.state, want.cause)
	}
}
