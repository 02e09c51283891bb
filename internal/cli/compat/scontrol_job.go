package compat

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/cli/compat/jobs"
	"github.com/stepmgr/stepmgr/internal/cli/compat/launch"
)

// showJobs shows the named jobs however long ago they ended, or else the live and recent ones.
func showJobs(ctx context.Context, ids string, oneLine bool) (err error) {
	query := jobs.Query{Finished: true}
	if query.Selectors, err = forms.ParseSelectors(ids); err != nil {
		return err
	} else if len(query.Selectors) == 0 {
		query.Since = time.Now().Add(-minJobAge)
	}
	found, err := query.Run(ctx)
	if err == nil && len(found) == 0 && len(query.Selectors) > 0 {
		return jobs.Unknown(query.Selectors[0].Single())
	} else if err != nil {
		return err
	}
	out := bufio.NewWriter(os.Stdout)
	if len(found) == 0 {
		fmt.Fprintln(out, "No jobs in the system")
	}
	between, end := "\n   ", "\n\n"
	if oneLine {
		between, end = " ", "\n"
	}
	for _, job := range found {
		lines := describeJob(job)
		for i := range lines {
			lines[i] = safetext.Line(lines[i])
		}
		fmt.Fprint(out, strings.Join(lines, between), end)
	}
	return out.Flush()
}

func describeJob(j jobs.Job) (lines []string) {
	add := func(parts ...string) { lines = append(lines, strings.Join(parts, " ")) }
	flag := func(set bool) string {
		if set {
			return "1"
		}
		return "0"
	}
	id, limit, host, memory := "JobId="+j.ID.Raw(), "UNLIMITED", "", "MinMemoryNode="
	if j.Array != nil {
		id += " ArrayJobId=" + j.ID.Whole().String() + " ArrayTaskId=" + j.IndexList()
	}
	if j.TimeLimit() > 0 {
		limit = forms.Elapsed(j.TimeLimit())
	}
	if j.HasRun() {
		host = forms.Host()
	}
	bytes, perCPU := j.Memory()
	if perCPU {
		memory = "MinMemoryCPU="
	}
	add(id, "JobName="+jobs.NameOf(j.Record))
	add(fmt.Sprintf("UserId=%s(%d)", userNames.User(j.UID), j.UID))
	add("Priority="+number(priorityOf(j)), "Account="+orNull(j.Note("account")), "QOS="+orNull(j.Note("qos")))
	add("JobState="+string(j.SlurmState()), "Reason="+j.Reason(), "Dependency="+orNull(openDependencies(j)))
	add("Requeue="+flag(j.IsBatch() && j.Note("requeue") != "no"), "Restarts="+number(max(1, j.Attempt)-1), "BatchFlag="+flag(j.IsBatch()), "ExitCode="+jobs.ExitCode(j.Record, j.SlurmState()))
	add("RunTime="+forms.Elapsed(j.Elapsed()), "TimeLimit="+limit)
	add("SubmitTime=" + forms.Date(j.SubmitTime(), "Unknown"))
	add("StartTime="+forms.Date(j.StartTime(), "Unknown"), "EndTime="+forms.Date(j.EndTime(time.Now()), "Unknown"))
	add("Partition=" + j.Partition())
	add("NodeList=" + host)
	add("NumNodes=1", "NumCPUs="+number(jobs.CPUsOf(j.Record)), "NumTasks="+tasksOf(j.Record), "CPUs/Task="+cmp.Or(j.Note("cpus-per-task"), "1"))
	add("ReqTRES=" + trackable(j))
	add(memory + forms.Size(bytes))
	add("Command=" + orNull(commandOfJob(j)))
	add("WorkDir=" + orNull(j.Directory))
	if comment := j.Note("comment"); comment != "" {
		add("Comment=" + comment)
	}
	input, output, errors := "", j.Output, j.ErrorOutput
	if j.Note("script") != "" {
		plan := launch.Plan{
			Input: api.Text(j.Note("input")), Output: api.Text(j.Note("output")), Error: api.Text(j.Note("error")),
			Name: api.Text(j.Name), User: userNames.User(j.UID), Directory: api.Text(j.Directory),
		}
		input, output, errors = plan.Paths(j.ID, forms.BatchStep, 0)
	}
	if output != "" {
		add("StdErr=" + cmp.Or(errors, output))
		add("StdIn=" + cmp.Or(input, os.DevNull))
		add("StdOut=" + output)
	}
	return lines
}
