// Package evidence finds out why tasks survive SIGKILL.
package evidence

import (
	"context"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/proc"
)

// maxTasks bounds a report. Tasks that are stuck together are mostly stuck alike.
const maxTasks = 32

// Gather describes the processes. Reading a stuck process's files can itself
// hang, so Gather returns what it has when ctx ends.
func Gather(ctx context.Context, pids []int) []api.StuckTask {
	tasks := []api.StuckTask{}
	for _, pid := range pids[:min(len(pids), maxTasks)] {
		found := make(chan api.StuckTask, 1)
		go func() { found <- describe(pid) }()
		select {
		case task := <-found:
			tasks = append(tasks, task)
		case <-ctx.Done():
			tasks = append(tasks, api.StuckTask{PID: pid})
		}
	}
	return tasks
}

func describe(pid int) api.StuckTask {
	task := api.StuckTask{PID: pid}
	if stat, err := proc.ReadStat(pid); err == nil {
		task.Comm, task.State = &stat.Comm, &stat.State
	}
	if wchan, err := proc.Read(pid, "wchan"); err == nil && wchan != "0" {
		task.Wchan = new(strings.TrimSpace(wchan))
	}
	return task
}
