// Package explain puts records into plain words.
package explain

import (
	"cmp"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/oomd"
)

// Subject names a step as its user thinks of it. A main step is called by the name of its job.
func Subject(r api.Record) string {
	switch {
	case r.WholeArray():
		return "array " + r.Array.ID
	case IsSeveralJobs(r):
		return "job " + JobsOf(r.Array.ID, r.Array.Indices)
	case r.Step == api.MainStep:
		return "job " + r.Job
	}
	return "step " + r.ID
}

// Owner says which user a job belongs to. It is shown to a reader who may have meant a job
// of their own that has the same id.
func Owner(r api.Record, user func(uid uint32) string) string {
	return fmt.Sprintf("job %s belongs to user %s", r.Job, user(r.UID))
}

// Usage returns the usage that matches a record's id: that of all steps if the id is JOB,
// and that of the one step if it is JOB.STEP.
func Usage(r api.Record) api.Usage {
	if r.ID == r.Job {
		return r.UsageOfJob()
	}
	return r.Usage
}

// OOM says in one line that processes were killed, and by which limit. The record must
// have at least one OOM kill.
func OOM(r api.Record) string {
	killed := "a process was OOM-killed"
	if r.OOM.Kills > 1 {
		killed = quantity.FormatCount(r.OOM.Kills, "process") + " were OOM-killed"
	}
	size := ofSize(r.OOM.LimitBytes)
	switch *r.OOM.Cause {
	case oomd.Pressure:
		return fmt.Sprintf("out of memory: killed for thrashing at its memory limit%s (pressure)", size)
	case oomd.InnerLimit:
		return fmt.Sprintf("out of memory: %s by a memory limit%s on a cgroup inside the step (inner-limit)", killed, size)
	case oomd.StepLimit:
		return fmt.Sprintf("out of memory: %s by the step's memory limit%s (step-limit)", killed, size)
	case oomd.JobLimit:
		return fmt.Sprintf("out of memory: %s by the job's memory limit%s (job-limit)", killed, size)
	case oomd.ParentLimit:
		return fmt.Sprintf("out of memory: %s by a memory limit%s on a cgroup above the job (parent-limit)", killed, size)
	case oomd.Node:
		return fmt.Sprintf("out of memory: %s because the whole node ran out (node)", killed)
	}
	return fmt.Sprintf("out of memory: %s, and the kernel does not tell by which limit (%s)", killed, *r.OOM.Cause)
}

// Stuck says in one line what keeps a step from ending.
func Stuck(r api.Record) string {
	line := "stuck: SIGKILL has not emptied it"
	if tasks := r.Stuck.Tasks; len(tasks) > 0 {
		line = "stuck: " + task(tasks[0]) + " survives SIGKILL"
		if place := cmp.Or(tasks[0].Mount, tasks[0].Device); place != nil {
			line += ", blocked on " + safetext.Line(*place)
		}
	}
	if r.Placement == api.PlacementNone {
		return line + "; what is left stays in the Slurm job"
	}
	return fmt.Sprintf("%s; see \"stepmgr why %s\"", line, r.ID)
}

// Pressure says in one line that a step is thrashing. r.Pressure must not be nil.
func Pressure(r api.Record) string {
	line := fmt.Sprintf("thrashing at its memory limit%s: stalled %d%% of the time", ofSize(r.Limits.MemoryBytes), r.Pressure.StallPercent)
	if r.Pressure.WouldKill {
		line += "; it would have been killed, but this is a dry run"
	}
	return line
}

func ofSize(bytes *uint64) string {
	if bytes == nil {
		return ""
	}
	return " of " + quantity.FormatSize(*bytes)
}

// Ending says why a step was ended, or returns "" if its tasks ended it themselves.
func Ending(r api.Record) string {
	if r.Ending == nil {
		return ""
	}
	switch r.Ending.Cause {
	case api.EndCancel:
		if r.Ending.UID == nil {
			return "cancelled"
		}
		return fmt.Sprintf("cancelled by user %d", *r.Ending.UID)
	case api.EndClientGone:
		return "cancelled, because the process that ran it died"
	case api.EndSystemdStop:
		return "cancelled through systemd, by systemctl stop or a shutdown"
	case api.EndSlurmStep:
		return "ended with Slurm's step"
	case api.EndJobEnded:
		return "ended with its job"
	case api.EndTimeLimit:
		return "timeout: it reached its time limit of " + quantity.FormatDuration(quantity.Duration(r.Limits.TimeUSec))
	case api.EndJobTimeLimit:
		return "timeout: its job reached its time limit"
	case api.EndKilled:
		return "cancelled by a signal that its tasks survived"
	case api.EndAnchorLost:
		return "lost: its scope was killed from outside"
	case api.EndReboot:
		return "lost: the node was restarted under it"
	case api.EndOOMTerm:
		return "ended at its first OOM kill, as --on-oom term asks"
	case api.EndDependency:
		return "its dependency can no longer be met"
	case api.EndStartFailed:
		return "it could not be started"
	}
	return ""
}

// stragglers says which processes outlived the tasks. The record must have at least one straggler.
func stragglers(r api.Record) string {
	var names []string
	for _, p := range r.StragglerSample[:min(len(r.StragglerSample), 3)] {
		names = append(names, fmt.Sprintf("%s[%d]", safetext.Line(p.Comm), p.PID))
	}
	return "ended " + quantity.FormatCount(r.Stragglers, "straggler") + " that outlived the command" + listSample(": ", names, r.Stragglers)
}

// News returns the messages that tell the user who ran a step how it ended. It leaves out
// OOM kills, which OOM describes. It is empty after an ordinary exit.
func News(r api.Record) []string {
	switch {
	case r.WholeArray() && r.State == api.Completed, !r.State.Final() && r.WholeArray():
		return nil
	case r.WholeArray():
		return []string{fmt.Sprintf("%s; see \"stepmgr why %s\"", Counts(r.Array.States), r.Array.ID)}
	case r.NeverRan() && r.Error != nil:
		return []string{"never ran: " + safetext.Line(*r.Error)}
	case r.NeverRan():
		return []string{"never ran: " + Ending(r)}
	}
	var news []string
	if r.Error != nil {
		news = append(news, safetext.Line(*r.Error))
	}
	if ending := Ending(r); ending != "" {
		news = append(news, ending)
	} else if r.State == api.Lost {
		news = append(news, "lost: its exit status could not be learnt")
	}
	for _, line := range []string{hitWithoutKill(r), failedTasks(r), pidsLimit(r), escapesWithRemedy(r)} {
		if line != "" {
			news = append(news, line)
		}
	}
	if r.Stragglers > 0 && r.State.Final() {
		if news = append(news, stragglers(r)); r.StragglersWorking {
			news = append(news, "the stragglers were still working, so their output may be incomplete; allow more time with --wait-stragglers")
		}
	}
	if r.Pressure != nil && !killedForPressure(r) {
		news = append(news, "was "+Pressure(r))
	}
	if r.State == api.Stuck {
		news = append(news, Stuck(r))
	}
	return news
}

// Exit says how the tasks ended, or returns "" if that is not known.
func Exit(r api.Record) string {
	if r.Signal != nil {
		if name := unix.SignalName(unix.Signal(*r.Signal)); name != "" {
			return "signal " + name
		}
		return fmt.Sprintf("signal %d", *r.Signal)
	} else if r.ExitCode != nil {
		return fmt.Sprintf("exit code %d", *r.ExitCode)
	}
	return ""
}

// Outcome sums up a finished step, a pending job or an array for a log. It names no command and no process.
func Outcome(r api.Record) string {
	line := string(r.State)
	switch {
	case r.WholeArray():
		return Counts(r.Array.States)
	case Reason(r) != "":
		return line + " (" + Reason(r) + ")"
	case r.NeverRan():
		line += ", never ran"
	}
	if exit := Exit(r); exit != "" {
		line += ", " + exit
	}
	if ending := Ending(r); ending != "" {
		line += "; " + ending
	}
	return line
}
