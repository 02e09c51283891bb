package job

import (
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

const (
	// The tasks' parent may be stopped, and so may not report their statuses. A step waits
	// for shortReport if its verdict is clear without the report, and otherwise for up to
	// longReport.
	shortReport = time.Second
	longReport  = time.Minute
	// releaseTimeout is how long a final record stays unpublished while systemd does not
	// answer.
	releaseTimeout = 2 * time.Second
	// RemovalPatience is how long a job's end waits for the removal of its private
	// directories. After that, the removal continues in the background.
	RemovalPatience = 5 * time.Second
)

// collect waits for the statuses that waitid gives the tasks' parent.
func (j *Job) collect(s *step) {
	s.giveUpAt = j.now.Mono + shortReport
	if len(s.Statuses) == 0 && s.Record.Ending.Cause == api.EndExit {
		s.giveUpAt = j.now.Mono + max(shortReport, min(longReport, quantity.Duration(s.Record.Limits.StuckAfterUSec)))
	}
	if j.enter(s, Collecting); s.ForkedByAnchor() && !s.StatusesReported {
		j.do(s, AskAnchor{})
	}
}

func (e AnchorAnswered) apply(_ *Job, s *step) {
	if s.parentGone = true; s.phase == Collecting && len(e.Statuses) == len(s.Tasks) {
		s.Statuses, s.StatusesReported = e.Statuses, true
	}
}

// The client is trusted to report the statuses, but nothing else.
func (e ReportExit) apply(j *Job, s *step) {
	var err error
	switch {
	case s.StatusesReported || s.phase >= Finished:
	case s.phase.Starting() || s.Client == nil || s.Relayed || s.Client.PID != e.Caller.PID || s.Requester != e.Caller.UID:
		err = api.Errorf(api.AccessDenied, "only the process that runs a step may report its exit")
	case len(e.Statuses) != len(s.Tasks):
		err = api.Errorf(api.InvalidArgument, "%d statuses for %d tasks", len(e.Statuses), len(s.Tasks))
	default:
		s.Statuses, s.StatusesReported = e.Statuses, true
		j.save(s)
	}
	j.reply(e.Request, err)
}

func (j *Job) countJob(s *step) {
	if s == j.main && j.hadSteps {
		j.do(s, ReadJobUsage{})
	} else {
		j.conclude(s)
	}
}

func (e JobUsageRead) apply(j *Job, s *step) {
	j.usage = finalUsage(j.usage, e.Usage)
	j.conclude(s)
}

// conclude makes the record of an empty step final.
func (j *Job) conclude(s *step) {
	r := &s.Record
	*r = j.view(s).At(j.now.Mono)
	r.ExitCode, r.Signal = Outcome(s.Statuses)
	r.FailedTasks, r.FailedTaskSample = FailedTasks(r.Pids, s.Statuses)
	// Record "client-gone" if the tasks died with their parent. They can end an instant
	// before it: one signal may reach their whole process group, or the dying parent may
	// close the gate of tasks that it has not released.
	withClient := s.ClientDied && !s.StatusesReported && (r.Signal != nil || (r.ExitCode != nil && *r.ExitCode == api.ExitFailure))
	if r.Ending.Cause == api.EndExit && s.Client != nil && !s.Relayed && (withClient || (s.parentGone && len(s.Statuses) == 0)) {
		r.Ending = &api.Ending{Cause: api.EndClientGone, At: r.Ending.At}
	}
	r.State, r.Ended = Verdict(*r), new(j.now.Wall)
	j.save(s)
	j.enter(s, Finished)
	// systemd takes longer to release the units than a short step takes for everything else.
	// So if the command has ended by itself, let "stepmgr run" return before the release. A
	// step that was ended in any other way is reported only once its units are gone. A job
	// with private directories also waits for the release, which removes them.
	if s.giveUpAt = j.now.Mono + releaseTimeout; s == j.main && limits.On(r.Limits.PrivateTmp) {
		s.giveUpAt += RemovalPatience
	} else if j.traits.AnswerFirst && s.Client != nil && r.Ending.Cause == api.EndExit && r.Stuck == nil {
		j.announceFinished(s)
	}
}

// Outcome picks the task with the highest exit status from wait statuses.
func Outcome(statuses []uint32) (exitCode, signal *int) {
	const signalBits, stopped = 0x7f, 0x7f
	highest := -1
	for _, status := range statuses {
		switch killedBy, code := int(status&signalBits), int(status>>8&0xff); {
		case killedBy != 0 && killedBy != stopped && 128+killedBy > highest:
			highest, exitCode, signal = 128+killedBy, nil, &killedBy
		case killedBy == 0 && code > highest:
			highest, exitCode, signal = code, &code, nil
		}
	}
	return exitCode, signal
}

// FailedTasks counts the tasks that have failed, and names the first few. It returns nothing
// for a step with a single task, or if a supervisor has reported only the highest status.
func FailedTasks(pids []int, statuses []uint32) (count int, sample []api.FailedTask) {
	const named = 8
	if len(pids) < 2 || len(statuses) != len(pids) {
		return 0, nil
	}
	for rank, status := range statuses {
		if status == 0 {
			continue
		}
		if count++; count <= named {
			exitCode, signal := Outcome([]uint32{status})
			sample = append(sample, api.FailedTask{Rank: rank, PID: pids[rank], ExitCode: exitCode, Signal: signal})
		}
	}
	return count, sample
}

// Verdict returns the first final state that applies. An unknown outcome never counts as a
// success.
func Verdict(record api.Record) api.State {
	switch cause := record.Ending.Cause; {
	case record.OOM != nil && record.OOM.Kills > 0:
		return api.OutOfMemory
	case cause == api.EndTimeLimit || cause == api.EndJobTimeLimit:
		return api.Timeout
	case cause == api.EndJobEnded && record.Step == api.ExternStep,
		cause == api.EndSlurmStep && (record.Step == api.ExternStep || record.Step == api.MainStep):
		// Such a step has no command to interrupt, and is meant to last until its job or
		// Slurm's step ends.
		return api.Completed
	case cause == api.EndAnchorLost || cause == api.EndReboot:
		return api.Lost
	case cause != api.EndExit:
		return api.Cancelled
	case record.ExitCode == nil && record.Signal == nil:
		return api.Lost
	case record.Signal != nil || *record.ExitCode != 0:
		return api.StateFailed
	}
	return api.Completed
}

// announceFinished makes the final state visible, and puts it in the history.
func (j *Job) announceFinished(s *step) {
	if s.Announced {
		return
	}
	s.Announced = true
	j.save(s)
	j.announce(s, api.EventStepFinished)
	if s == j.main {
		j.announce(s, api.EventJobFinished)
	}
}

func (e Released) apply(j *Job, s *step) {
	if e.Err != nil {
		j.retryWithBackoff(s, Releasing, "release the step's scope", e.Err)
		return
	}
	j.announceFinished(s)
	if _, numbered := j.number(s); numbered && !j.main.Announced {
		// Save the job's next step number. Until now, the step's own saved state showed that
		// its number is used.
		j.save(j.main)
	}
	j.remove(s)
}
