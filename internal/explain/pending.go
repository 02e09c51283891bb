package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/base/format/signals"
)

// Reason says in one word why a job is pending, or returns "" if it is not.
func Reason(r api.Record) string {
	switch {
	case r.Pending == nil:
		return ""
	case r.Pending.Resource != "":
		return safetext.Line(string(r.Pending.Reason) + ":" + r.Pending.Resource)
	}
	return safetext.Line(string(r.Pending.Reason))
}

// Waiting says in one line what a pending job waits for, and which jobs are in its way.
func Waiting(r api.Record, user func(uid uint32) string) string {
	if r.Pending == nil {
		return "it waits in the queue"
	}
	line := cause(*r.Pending, user)
	if others := blockers(*r.Pending, user); others != "" {
		line += "; " + others
	}
	return line
}

func cause(w api.Wait, user func(uint32) string) string {
	line := "it waits for a reason that this version does not know, " + safetext.Line(string(w.Reason))
	switch w.Reason {
	case api.PendingStart:
		line = "it has what it needs, and is about to start"
	case api.PendingHeld:
		if line = "it is held"; w.HeldBy != nil {
			line += " by user " + user(*w.HeldBy)
		}
	case api.PendingDependency:
		line = "it waits for other jobs to end"
	case api.PendingBegin:
		if line = "its time to begin has not come"; w.Begin != nil {
			line = "it may not begin before " + moment(*w.Begin)
		}
	case api.PendingPaused:
		line = "the queue is paused"
	case api.PendingArrayLimit:
		line = "its array already runs as many jobs at once as it may"
	case api.PendingStartFailed:
		line = "its start has failed, and will be tried again"
	case api.PendingUnavailable:
		line = "it no longer fits on this node at all"
	case api.PendingCeiling:
		line = "its owner's other jobs have as much as one user may"
	case api.PendingResources:
		line = "it waits for " + cmp.Or(map[string]string{"cpus": "CPUs", "mem": "memory", "gres": "GPUs or other resources of the pool", "steps": "room for another step"}[w.Resource], "resources")
	case api.PendingTurn:
		line = "it would fit, but might delay a job that is ahead of it"
	}
	if w.Detail != "" {
		line += " (" + safetext.Line(w.Detail) + ")"
	}
	return line
}

// blockers names the jobs that a job waits for, or returns "".
func blockers(w api.Wait, user func(uint32) string) string {
	if len(w.Jobs) == 0 {
		return ""
	}
	var names []string
	for _, job := range w.Jobs {
		names = append(names, fmt.Sprintf("%s (%s)", safetext.Line(job.ID), user(job.UID)))
	}
	lead := "what it needs is in use by "
	switch w.Reason {
	case api.PendingDependency:
		lead = "it depends on "
	case api.PendingTurn:
		lead = "it is behind "
	}
	return lead + strings.Join(names, ", ")
}

// Request writes the limits that decide when a job fits, as the flags that ask for them.
func Request(l api.Limits) string {
	var flags []string
	add := func(flag, value string) {
		if value != "" {
			flags = append(flags, "--"+flag+" "+value)
		}
	}
	add("cpus", figure("%s", func(n *uint64) string { return fmt.Sprint(*n) }, l.CPUs))
	if l.CPUs == nil {
		add("cpuset", safe(l.CPUSet))
	}
	add("mem", figure("%s", size, l.MemoryBytes))
	add("gres", safe(l.Gres))
	add("time", figure("%s", duration, l.TimeUSec))
	return strings.Join(flags, " ")
}

// WarningSignal says which signal --signal sends and when, or returns "".
func WarningSignal(l api.Limits) string {
	if l.Signal == nil || l.Signal.Number == 0 {
		return ""
	}
	name, lead, _ := strings.Cut(signals.FormatWarning(*l.Signal), "@")
	return name + ", " + lead + " before the time limit"
}

func moment(t time.Time) string { return t.Local().Format("2006-01-02 15:04:05 MST") }

func (a *Account) pending(r api.Record, c Circumstances) {
	line := Subject(r) + " is pending"
	if r.Submitted != nil {
		line += ", and entered the queue " + between(*r.Submitted, c.Now) + " ago"
	}
	a.say("%s.", line)
	if request := Request(r.Limits); request != "" {
		a.say("It asks for %s.", request)
	}
	a.wait(r, c)
}

// wait explains why a pending job or array has not started.
func (a *Account) wait(r api.Record, c Circumstances) {
	w := r.Pending
	if w == nil {
		return
	}
	a.say("%s.", cause(*w, c.User))
	if others := blockers(*w, c.User); others != "" {
		a.say("%s.", others)
	}
	if r.Priority != 0 {
		a.say("Its priority is %d, where the usual one is 0.", r.Priority)
	}
	competes := slices.Contains([]api.PendingReason{api.PendingResources, api.PendingCeiling, api.PendingTurn}, w.Reason)
	if at := w.ExpectedStart; at != nil && w.Reason != api.PendingBegin {
		a.say("It should start at %s, in %s, if every job runs to its time limit and no other goes ahead.", moment(*at), quantity.FormatDuration(max(0, at.Sub(c.Now)).Round(time.Second)))
	} else if competes {
		a.say("The jobs' time limits do not tell when it will start.")
	}
	a.remedy(r, *w)
}

func (a *Account) remedy(r api.Record, w api.Wait) {
	id := strings.TrimSuffix(r.ID, "."+api.MainStep)
	switch w.Reason {
	case api.PendingHeld:
		if w.HeldBy != nil && *w.HeldBy != r.UID {
			a.advise("Only root can let it start, with: stepmgr release %s", id)
		} else {
			a.advise("Let it start with: stepmgr release %s", id)
		}
	case api.PendingDependency:
		if len(w.Jobs) > 0 {
			a.advise("See how that stands with: stepmgr why %s", safetext.Line(w.Jobs[0].ID))
		}
	case api.PendingBegin:
		if r.Array != nil {
			id = r.Array.ID
		}
		a.advise("Let it start sooner with: stepmgr update %s --begin now", id)
	case api.PendingPaused:
		a.advise("Whoever paused the queue can let jobs start again with: stepmgr queue resume")
	case api.PendingArrayLimit:
		a.advise("The %%N of --array sets that bound. The next job starts when one of the array's ends.")
	case api.PendingStartFailed:
		a.advise("If that lasts, \"stepmgr doctor\" and the manager's log tell what is wrong with the node.")
	case api.PendingUnavailable:
		a.advise("\"stepmgr node\" shows what there is now. Ask for less with \"stepmgr update %s\", or cancel it.", id)
	case api.PendingCeiling:
		a.advise("It starts once enough of those jobs have ended. Only root can raise per_user in the configuration.")
	case api.PendingResources:
		a.advise("\"stepmgr node\" shows who holds what. If it can do with less, ask for that with \"stepmgr update %s\".", id)
	case api.PendingTurn:
		a.advise("It may go first if its time limit has it end before that job can start: stepmgr update %s --time TIME", id)
	}
}
