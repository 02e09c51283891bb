package compat

import (
	"cmp"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/cli/compat/jobs"
	"github.com/stepmgr/stepmgr/internal/cli/compat/launch"
	"github.com/stepmgr/stepmgr/internal/cli/compat/table"
)

func queueFields() table.Fields[jobs.Job] {
	host, now := forms.Host(), time.Now()
	field := func(letter byte, name, title string, value func(jobs.Job) string) table.Field[jobs.Job] {
		return table.Field[jobs.Job]{Letter: letter, Name: name, Title: title, Value: value}
	}
	note := func(key string) func(jobs.Job) string { return func(j jobs.Job) string { return orNull(j.Note(key)) } }
	onceStarted := func(otherwise string) func(jobs.Job) string {
		return func(j jobs.Job) string {
			if j.HasRun() {
				return host
			}
			return otherwise
		}
	}
	limited := func(part func(jobs.Job) time.Duration) func(jobs.Job) string {
		return func(j jobs.Job) string {
			if j.TimeLimit() == 0 {
				return "UNLIMITED"
			}
			return forms.ShortElapsed(max(0, part(j)))
		}
	}
	return table.Fields[jobs.Job]{
		field('A', "JobID", "JOBID", func(j jobs.Job) string { return j.ID.Raw() }),
		field('i', "JobArrayID", "JOBID", jobs.Job.Label),
		field('F', "ArrayJobID", "ARRAY_JOB_ID", func(j jobs.Job) string { return j.ID.Whole().String() }),
		field('K', "ArrayTaskID", "ARRAY_TASK_ID", jobs.Job.IndexList),
		field('j', "Name", "NAME", func(j jobs.Job) string { return jobs.NameOf(j.Record) }),
		field('u', "UserName", "USER", func(j jobs.Job) string { return userNames.User(j.UID) }),
		field('U', "UserID", "UID", func(j jobs.Job) string { return number(j.UID) }),
		field('T', "State", "STATE", func(j jobs.Job) string { return string(j.SlurmState()) }),
		field('t', "StateCompact", "ST", func(j jobs.Job) string { return j.SlurmState().Code() }),
		field('r', "Reason", "REASON", jobs.Job.Reason),
		field('R', "ReasonList", "NODELIST(REASON)", func(j jobs.Job) string {
			if !j.HasRun() || (j.State.Final() && j.Reason() != "None") {
				return "(" + j.Reason() + ")"
			}
			return host
		}),
		field('N', "NodeList", "NODELIST", onceStarted("")),
		field('B', "BatchHost", "EXEC_HOST", onceStarted("n/a")),
		field('D', "NumNodes", "NODES", func(jobs.Job) string { return "1" }),
		field('C', "NumCPUs", "CPUS", func(j jobs.Job) string { return number(jobs.CPUsOf(j.Record)) }),
		field('c', "MinCpus", "MIN_CPUS", func(j jobs.Job) string { return cmp.Or(j.Note("cpus-per-task"), "1") }),
		field(0, "NumTasks", "TASKS", func(j jobs.Job) string { return tasksOf(j.Record) }),
		field(0, "cpus-per-task", "CPUS_PER_TASK", func(j jobs.Job) string { return cmp.Or(j.Note("cpus-per-task"), "1") }),
		field('m', "MinMemory", "MIN_MEMORY", func(j jobs.Job) string {
			bytes, _ := j.Memory()
			return forms.Size(bytes)
		}),
		field('b', "tres-per-node", "TRES_PER_NODE", func(j jobs.Job) string { return cmp.Or(j.Gres(), "N/A") }),
		field(0, "tres-alloc", "TRES_ALLOC", trackable),
		field('M', "TimeUsed", "TIME", func(j jobs.Job) string { return forms.ShortElapsed(j.Elapsed()) }),
		field('l', "TimeLimit", "TIME_LIMIT", limited(jobs.Job.TimeLimit)),
		field('L', "TimeLeft", "TIME_LEFT", limited(func(j jobs.Job) time.Duration { return j.TimeLimit() - j.Elapsed() })),
		field('V', "SubmitTime", "SUBMIT_TIME", func(j jobs.Job) string { return forms.Date(j.SubmitTime(), "N/A") }),
		field('S', "StartTime", "START_TIME", func(j jobs.Job) string { return forms.Date(j.StartTime(), "N/A") }),
		field('e', "EndTime", "END_TIME", func(j jobs.Job) string { return forms.Date(j.EndTime(now), "N/A") }),
		field('E', "Dependency", "DEPENDENCY", func(j jobs.Job) string { return orNull(openDependencies(j)) }),
		field('Q', "PriorityLong", "PRIORITY", func(j jobs.Job) string { return number(priorityOf(j)) }),
		field('p', "Priority", "PRIORITY", func(j jobs.Job) string { return number(priorityOf(j)) }),
		field('Z', "WorkDir", "WORK_DIR", func(j jobs.Job) string { return orNull(j.Directory) }),
		field('o', "Command", "COMMAND", func(j jobs.Job) string { return orNull(commandOfJob(j)) }),
		field('P', "Partition", "PARTITION", jobs.Job.Partition),
		field('a', "Account", "ACCOUNT", note("account")),
		field('q', "QOS", "QOS", note("qos")),
		field('k', "Comment", "COMMENT", note("comment")),
		field('f', "Feature", "FEATURES", note("constraint")),
		field('v', "Reservation", "RESERVATION", note("reservation")),
		field('w', "WCKey", "WCKEY", note("wckey")),
		field(0, "RestartCnt", "RESTART_COUNT", func(j jobs.Job) string { return number(max(1, j.Attempt) - 1) }),
		field(0, "exit_code", "EXIT_CODE", func(j jobs.Job) string { return jobs.ExitCode(j.Record, j.SlurmState()) }),
	}
}

func tasksOf(r *api.Record) string {
	return cmp.Or(forms.Notes(r.Notes).Get("ntasks"), number(max(1, len(r.Pids))))
}

// priorityOf shifts a job's priority so that it is never negative, as in Slurm.
func priorityOf(j jobs.Job) int { return api.MaxPriority + j.Priority }

func openDependencies(j jobs.Job) string {
	if j.Pending != nil && j.Pending.Reason == api.PendingDependency {
		return j.Note("dependency")
	}
	return ""
}

func commandOfJob(j jobs.Job) string {
	if script := j.Note("script"); script != "" || len(j.Command) == 0 {
		return script
	} else if len(j.Command) > 2 && j.Command[1] == launch.TaskFlag {
		return j.Command[2]
	}
	return j.Command[0]
}

// trackable writes a job's resources in the format of Slurm's "trackable resources" (TRES).
func trackable(j jobs.Job) string {
	text := "cpu=" + number(jobs.CPUsOf(j.Record))
	if j.Limits.MemoryBytes != nil {
		text += ",mem=" + forms.Size(*j.Limits.MemoryBytes)
	}
	text += ",node=1"
	for _, item := range j.GresItems() {
		text += ",gres/" + item.Name + "=" + number(item.Count)
	}
	return text
}
