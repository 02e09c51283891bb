package explain

import (
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/oomd"
)

// A step is reported as thrashing now if it was last seen thrashing within stillThrashing.
const stillThrashing = 3 * oomd.Window

func hasKills(r api.Record) bool { return r.OOM != nil && r.OOM.Kills > 0 && r.OOM.Cause != nil }

func killedForPressure(r api.Record) bool {
	return r.Ending != nil && r.Ending.Cause == api.EndPressure
}

func (a *Account) oom(r api.Record) {
	size := ofSize(r.OOM.LimitBytes)
	switch cause := *r.OOM.Cause; {
	case cause == oomd.Pressure:
		return // The manager killed the step, not the kernel. Account.pressure explains that.
	case r.Placement == api.PlacementSlurm && (cause == oomd.JobLimit || cause == oomd.ParentLimit):
		a.say("It hit a memory limit%s that Slurm has set, and that it shares with the rest of Slurm's job on this node.", size)
		a.advise("Ask Slurm for more memory, or give each step a --mem and leave room for the processes that start them.")
	case cause == oomd.InnerLimit:
		a.say("It hit a memory limit%s that it had set itself, on a cgroup inside the step.", size)
		a.advise("More --mem will not help. Raise the limit that the command gives its container or worker.")
	case cause == oomd.StepLimit:
		a.say("It hit the step's own memory limit%s.", size)
		a.advise("Give the step more with --mem, or make it use less.")
	case cause == oomd.JobLimit:
		a.say("It hit the memory limit%s of job %s, which all the job's steps share.", size, r.Job)
		if len(r.OOM.Siblings) > 0 {
			a.advise("Give the job more with --mem, or run fewer steps at once.")
		} else {
			a.advise("Give the job more with --mem, or make it use less.")
		}
	case cause == oomd.ParentLimit:
		a.say("It was within its limits, but a cgroup above the job hit its memory limit%s.", size)
		a.advise("More --mem will not help. Raise the limit of the slice or container around the job, or run less in it.")
	case cause == oomd.Node:
		a.say("No limit was hit: the whole node ran out of memory.")
		a.advise("More --mem will not help. Run less at once, and keep the sum of all limits below the node's memory.")
	default:
		a.say("The kernel's counters do not tell which limit was hit.")
		a.advise("Look for \"oom-kill\" in the kernel's log: journalctl -k")
	}
	if kills := int(r.OOM.Kills); killedForPressure(r) {
		a.say("The kernel's OOM killer acted first%s.", listProcesses(", on ", r.OOM.Victims, 0))
	} else {
		a.say("The kernel killed %s%s.", quantity.FormatCount(r.OOM.Kills, "process"), listProcesses(": ", r.OOM.Victims, kills))
	}
	var siblings []string
	for _, sibling := range r.OOM.Siblings {
		siblings = append(siblings, sibling.ID+" held "+quantity.FormatSize(sibling.MemoryBytes))
	}
	if len(siblings) > 0 {
		a.say("Of the job's other steps at that moment, %s.", strings.Join(siblings, ", "))
	}
	if peak := r.Usage.MemoryPeakBytes; peak != nil && hasTotals(r) {
		a.say("The peak of its main step was %s, page cache included.", quantity.FormatSize(*peak))
	} else if peak != nil {
		a.say("Its own peak was %s, page cache included.", quantity.FormatSize(*peak))
	}
}

func (a *Account) pressure(r api.Record, c Circumstances) {
	p, size := r.Pressure, ofSize(r.Limits.MemoryBytes)
	switch lasted := between(p.Since, p.LastSeen); {
	case r.State == api.Running && c.Now.Sub(p.LastSeen) < stillThrashing:
		a.say("It is thrashing at its memory limit%s, and has waited for memory %d%% of the last %s.", size, p.StallPercent, lasted)
	default:
		a.say("It thrashed at its memory limit%s from %s, and waited for memory %d%% of %s.", size, p.Since.Local().Format(time.TimeOnly), p.StallPercent, lasted)
	}
	if killedForPressure(r) {
		a.say("The manager killed it for that, as pressure.action is kill.")
	} else if p.WouldKill {
		a.say("The manager would have killed it for that, but pressure.action is dry-run.")
	}
	a.advise("It needs more than its limit, counting the files that it keeps reading. Raise --mem; \"stepmgr update\" can do so while it runs.")
}
