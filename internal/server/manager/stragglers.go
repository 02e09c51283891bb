package manager

import (
	"cmp"
	"context"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/evidence"
	"github.com/stepmgr/stepmgr/internal/node/proc"
)

const (
	// maxStragglers bounds how many stragglers a record names.
	maxStragglers = 8
	// maxSurveyed bounds how many stragglers are inspected in /proc. The cgroup's CPU time
	// still covers them all.
	maxSurveyed   = 64
	surveyTimeout = time.Second
)

// observeExit returns the event for the exit of the tasks, with the stragglers that they have
// left.
func (s *step) observeExit(statuses []uint32) job.TasksExited {
	if s.members().KnownEmpty() {
		return job.TasksExited{Statuses: statuses, Empty: true}
	}
	pids, _ := s.members().Procs() // Stragglers are ended even if they cannot be counted.
	return job.TasksExited{Statuses: statuses, Stragglers: len(pids), Sample: sampleProcesses(pids)}
}

func sampleProcesses(pids []int) (sample []api.Process) {
	for _, pid := range pids[:min(len(pids), maxStragglers)] {
		if comm := proc.Comm(pid); comm != "" {
			sample = append(sample, api.Process{PID: pid, Comm: comm})
		}
	}
	return sample
}

func (s *step) watchStragglers(a job.WatchStragglers) job.StragglersSeen {
	pause, cancel := context.WithTimeout(s.life, a.For)
	defer cancel()
	if s.members().WaitEmpty(pause) == nil {
		return job.StragglersSeen{}
	}
	<-pause.Done() // If the wait has failed, sleep instead, so that the job does not ask again at once.
	pids, err := s.members().Procs()
	seen := job.StragglersSeen{Count: len(pids), Sample: sampleProcesses(pids), CPUUSec: *cmp.Or(s.usage().CPUUSec, new(uint64)), Err: err}
	pids = pids[:min(len(pids), maxSurveyed)]
	for _, pid := range pids {
		seen.IOBytes += proc.IOBytes(pid) // The cgroup's own figure would leave out pipes and sockets.
	}
	ctx, cancel := context.WithTimeout(s.life, surveyTimeout)
	defer cancel()
	seen.Runnable = evidence.AnyRunnable(ctx, pids)
	return seen
}
