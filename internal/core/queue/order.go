package queue

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources"
)

const (
	// Depth is how many different requests in one line may be waiting before a pass skips the
	// rest of that line.
	Depth = 20
	// mostUnavailable bounds in the same way the requests that no longer fit at all.
	mostUnavailable = 200
	// recheckEvery is the interval for changes that send no notification, such as a wall
	// clock that is set or a driver that is loaded.
	recheckEvery = 30 * time.Second
	// workPerHolding is the cost of examining one holding of the ledger, in the units of
	// pass.work.
	workPerHolding = 50
	// namedJobs bounds how many other jobs a pending record names.
	namedJobs = 8
)

// A Turn says when a user was last served. Whoever was served longest ago comes next.
//
// First changes only when the job at the head of the queue starts, and only First decides
// which job is at the head. So a large job stays at the head while its owner's small jobs
// pass it. Any changes at every start.
type Turn struct {
	First uint64 `json:"first,omitempty"`
	Any   uint64 `json:"any,omitempty"`
}

// A Start is a job whose turn has come. The ledger holds its resources under Key.
type Start struct {
	Submission *Submission
	Index      int
	Terms
	Key, JobID string
}

// A shape has everything that decides whether a job fits. If one job has to wait, so do all
// later jobs of the same shape.
type shape struct {
	line
	limits Limits
	parent string
}

func (s *Submission) shapeOf(terms Terms) shape {
	if s.Attached != nil {
		return shape{line: s.line(), limits: terms.Limits, parent: s.Attached.Parent}
	}
	return shape{line: s.line(), limits: terms.Limits}
}

// A pass goes through the queue once, and enters the jobs that can start in its ledger. It
// changes nothing else, so that a forecast can make passes on a copy of the ledger.
type pass struct {
	q      *Queue
	now    job.Instant
	ledger *resources.Ledger
	clock  uint64
	turns  map[uint32]Turn
	// left has the remaining indices of each part from which the pass has started jobs.
	// running has the change in each submission's number of started jobs.
	left    map[*Part]indices.Set
	running map[*Submission]int

	starts []Start
	waits  map[shape]*api.Wait
	// waiters are the waiting jobs that compete for the node, in the queue's order.
	waiters []*waiter
	// work estimates the time spent. Its unit is the cost of moving past one part in a line.
	work int
	// again is how soon the passing of time alone may allow a start, or 0.
	again time.Duration
}

func (q *Queue) newPass(now job.Instant, ledger *resources.Ledger) *pass {
	p := &pass{q: q, now: now, ledger: ledger, clock: q.clock, turns: map[uint32]Turn{}, left: map[*Part]indices.Set{}, running: map[*Submission]int{}}
	for l := range q.lines {
		p.turns[l.owner] = q.shareOf(l.owner).turn
	}
	return p
}

// Schedule starts all the jobs that may start. It must be called again after the time that
// it returns, unless that is 0.
func (q *Queue) Schedule(now job.Instant) (starts []Start, again time.Duration) {
	q.expire(now.Wall)
	p := q.newPass(now, q.ledger)
	p.run()
	for i, start := range p.starts {
		s, terms := start.Submission, start.Terms
		terms.Stage, terms.Run = Started, q.Run
		p.starts[i].Terms, s.Turn = terms, p.turns[s.Owner]
		if s.put(indices.Of(start.Index), terms); s.FirstStart.IsZero() {
			s.FirstStart = now.Wall
		}
		q.shareOf(s.Owner).turn = s.Turn
		q.touch(s)
	}
	if q.nextExpiry != nil {
		p.lookAgainIn(q.nextExpiry.Sub(now.Wall))
	}
	q.clock, q.last = p.clock, p
	return p.starts, p.again
}

func (p *pass) lookAgainIn(wait time.Duration) { p.again = min(wait, cmp.Or(p.again, wait)) }

func (p *pass) run() {
	p.starts, p.waits, p.waiters = nil, map[shape]*api.Wait{}, nil
	rivals := map[string][]*cursor{}
	for l, submissions := range p.q.lines {
		rivals[l.jobKey] = append(rivals[l.jobKey], &cursor{owner: l.owner, rest: submissions})
	}
	for _, jobKey := range slices.Sorted(maps.Keys(rivals)) {
		if jobKey == "" && p.q.Paused == nil {
			p.waiters = p.serve(rivals[jobKey])
		} else if p.ledger.Open(jobKey) {
			p.serve(rivals[jobKey])
		}
	}
}

// A cursor is how far a pass has got in one line.
type cursor struct {
	owner uint32
	// The next job is in rest[0].Parts[part].
	rest []*Submission
	part int
	// waiting has the shapes of the line's waiters. waitedAt is the turn at which the last of
	// them began to wait.
	waiting     []shape
	unavailable int
	waitedAt    uint64
}

// serve takes the lines that compete for the same resources in the queue's order, and returns the waiters.
func (p *pass) serve(cursors []*cursor) (ahead []*waiter) {
	for atHead := true; ; {
		if cursors = slices.DeleteFunc(cursors, func(c *cursor) bool { return !p.advance(c) }); len(cursors) == 0 {
			return ahead
		}
		turn := func(c *cursor) uint64 {
			if atHead {
				return p.turns[c.owner].First
			}
			return max(p.turns[c.owner].Any, c.waitedAt)
		}
		c := slices.MinFunc(cursors, func(a, b *cursor) int {
			x, y := a.rest[0], b.rest[0]
			return cmp.Or(cmp.Compare(y.Priority, x.Priority), cmp.Compare(turn(a), turn(b)), cmp.Compare(x.Serial, y.Serial))
		})
		// A job that passes another of its own line is not at the head, even if the other job
		// waits only because of its owner's ceiling.
		s, part := c.rest[0], c.rest[0].Parts[c.part]
		if w := p.try(s, part, ahead, atHead && len(c.waiting) == 0); w != nil {
			if ahead, c.waiting = append(ahead, w), append(c.waiting, s.shapeOf(part.Terms)); !w.ceiling {
				p.clock++
				atHead, c.waitedAt = false, p.clock
			}
		} else if p.waits[s.shapeOf(part.Terms)] != nil {
			c.unavailable++
		}
	}
}

// advance moves a cursor to the first job that is worth trying, and reports whether there is one.
func (p *pass) advance(c *cursor) bool {
	for ; len(c.rest) > 0 && len(c.waiting) < Depth && c.unavailable < mostUnavailable; c.rest, c.part = c.rest[1:], 0 {
		for s := c.rest[0]; c.part < len(s.Parts); c.part++ {
			// Most jobs of a long line fail one of the first tests, so the cheap tests come
			// first.
			part := s.Parts[c.part]
			if p.work++; part.Stage != Pending || (s.Attached == nil && c.waits(part.Limits)) || p.barrier(s, part.Terms) != "" {
				continue
			} else if p.waits[s.shapeOf(part.Terms)] == nil && !p.remaining(part).Empty() {
				return true
			}
		}
	}
	return false
}

func (c *cursor) waits(limits Limits) bool {
	for i := range c.waiting {
		if c.waiting[i].limits == limits {
			return true
		}
	}
	return false
}

// countLedgerScan adds the cost of one scan of the whole ledger to the pass's work.
func (p *pass) countLedgerScan() { p.work += workPerHolding * (p.ledger.Len() + 4) }

func (p *pass) remaining(part *Part) indices.Set {
	if left, started := p.left[part]; started {
		return left
	}
	return part.Indices
}

// barrier returns what keeps a pending job from competing for resources at all, or "".
func (p *pass) barrier(s *Submission, terms Terms) api.PendingReason {
	switch {
	case terms.Held:
		return api.PendingHeld
	case s.awaitsOthers():
		return api.PendingDependency
	case s.Begin.After(p.now.Wall):
		p.lookAgainIn(min(s.Begin.Sub(p.now.Wall), recheckEvery))
		return api.PendingBegin
	case p.q.Paused != nil && !s.isStep():
		return api.PendingPaused
	case s.AtOnce > 0 && s.count(Started)+p.running[s] >= s.AtOnce:
		return api.PendingArrayLimit
	case s.setback != nil && s.setback.until > p.now.Mono:
		p.lookAgainIn(s.setback.until - p.now.Mono)
		return api.PendingStartFailed
	case p.q.Trouble != nil && s.Attached == nil:
		return api.PendingStartFailed
	}
	return ""
}

// try starts the next job of a part, or else notes why the job waits. It returns a waiter if
// the jobs behind this one must not delay it.
func (p *pass) try(s *Submission, part *Part, ahead []*waiter, atHead bool) *waiter {
	index, shape := p.remaining(part).First(), s.shapeOf(part.Terms)
	p.countLedgerScan()
	claim, err := p.q.claim(p.now.Mono, s, index, part.Terms)
	var holding *resources.Holding
	var lack *resources.Lack
	if err == nil {
		if holding, lack = p.ledger.Fit(claim); lack != nil {
			err = p.ledger.CheckFit(claim)
		}
	}
	if err != nil {
		p.waits[shape] = &api.Wait{Reason: api.PendingUnavailable, Detail: err.Error()}
		p.lookAgainIn(recheckEvery)
		return nil
	} else if lack != nil {
		p.waits[shape] = waitFor(lack)
		return &waiter{claim: claim, ceiling: lack.Ceiling}
	}
	blocker, onTime := p.delayed(holding, ahead)
	if blocker != nil {
		p.waits[shape] = &api.Wait{Reason: api.PendingTurn, Jobs: []api.JobRef{{ID: blocker.claim.Name, UID: blocker.claim.Owner}}}
		return &waiter{claim: claim, ceiling: blocker.ceiling && blocker.claim.Owner == s.Owner, blocker: blocker}
	}
	terms := part.Terms
	terms.OnTime = onTime
	p.ledger.Set(*holding)
	p.left[part], p.running[s] = p.remaining(part).Minus(indices.Of(index)), p.running[s]+1
	p.starts = append(p.starts, Start{s, index, terms, holding.Key, holding.Name})
	if !s.isStep() {
		p.clock++
		turn := Turn{p.turns[s.Owner].First, p.clock}
		if atHead {
			turn.First = p.clock
		}
		p.turns[s.Owner] = turn
	}
	return nil
}

func waitFor(lack *resources.Lack) *api.Wait {
	wait := &api.Wait{Reason: api.PendingResources, Resource: lack.Resource, Detail: lack.Detail}
	if lack.Ceiling {
		wait.Reason = api.PendingCeiling
	}
	for _, h := range lack.Holders[:min(len(lack.Holders), namedJobs)] {
		wait.Jobs = append(wait.Jobs, api.JobRef{ID: h.Name, UID: h.Owner})
	}
	return wait
}
