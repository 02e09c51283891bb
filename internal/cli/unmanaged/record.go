package unmanaged

import (
	"cmp"
	"crypto/rand"
	"os"
	"strconv"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/migrate"
)

// maxStragglers is the most stragglers that a record names. A manager uses the same limit.
const maxStragglers = 8

// newRecord returns the step's first record. There is no manager to give the job a number,
// so by default it is named after this process's pid.
func newRecord(spec api.StepSpec, pids []int, inForce api.Limits, unenforced []string) api.Record {
	jobID, step := cmp.Or(spec.NewJobID, "pid"+strconv.Itoa(os.Getpid())), cmp.Or(spec.Name, api.MainStep)
	// Ignore these errors, since the command can run without either value.
	layout, _ := migrate.Detect()
	at, _ := migrate.Locate(os.Getpid())
	return api.Record{
		ID: jobID + "." + step, Job: jobID, Step: step, Key: rand.Text(), UID: uint32(os.Geteuid()), Name: spec.Label,
		Command: job.RecordedCommand(spec.Command, job.MaxRecordedCommandBytes), Pids: pids, State: api.Running, Started: wallTime(),
		Limits: inForce, Gres: []api.Resource{}, Unenforced: unenforced,
		Mode: string(layout.Mode), Placement: api.PlacementNone, Cgroup: at.Path(),
	}
}

// noteEnding records why the step ends, and which stragglers it has. It must be called
// before the first SIGTERM, while the stragglers are still there to be counted.
func (s *Supervisor) noteEnding() {
	r := &s.record
	if r.Ending = (&api.Ending{Cause: s.lifecycle.cause, At: wallTime()}); r.Ending.Cause == api.EndCancel {
		r.Ending.UID = new(r.UID)
	}
	if !s.lifecycle.leftStragglers {
		return
	}
	left := s.family.living()
	r.Stragglers, r.StragglersWorking = len(left), len(left) > 0 && s.lifecycle.stragglers.Working
	for _, pid := range left[:min(len(left), maxStragglers)] {
		if comm := proc.Comm(pid); comm != "" {
			r.StragglerSample = append(r.StragglerSample, api.Process{PID: pid, Comm: comm})
		}
	}
}

// finalRecord returns the record of a step that has no processes left. Its usage has only
// times, because the other figures in rusage would mislead: the memory is that of the
// largest single process, and the writes include those that never reach a disk.
func (s *Supervisor) finalRecord(elapsed time.Duration) api.Record {
	if s.lifecycle.end(api.EndExit); s.record.Ending == nil {
		s.noteEnding()
	}
	user, system := s.family.user, s.family.system
	r := s.recordWith(api.Usage{
		WallUSec: quantity.USec(elapsed), CPUUSec: quantity.USec(user + system), CPUUserUSec: quantity.USec(user), CPUSystemUSec: quantity.USec(system),
	})
	r.State, r.Ended = job.Verdict(r), new(wallTime())
	return r
}

// stuckRecord returns the record of a stuck step. It has no CPU time, because a process's
// CPU time is known only once the process has been reaped.
func (s *Supervisor) stuckRecord(elapsed time.Duration, tasks []api.StuckTask) api.Record {
	r := s.recordWith(api.Usage{WallUSec: quantity.USec(elapsed)})
	r.State, r.Stuck = api.Stuck, &api.StuckReport{Since: wallTime(), Step: r.ID, Tasks: tasks}
	return r
}

func (s *Supervisor) recordWith(usage api.Usage) api.Record {
	r := s.record
	if r.Usage = usage; r.Step == api.MainStep {
		r.JobUsage = &usage
	}
	if s.family.tasksExited() {
		r.ExitCode, r.Signal = job.Outcome(s.family.statuses)
		r.FailedTasks, r.FailedTaskSample = job.FailedTasks(r.Pids, s.family.statuses)
	}
	return r
}

// wallTime returns the current time in the zone and precision that a manager records.
func wallTime() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }
