package explain

import (
	"cmp"
	"fmt"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
)

// failedTasks says which tasks of a step with several tasks have failed, or returns "". It
// says nothing after a cancel or a timeout, where the tasks are expected to die.
func failedTasks(r api.Record) string {
	if len(r.FailedTaskSample) == 0 || (r.State != api.StateFailed && r.State != api.OutOfMemory) {
		return ""
	}
	var named []string
	for _, task := range r.FailedTaskSample[:min(len(r.FailedTaskSample), 4)] {
		named = append(named, fmt.Sprintf("task %d with %s", task.Rank, Exit(api.Record{ExitCode: task.ExitCode, Signal: task.Signal})))
	}
	return fmt.Sprintf("%d of its %d tasks failed", r.FailedTasks, len(r.Pids)) + listSample(": ", named, r.FailedTasks)
}

// pidsLimit says that a limit on the number of processes was hit, or returns "". If the
// limit is shared, another step may have hit it, so such a hit is reported only for a step
// that has failed.
func pidsLimit(r api.Record) string {
	own := *cmp.Or(r.PidsLimitHits, new(uint64))
	switch {
	case own > 0 && r.Limits.Pids != nil && !mayHaveReachedPids(r):
		return fmt.Sprintf("the kernel refused it %s at a limit on processes and threads, though it had at most %d of its %d: its job's --pids, which all steps share, a TasksMax above the job, or a limit inside the step",
			quantity.FormatCount(own, "fork"), *r.Usage.PidsPeak, *r.Limits.Pids)
	case own > 0 && r.Limits.Pids != nil:
		return fmt.Sprintf("the kernel refused it %s at a limit on processes and threads (--pids %d)", quantity.FormatCount(own, "fork"), *r.Limits.Pids)
	case own > 0:
		return fmt.Sprintf("the kernel refused it %s at a limit on processes and threads (pids.max) that stepmgr did not set", quantity.FormatCount(own, "fork"))
	case r.SharedPidsLimitHits > 0 && r.State == api.StateFailed:
		return fmt.Sprintf("while it ran, the kernel refused %s at a limit on processes and threads that it shares: its job's --pids, or a TasksMax above the job",
			quantity.FormatCount(r.SharedPidsLimitHits, "fork"))
	}
	return ""
}

// mayHaveReachedPids reports whether the step may have reached its own --pids. Its count
// of refused forks does not prove that, because the count can include forks that another
// limit refused.
func mayHaveReachedPids(r api.Record) bool {
	return r.Limits.Pids != nil && *cmp.Or(r.Usage.PidsPeak, r.Limits.Pids) >= *r.Limits.Pids
}

// hitWithoutKill says that a command was denied memory although nothing was killed, or
// returns "". It applies to a command that ended by itself or ran out of time. A timeout
// is included because a command can become very slow at its memory limit, and then it
// needs more memory, not more time.
func hitWithoutKill(r api.Record) string {
	if r.OOM == nil || !r.OOM.HitWithoutKill || (r.State != api.Completed && r.State != api.StateFailed && r.State != api.Timeout) {
		return ""
	}
	return "it hit a memory limit and the kernel killed nothing, so a read, a write or an allocation may have failed"
}

func (a *Account) failures(r api.Record) {
	if line := hitWithoutKill(r); line != "" {
		a.say("%s.", line)
		a.advise("Check its output, and give it more with --mem.")
	}
	if line := failedTasks(r); line != "" {
		a.say("%s.", line)
	}
	line := pidsLimit(r)
	if line == "" {
		return
	}
	switch a.say("%s.", line); {
	case mayHaveReachedPids(r):
		a.advise("Raise --pids, or have it start fewer threads; libraries often start one for each CPU.")
	case r.Limits.Pids != nil:
		a.advise("Raise the job's --pids if its other steps have used that up, or else the other limit; or have it start fewer threads.")
	default:
		a.advise("Raise TasksMax of the slice or container around the job, or have it start fewer threads.")
	}
}
