package explain

import "github.com/stepmgr/stepmgr/api"

func (a *Account) neverRan(r api.Record, c Circumstances) {
	a.say("%s never ran. It ended as %s, after %s in the queue.", Subject(r), r.State, between(*r.Submitted, *r.Ended))
	if r.Ending.Cause == api.EndClientGone {
		a.say("The \"stepmgr run --queue\" that waited for it has gone.")
		a.advise("To queue a job that outlives its terminal or script, use \"stepmgr submit\".")
		return
	}
	// If a dependency failed, the error says more than the cause does, so the cause is
	// left out. Only the job's owner can see the error.
	if r.Error == nil || r.Ending.Cause != api.EndDependency {
		a.ending(r, c)
	}
	if r.Error != nil {
		a.say("The reason: %s.", safe(r.Error))
	}
}

// attempts says whether a submitted job has run before, and how to run it again.
func (a *Account) attempts(r api.Record, c Circumstances) {
	if r.Step != api.MainStep || !WasSubmitted(r) {
		return
	}
	if r.Attempt > 1 {
		a.say("This is attempt %d; \"stepmgr history %s\" lists the earlier ones.", r.Attempt, r.Job)
	}
	if !r.State.Final() || r.State == api.Completed || c.Foreign {
		return
	}
	command := "stepmgr requeue " + r.Job
	switch {
	case r.Ending != nil && r.Ending.Cause == api.EndDependency:
		a.advise("Requeue the job that it depends on first, and then this one with: %s", command)
	case r.State == api.Cancelled:
	case ranOutOfOwnMemory(r):
		a.advise("Run it again with more: %s --mem %s", command, sizeFlag(roundUpSize(growthAfterOverrun**r.Limits.MemoryBytes)))
	case r.State == api.Timeout && r.Limits.TimeUSec != nil:
		a.advise("Run it again with more: %s --time %s", command, timeFlag(roundUpTime(growthAfterOverrun**r.Limits.TimeUSec)))
	default:
		a.advise("Run it again with: %s", command)
	}
}
