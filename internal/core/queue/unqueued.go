package queue

import (
	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/resources"
)

// CheckUnqueued refuses a user's new job or update that bypasses the queue, if it would take
// what a pending job waits for. Otherwise a stream of such requests could starve the pending
// job.
func (q *Queue) CheckUnqueued(claim resources.Claim) error {
	if len(q.last.waiters) == 0 || claim.Request.ByRoot || claim.Key != claim.JobKey || q.ledger.Promised(claim.Key) {
		return nil
	}
	grant, err := q.ledger.Clone().Reserve(claim)
	if err != nil {
		return err
	}
	newcomer, before := claim.Holding, claim.Holding
	if newcomer.Limits, newcomer.Attempted = grant.Limits, nil; claim.Attempted == nil {
		newcomer.Gres = grant.Gres
	} else if before.Booking != nil {
		newcomer.Booking = claim.Request.Book(*before.Booking)
	}
	for _, w := range q.last.waiters {
		if s, _ := q.locate(api.Target{Key: w.claim.Key}); s == nil || s.Priority < 0 {
			continue
		}
		others := q.last.ledgerFor(w, &newcomer).Clone()
		others.Remove(claim.Key)
		switch update := claim.Attempted != nil; {
		case update && before.Booking != nil && before.Booking.PassedOnTime && lengthens(before.Limits, grant.Limits):
			return api.Errorf(api.Taken, "job %s has passed others in the queue because of its short --time, and job %s still waits; ask root to raise it, or requeue the job with a longer one", claim.Name, w.claim.Name)
		case update && (before.Booking == nil || newcomer.Booking.CPUs <= before.Booking.CPUs):
		case !others.LeavesCPUsAndDevices(&newcomer, w.claim):
			return api.Errorf(api.Taken, "job %s waits in the queue for the CPUs or devices that this one would take; take your turn with \"stepmgr submit\" or \"stepmgr run --queue\"", w.claim.Name)
		}
	}
	return nil
}

func lengthens(before, after api.Limits) bool {
	return before.TimeUSec != nil && (after.TimeUSec == nil || *after.TimeUSec > *before.TimeUSec)
}
