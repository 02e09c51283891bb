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

// maxStragglers is how many a record names, as in a manager's.
const maxStragglers = 8

// newRecord names the job after this process, since nobody hands out numbers.
func newRecord(spec api.StepSpec, pids []int, inForce api.Limits, unenforced []string) api.Record {
	jobID, step := cmp.Or(spec.NewJobID, "pid"+strconv.Itoa(os.Getpid())), cmp.Or(spec.Name, api.MainStep)
	// Neither is needed to run the command.
	layout, _ := migrate.Detect()
	at, _ := migrate.Locate(os.Getpid())
	return api.Record{
		ID: jobID + "." + step, Job: jobID, Step: step, Key: rand.Text(), UID: uint32(os.Geteuid()), Name: spec.Label,
		Command: job.RecordedCommand(spec.Command, job.MaxRecordedCommandBytes), Pids: pids, State: api.Running, Started: wallTime(),
		Limits: inForce, Gres: []api.Resource{}, Unenforced: unenforced,
		Mode: string(layout.Mode), Placement: api.PlacementNone, Cgroup: at.Path(),
	}
}

// noteEnding must come before the first SIGTERM, while the stragglers can still be counted.
func (s *Supervisor) noteEnding() {
	r := &s.record
	if r.Ending = (&api.Ending{Cause: s.course.cause, At: wallTime()}); r.Ending.Cause == api.EndCancel {
		r.Ending.UID = new(r.UID)
	}
	if !s.course.leftStragglers {
		return
	}
	left := s.family.living()
	r.Stragglers, r.StragglersWorking = len(left), len(left) > 0 && s.course.stragglers.Working
	for _, pid := range left[:min(len(left), maxStragglers)] {
		if comm := proc.Comm(pid); comm != "" {
			r.StragglerSample = append(r.StragglerSample, api.Process{PID: pid, Comm: comm})
		}
	}
}

// finalRecord is that of an empty step. Of the usage, only the times are known: rusage has
// the memory of the largest process alone, and counts writes that never reach a disk.
func (s *Supervisor) finalRecord(elapsed time.Duration) api.Record {
	if s.course.end(api.EndExit); s.record.Ending == nil {
		s.noteEnding()
	}
	user, system := s.family.user, s.family.system
	r := s.recordWith(api.Usage{
		WallUSec: quantity.USec(elapsed), CPUUSec: quantity.USec(user + system), CPUUserUSec: quantity.USec(user), CPUSystemUSec: quantity.USec(system),
	})
	r.State, r.Ended = job.Verdict(r), new(wallTime())
	return r
}

// stuckRecord has no CPU time, because that of a process is known only once it has been reaped.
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

// wallTime is the present as a manager would record it.
func wallTime() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }
