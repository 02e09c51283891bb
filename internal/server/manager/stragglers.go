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
	// maxStragglers bounds how many a record names.
	maxStragglers = 8
	// maxSurveyed bounds how many are read one by one. The CPU time covers them all.
	maxSurveyed    = 64
	surveyPatience = time.Second
)

// exit looks at what the tasks have left behind.
func (s *step) exit(statuses []uint32) job.TasksExited {
	if s.members().KnownEmpty() {
		return job.TasksExited{Statuses: statuses, Empty: true}
	}
	pids, _ := s.members().Procs() // Uncounted stragglers are ended all the same.
	return job.TasksExited{Statuses: statuses, Stragglers: len(pids), Sample: nameSome(pids)}
}

func nameSome(pids []int) (sample []api.Process) {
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
	<-pause.Done() // A wait that has failed must not make the looks spin.
	pids, err := s.members().Procs()
	seen := job.StragglersSeen{Count: len(pids), Sample: nameSome(pids), CPUUSec: *cmp.Or(s.usage().CPUUSec, new(uint64)), Err: err}
	pids = pids[:min(len(pids), maxSurveyed)]
	for _, pid := range pids {
		seen.IOBytes += proc.IOBytes(pid) // The cgroup's own figure would leave out pipes and sockets.
	}
	ctx, cancel := context.WithTimeout(s.life, surveyPatience)
	defer cancel()
	seen.Runnable = evidence.AnyRunnable(ctx, pids)
	return seen
}
