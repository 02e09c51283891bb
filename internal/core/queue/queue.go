// Package queue decides which pending job starts next, and what follows when one ends.
//
// It does no I/O and reads no clock. Its caller, the shell, calls [Queue.Schedule] after
// each change of the queue or of the ledger, and then acts on [Queue.TakeChanges].
//
// To follow a job through the queue, read in this order:
//
//	submission.go  what is stored of a job or an array
//	queue.go       how it enters and leaves
//	dependency.go  how it waits for other jobs
//	order.go       when it starts
//	passing.go     when it may start before a job that is ahead of it
//	outcome.go     what follows its end: a retry, or its final state
//
// control.go and requeue.go have the requests that change it, and record.go and
// forecast.go have what users see of it.
package queue

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources"
)

// Rules are the queue's part of the configuration.
type Rules struct {
	// These say how long a submission is kept after its end, so that it can be requeued.
	KeepFailed, KeepCompleted time.Duration
	// MaxUnfinished and MaxBytes bound the submissions of each user except root.
	MaxUnfinished int
	MaxBytes      uint64
}

// A Queue is not safe for concurrent use.
type Queue struct {
	// Node and Policies are the facts against which requests are decided. The shell keeps
	// them up to date.
	Node     resources.Node
	Policies map[uint32]resources.Policy
	// Run identifies the current runtime directory, in which every start leaves a trace. It
	// changes when that directory is lost, as in a reboot.
	Run    string
	Paused *api.Pause
	// Trouble says why nothing can be saved at present. No submitted job starts meanwhile.
	Trouble error

	rules  Rules
	ledger *resources.Ledger

	// byKey also has the submissions that are reserved, and not yet accepted.
	byKey, byID map[string]*Submission
	// lines have the unfinished submissions, by priority and then by age.
	lines map[line][]*Submission
	// dependents lists, for each Dependency.source, the submissions that depend on it.
	dependents map[string][]*Submission
	shares     map[uint32]*share
	// clock is the counter from which serial numbers and turns are taken.
	clock uint64
	// nextExpiry is no later than the first moment at which a finished submission is due to
	// be removed.
	nextExpiry *time.Time

	// last is the latest pass, which knows what each job waits for.
	last    *pass
	changes Changes
}

// A line identifies one owner's submissions that compete for the same resources: those of
// the node, or those of one job.
type line struct {
	jobKey string
	owner  uint32
}

// A share is what one user has in the queue.
type share struct {
	unfinished int
	bytes      uint64
	turn       Turn
}

// Changes are what the shell has to save and announce as a result of the calls so far.
type Changes struct {
	// The shell must save the Changed submissions, except attached ones, and delete the
	// Removed ones.
	Changed, Removed []*Submission
	// Records go to the history, which must have them before Changed are saved.
	Records []api.Record
	Events  []api.Event
}

// New returns an empty queue that gives out the resources of a ledger.
func New(ledger *resources.Ledger) *Queue {
	return &Queue{
		ledger: ledger, Policies: map[uint32]resources.Policy{}, last: new(pass),
		byKey: map[string]*Submission{}, byID: map[string]*Submission{},
		lines: map[line][]*Submission{}, dependents: map[string][]*Submission{}, shares: map[uint32]*share{},
	}
}

// SetRules replaces the rules. They also apply to the submissions that are already in the
// queue.
func (q *Queue) SetRules(rules Rules) { q.rules, q.nextExpiry = rules, new(time.Time) }

// TakeChanges returns the changes since its last call.
func (q *Queue) TakeChanges() (changes Changes) {
	changes, q.changes = q.changes, Changes{}
	return changes
}

func (q *Queue) touch(s *Submission) { q.changes.Changed = append(q.changes.Changed, s) }

func (q *Queue) shareOf(owner uint32) *share {
	if q.shares[owner] == nil {
		q.shares[owner] = new(share)
	}
	return q.shares[owner]
}

// ByKey returns the submission that a request with a key has made, or nil.
func (q *Queue) ByKey(key string) *Submission { return q.byKey[key] }

// Accepted is ByKey for the submissions that Accept has let in.
func (q *Queue) Accepted(key string) *Submission {
	if s := q.byKey[key]; s != nil && q.byID[s.ID] == s {
		return s
	}
	return nil
}

// All lists the accepted submissions, oldest first.
func (q *Queue) All() []*Submission {
	return slices.SortedFunc(maps.Values(q.byID), func(a, b *Submission) int { return cmp.Compare(a.Serial, b.Serial) })
}

// Owners lists the users who have something in the queue.
func (q *Queue) Owners() (owners []uint32) {
	for owner, own := range q.shares {
		if own.unfinished > 0 || own.bytes > 0 {
			owners = append(owners, owner)
		}
	}
	return owners
}

// Idle reports whether every submission has finished.
func (q *Queue) Idle() bool { return len(q.lines) == 0 }

// HasSubmitted reports whether any unfinished submission is not attached to a waiting
// caller.
func (q *Queue) HasSubmitted() bool {
	for _, submissions := range q.lines {
		if slices.ContainsFunc(submissions, func(s *Submission) bool { return s.Attached == nil }) {
			return true
		}
	}
	return false
}

// Reserve counts a new submission against its owner's bounds, while the shell stores it.
// Accept or Remove must follow.
func (q *Queue) Reserve(s *Submission) error {
	if err := q.checkRoom(s); err != nil {
		return err
	}
	own := q.shareOf(s.Owner)
	if s.Owner != 0 && own.bytes+s.Bytes > q.rules.MaxBytes && !q.evictFinished(s.Owner, own.bytes+s.Bytes-q.rules.MaxBytes) {
		return api.Errorf(api.TooMany, "the unfinished submissions of user %d would take more than the %s that per_user.pending_bytes allows; submit with a smaller environment, use --array, or wait for some to end",
			s.Owner, quantity.FormatSize(q.rules.MaxBytes))
	}
	q.clock++
	s.Serial = q.clock
	q.enter(s)
	return nil
}

// checkRoom refuses another submission if its owner already has the most unfinished
// submissions that are allowed.
func (q *Queue) checkRoom(s *Submission) error {
	if have := q.shareOf(s.Owner).unfinished; s.Owner != 0 && have >= q.rules.MaxUnfinished {
		return api.Errorf(api.TooMany, "user %d already has %d unfinished submissions, which is all that per_user.pending allows; use --array, which counts as one, or wait for some to end", s.Owner, have)
	}
	return nil
}

// evictFinished removes a user's finished submissions, oldest first, until it has freed the
// given bytes. If it cannot free that many, it removes none and returns false.
func (q *Queue) evictFinished(owner uint32, bytes uint64) bool {
	var finished []*Submission
	for _, s := range q.byID {
		if s.Owner == owner && s.finished() {
			finished = append(finished, s)
		}
	}
	slices.SortFunc(finished, func(a, b *Submission) int {
		return cmp.Or(a.LastEnd.Compare(b.LastEnd), cmp.Compare(a.Serial, b.Serial))
	})
	var freed uint64
	for i, s := range finished {
		if freed += s.Bytes; freed >= bytes {
			for _, s := range finished[:i+1] {
				q.Remove(s)
			}
			return true
		}
	}
	return false
}

func (q *Queue) enter(s *Submission) {
	q.byKey[s.Key] = s
	q.shareOf(s.Owner).bytes += s.Bytes
	q.setUnfinished(s, !s.finished())
}

func (q *Queue) setUnfinished(s *Submission, unfinished bool) {
	if unfinished && !s.counted {
		q.shareOf(s.Owner).unfinished++
	} else if !unfinished && s.counted {
		q.shareOf(s.Owner).unfinished--
	}
	s.counted = unfinished
}

// Accept lets a reserved submission wait for its turn. It returns false if there is no need
// to call Schedule, as when an identical request already waits ahead of it. So a long line
// does not make a new submission slower.
func (q *Queue) Accept(now job.Instant, s *Submission) (mayStart bool) {
	terms := s.Parts[0].Terms
	q.index(s)
	line := q.lines[s.line()]
	behindSameShape := line[len(line)-1] == s && q.last.waits[s.shapeOf(terms)] != nil
	q.announce(now, api.EventJobQueued, s, s.Parts[0])
	q.checkDependencies(now, s)
	return len(s.After) > 0 || !s.Begin.IsZero() || (!terms.Held && !behindSameShape)
}

func (q *Queue) index(s *Submission) {
	q.byID[s.ID] = s
	for _, source := range s.sources() {
		q.dependents[source] = append(q.dependents[source], s)
	}
	if !s.finished() {
		q.joinLine(s)
	}
}

// Restore brings back what an earlier manager has saved.
func (q *Queue) Restore(now job.Instant, saved []*Submission) {
	slices.SortFunc(saved, func(a, b *Submission) int { return cmp.Compare(a.Serial, b.Serial) })
	for _, s := range saved {
		q.enter(s)
		q.index(s)
		turn := &q.shareOf(s.Owner).turn
		turn.First, turn.Any = max(turn.First, s.Turn.First), max(turn.Any, s.Turn.Any)
		q.clock = max(q.clock, s.Serial, s.Turn.Any)
	}
	for _, s := range saved {
		q.checkDependencies(now, s)
	}
	q.nextExpiry = new(time.Time)
}

// Remove forgets a submission.
func (q *Queue) Remove(s *Submission) {
	if q.byKey[s.Key] != s {
		return
	}
	delete(q.byKey, s.Key)
	q.shareOf(s.Owner).bytes -= s.Bytes
	q.setUnfinished(s, false)
	q.leaveLine(s)
	if q.byID[s.ID] == s {
		delete(q.byID, s.ID)
	}
	for _, source := range s.sources() {
		if q.dependents[source] = slices.DeleteFunc(q.dependents[source], func(other *Submission) bool { return other == s }); len(q.dependents[source]) == 0 {
			delete(q.dependents, source)
		}
	}
	q.changes.Removed = append(q.changes.Removed, s)
}

func inLineOrder(a, b *Submission) int {
	return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Serial, b.Serial), cmp.Compare(a.Key, b.Key))
}

func (q *Queue) joinLine(s *Submission) {
	if at, found := slices.BinarySearchFunc(q.lines[s.line()], s, inLineOrder); !found {
		q.lines[s.line()] = slices.Insert(q.lines[s.line()], at, s)
	}
}

func (q *Queue) leaveLine(s *Submission) {
	if at, found := slices.BinarySearchFunc(q.lines[s.line()], s, inLineOrder); found {
		q.lines[s.line()] = slices.Delete(q.lines[s.line()], at, at+1)
	}
	if len(q.lines[s.line()]) == 0 {
		delete(q.lines, s.line())
	}
}

// expiry returns when a finished submission can no longer be requeued.
func (q *Queue) expiry(s *Submission) time.Time {
	if s.finalState(everyJob) == api.Completed {
		return s.LastEnd.Add(q.rules.KeepCompleted)
	}
	return s.LastEnd.Add(q.rules.KeepFailed)
}

func (q *Queue) expireBy(at time.Time) {
	if q.nextExpiry == nil || at.Before(*q.nextExpiry) {
		q.nextExpiry = &at
	}
}

// expire removes the finished submissions whose time is up.
func (q *Queue) expire(now time.Time) {
	if q.nextExpiry == nil || now.Before(*q.nextExpiry) {
		return
	}
	q.nextExpiry = nil
	for _, s := range q.byID {
		if !s.finished() {
			continue
		} else if at := q.expiry(s); now.Before(at) {
			q.expireBy(at)
		} else {
			q.Remove(s)
		}
	}
}
