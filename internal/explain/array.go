package explain

import (
	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
)

// IsTrouble reports whether a job of an array in this state has a problem, and should
// therefore be named in the array's summary.
func IsTrouble(state api.State) bool {
	return state == api.Stuck || (state.Final() && state != api.Completed)
}

func (a *Account) array(r api.Record, c Circumstances) {
	id, counts := r.Array.ID, r.Array.States
	verb := "has"
	if r.State.Final() {
		verb = "has ended. It had"
	}
	a.say("Array %s %s %s: %s.", id, verb, quantity.FormatCount(r.Array.Count, "job"), Counts(counts))
	anyEnded := false
	for _, state := range StatesIn(counts) {
		if !IsTrouble(state) {
			continue
		}
		anyEnded = anyEnded || state.Final()
		if set := c.ArrayJobs.In(state); !set.Empty() {
			a.say("%s: %s.", state, JobsOf(id, set.String()))
			a.advise("Look into one of them (%s) with: stepmgr why %s", state, indices.JobID(id, set.First()))
		}
	}
	if r.Pending != nil {
		a.say("The next of its pending jobs waits as follows.")
		a.wait(r, c)
	} else if counts[api.Pending] > 0 {
		a.advise("See what the pending jobs wait for with: stepmgr list %s", id)
	}
	if !anyEnded || c.Foreign {
		return
	}
	for _, limit := range []struct {
		state api.State
		flag  string
	}{{api.OutOfMemory, "--mem SIZE"}, {api.Timeout, "--time TIME"}} {
		if counts[limit.state] > 0 {
			a.advise("Give more to those that reached their limit with: stepmgr requeue %s --state %s %s", id, limit.state, limit.flag)
			a.advise("For a suggestion of how much, see: stepmgr history --summary %s", id)
		}
	}
	a.advise("Run all that did not complete again with: stepmgr requeue %s", id)
}
