package queue

import (
	"math/bits"
	"time"

	"github.com/stepmgr/stepmgr/internal/core/resources"
)

// A waiter is a job that the jobs behind it must not delay.
type waiter struct {
	claim resources.Claim
	// ceiling says that the job waits for its owner's other jobs to end. Other users' jobs
	// only have to leave it enough room to start once those have ended.
	ceiling bool
	// blocker is set if this job fits, but may not start because it could delay the blocker.
	blocker *waiter
	fitsBy  *time.Duration
}

// delayed returns the first waiter that a newcomer might delay. If there is none, onTime
// says whether that is only because the newcomer's time limit ends it early enough.
func (p *pass) delayed(newcomer *resources.Holding, ahead []*waiter) (blocker *waiter, onTime bool) {
	// Let a step pass if it was started from inside another step. That parent waits for it,
	// and may hold what the waiters need.
	if newcomer.Booking.Parent != "" {
		return nil, false
	}
	for _, w := range ahead {
		if p.countLedgerScan(); p.ledgerFor(w, newcomer).LeavesRoom(newcomer, w.claim) {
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

// startOf returns the time by which the running jobs' time limits will have made room for a
// waiter, or 0 if they never will.
func (p *pass) startOf(w *waiter) time.Duration {
	if w.blocker != nil {
		return p.startOf(w.blocker)
	} else if w.fitsBy == nil {
		for range bits.Len(uint(p.ledger.Len())) {
			p.countLedgerScan()
		}
		w.fitsBy = new(p.ledger.FitsBy(w.claim))
	}
	return *w.fitsBy
}
