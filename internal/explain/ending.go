package explain

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
)

func (a *Account) finished(r api.Record, c Circumstances) {
	verb := map[api.State]string{
		api.Completed:   "completed",
		api.StateFailed: "failed",
		api.OutOfMemory: "ran out of memory",
		api.Timeout:     "ran out of time",
	}[r.State]
	line := Subject(r) + " " + cmp.Or(verb, "was "+string(r.State))
	used := Usage(r)
	if used.WallUSec != nil {
		line += " after " + duration(used.WallUSec)
	}
	if exit := Exit(r); exit != "" && hasNoCommand(r) {
		line += "; it had no command, and was finished with " + exit
	} else if exit != "" {
		line += "; its command ended with " + exit
	}
	a.say("%s.", line)
	a.ending(r, c)
	totals := joinKnown([]string{figure("CPU time %s", duration, used.CPUUSec), figure("peak memory %s with page cache", size, used.MemoryPeakBytes)})
	if hasTotals(r) && totals != "" {
		a.say("All its steps together used: %s.", totals)
	}
	switch {
	case r.Error != nil:
		a.say("Its command could not be executed: %s.", safe(r.Error))
	case r.State == api.StateFailed && r.Signal != nil:
		a.say("No cancel, timeout or known OOM kill lies behind that signal.")
	case r.State == api.StateFailed && !hasNoCommand(r) && pidsLimit(r) == "":
		a.advise("The command chose that exit code itself; look at its output.")
	case r.State == api.Lost && Ending(r) == "":
		a.say("Its exit status could not be learnt: the tasks' parent was gone before it told anyone.")
	}
	if r.StuckItself() && r.Ended != nil {
		line = "It was stuck for " + between(r.Stuck.Since, *r.Ended)
		if tasks := r.Stuck.Tasks; len(tasks) > 0 {
			line += fmt.Sprintf(", with %s blocked on %s", task(tasks[0]), cmp.Or(safe(tasks[0].Mount), safe(tasks[0].Device), "the kernel"))
		}
		a.say("%s.", line)
	} else if r.Stuck != nil {
		a.say("Its end was held up by its stuck step %s.", r.Stuck.Step)
	}
}

// ending explains what made the step end. It adds nothing if the tasks simply exited.
func (a *Account) ending(r api.Record, c Circumstances) {
	if r.Ending == nil {
		return
	}
	switch r.Ending.Cause {
	case api.EndCancel:
		who := "An unknown user"
		if r.Ending.UID != nil {
			who = "User " + c.User(*r.Ending.UID)
		}
		a.say("%s cancelled it at %s.", who, moment(r.Ending.At))
	case api.EndClientGone:
		a.say("The process that ran it died, which cancels a step.")
		if r.Placement == api.PlacementSlurm {
			a.advise("Slurm kills that process when its own step ends; sacct tells whether it did.")
		} else {
			a.advise("To let a step outlive its terminal or script, start it with --detach.")
		}
	case api.EndSlurmStep:
		a.say("The step of Slurm that it belongs to ended on this node; sacct tells how.")
		if r.State == api.Cancelled {
			a.advise("To let a step finish, make the script wait for it, with wait or \"stepmgr wait\".")
		}
	case api.EndSystemdStop:
		a.say("Its unit was stopped through systemd, by systemctl stop, a logout or a shutdown.")
	case api.EndJobEnded:
		a.say("It was ended because its job ended; \"stepmgr why %s\" tells why.", r.Job)
	case api.EndTimeLimit:
		a.say("It reached its own time limit of %s.", duration(r.Limits.TimeUSec))
		a.advise("Ask for more with --time; \"stepmgr update\" can do so while it runs.")
	case api.EndJobTimeLimit:
		limit := ""
		if c.JobTimeUSec != nil {
			limit = " of " + duration(c.JobTimeUSec)
		}
		a.say("Job %s reached its time limit%s, which ends all its steps.", r.Job, limit)
		a.advise("Give the job more with --time; \"stepmgr update\" can do so while it runs.")
	case api.EndOOMKillStep:
		a.say("With --oom-kill-step, the first OOM kill ended all of it.")
	case api.EndOOMTerm:
		a.say("With --on-oom term, the first OOM kill ended it: the other processes got SIGTERM and their grace.")
	case api.EndDependency:
		a.say("A job that it depends on has ended in a way that it did not ask for.")
	case api.EndStartFailed:
		a.say("Its turn came, and it could not be started.")
	case api.EndKilled:
		a.say("Its tasks were killed from outside, and did not die.")
	case api.EndAnchorLost:
		a.say("Its scope was killed from outside, or its saved state was lost.")
	case api.EndReboot:
		a.say("The node was restarted under it.")
	}
}

func (a *Account) stragglers(r api.Record) {
	a.say("Its command left %s behind, which stepmgr ended%s.", quantity.FormatCount(r.Stragglers, "process"), listProcesses(": ", r.StragglerSample, r.Stragglers))
	if r.StragglersWorking {
		a.say("They were still working, so their output may be incomplete.")
	}
	a.advise("If what it starts in the background should finish, make the command wait for it, or give --wait-stragglers.")
}

// listProcesses lists a sample of processes after the text lead. all is the size of the
// set that the sample was taken from. It returns "" for an empty sample.
func listProcesses(lead string, sample []api.Process, all int) string {
	var names []string
	for _, p := range sample {
		names = append(names, fmt.Sprintf("%s (pid %d)", safetext.Line(p.Comm), p.PID))
	}
	return listSample(lead, names, all)
}

// listSample joins names after the text lead. It appends "…" if there are fewer names than
// all, which is the size of the whole set. It returns "" if there are no names.
func listSample(lead string, names []string, all int) string {
	if len(names) == 0 {
		return ""
	} else if len(names) < all {
		names = append(names, "…")
	}
	return lead + strings.Join(names, ", ")
}
