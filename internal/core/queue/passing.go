package queue

import (
	"math/bits"
	"time"

	"github.com/stepmgr/stepmgr/internal/core/resources"
)

// A waiter is a job that the jobs behind it must not delay.
type waiter struct {
	claim resources.Claim
	// ceiling says that it waits for its owner's other jobs. Other users need leave it
	// only what it would still lack once those have ended.
	ceiling bool
	// blocker is the job that it fits beside, but may not pass.
	blocker *waiter
	fitsBy  *time.Duration
}

// delayed returns the first waiter that a newcomer might delay. If there is none, it
// reports whether that depends on the newcomer's time limit.
func (p *pass) delayed(newcomer *resources.Holding, ahead []*waiter) (blocker *waiter, onTime bool) {
	// The step that it was started from waits for it, and may hold what the others need.
	if newcomer.Booking.Parent != "" {
		return nil, false
	}
	for _, w := range ahead {
		if p.look(); p.ledgerFor(w, newcomer).LeavesRoom(newcomer, w.claim) {
			continue
		} else if newcomer.EndsBy == 0 || newcomer.EndsBy > p.startOf(w) {
			return w, false
		}
		onTime = true
	}
	return nil, onTime
}

// ledgerFor returns the holdings beside which a newcomer must leave room for a waiter.
func (p *pass) ledgerFor(w *waiter, newcomer *resources.Holding) *resources.Ledger {
	if w.ceiling && w.claim.Owner != newcomer.Owner {
		return p.ledger.Without(w.claim.Owner)
	}
	return p.ledger
}

// startOf returns the moment by which time limits make room for a waiter, or 0 if they never do.
func (p *pass) startOf(w *waiter) time.Duration {
	if w.blocker != nil {
		return p.startOf(w.blocker)
	} else if w.fitsBy == nil {
		for range bits.Len(uint(p.ledger.Len())) {
			p.look()
		}
		w.fitsBy = new(p.ledger.FitsBy(w.claim))
	}
	return *w.fitsBy
}
