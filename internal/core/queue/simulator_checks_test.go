package queue_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/queue"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// A tenant is a job as the checks see it, running or not.
type tenant struct {
	*queue.Submission
	amount
	// endsBy is 0 without a time limit.
	endsBy time.Duration
}

func (s *simulation) tenant(of *queue.Submission, from time.Duration) tenant {
	asked := s.asked[of.ID]
	if asked.limit == 0 {
		return tenant{of, asked.counted(), 0}
	}
	return tenant{of, asked.counted(), from + asked.limit + grace}
}

func (s *simulation) tenants() (all []tenant) {
	for _, r := range s.running {
		all = append(all, s.tenant(r.Submission, r.holding.Began))
	}
	return all
}

// sum adds up what all the jobs take, and what those of one owner do.
func sum(jobs []tenant, owner uint32) (all, own amount) {
	for _, j := range jobs {
		if all = all.plus(j.amount); j.Owner == owner {
			own = own.plus(j.amount)
		}
	}
	return all, own
}

func within(a, most amount) bool {
	return a.cpus <= most.cpus && a.mem <= most.mem && a.gpus <= most.gpus
}

func (s *simulation) underCeiling(j tenant, beside []tenant) bool {
	_, own := sum(beside, j.Owner)
	own = own.plus(j.amount)
	return (s.ceiling.cpus == 0 || own.cpus <= s.ceiling.cpus) && (s.ceiling.mem == 0 || own.mem <= s.ceiling.mem) && (s.ceiling.gpus == 0 || own.gpus <= s.ceiling.gpus)
}

func (s *simulation) fits(j tenant, beside []tenant) bool {
	all, _ := sum(beside, j.Owner)
	return within(all.plus(j.amount), s.size) && s.underCeiling(j, beside)
}

// free reports whether nothing but resources and the order keeps a job of a submission from starting.
func (s *simulation) free(of *queue.Submission, terms queue.Terms) bool {
	siblings := 0
	for _, r := range s.running {
		if r.Submission == of {
			siblings++
		}
	}
	for _, d := range of.After {
		state := d.State
		if other, found := s.q.Find(api.Target{ID: d.ID}); found {
			state = s.q.Record(s.now, other).State
		}
		ok := state == api.Completed
		if state == "" || !state.Final() || (d.Condition == queue.AfterOK && !ok) || (d.Condition == queue.AfterFail && ok) {
			return false
		}
	}
	return !terms.Held && s.q.Paused == nil && !of.Begin.After(s.now.Wall) && (of.AtOnce == 0 || siblings < of.AtOnce)
}

// contenders lists the submissions that have a job which waits only for resources or for its turn.
func (s *simulation) contenders() (all []tenant) {
	for _, of := range s.q.All() {
		if slices.ContainsFunc(of.Parts, func(p *queue.Part) bool { return p.Stage == queue.Pending && s.free(of, p.Terms) }) {
			all = append(all, s.tenant(of, s.now.Mono))
		}
	}
	return all
}

// ahead reports whether a comes before b whoever's turn it is.
func ahead(a, b tenant) bool {
	return a.Priority > b.Priority || (a.Priority == b.Priority && a.Owner == b.Owner && a.Serial < b.Serial)
}

// tooDeep reports whether a job may be beyond the part of its owner's line that the queue looks at.
func (s *simulation) tooDeep(j tenant, contenders []tenant) bool {
	shapes := map[request]bool{}
	for _, other := range contenders {
		if other.Owner == j.Owner && ahead(other, j) {
			shapes[s.asked[other.ID]] = true
		}
	}
	return len(shapes) >= queue.Depth
}

// endsInTime reports whether a newcomer will have gone by when the time limits make room for a waiting job.
// If they never do, there is no such moment.
func (s *simulation) endsInTime(newcomer, waiting tenant, running []tenant) bool {
	left := func(at time.Duration) []tenant {
		return slices.DeleteFunc(slices.Clone(running), func(j tenant) bool { return j.endsBy != 0 && j.endsBy <= at })
	}
	return newcomer.endsBy != 0 && !s.fits(waiting, left(newcomer.endsBy-1)) && s.fits(waiting, left(1<<62))
}

// inTheWay leaves out the jobs that a job waits for at its owner's ceiling, if the newcomer is another user's.
func (s *simulation) inTheWay(newcomer, waiting tenant, running []tenant) []tenant {
	if newcomer.Owner == waiting.Owner || s.underCeiling(waiting, running) {
		return running
	}
	return slices.DeleteFunc(slices.Clone(running), func(j tenant) bool { return j.Owner == waiting.Owner })
}

// mayDelay tries every order in which the running jobs could end.
func (s *simulation) mayDelay(newcomer, waiting tenant, running []tenant) bool {
	for kept := range 1 << len(running) {
		var left []tenant
		for i, j := range running {
			if kept&(1<<i) != 0 {
				left = append(left, j)
			}
		}
		if s.fits(waiting, left) && !s.fits(waiting, append(left, newcomer)) {
			return true
		}
	}
	return false
}

// takesNothingNeeded reports whether each thing that two jobs both need is free for both.
func (s *simulation) takesNothingNeeded(newcomer, waiting tenant, running []tenant) bool {
	all, own := sum(append(slices.Clone(running), newcomer, waiting), waiting.Owner)
	enough := func(of func(amount) int) bool {
		ceiling := of(s.ceiling)
		return of(newcomer.amount) == 0 || of(waiting.amount) == 0 ||
			(of(all) <= of(s.size) && (ceiling == 0 || newcomer.Owner != waiting.Owner || of(own) <= ceiling))
	}
	return enough(func(a amount) int { return a.cpus }) && enough(func(a amount) int { return a.mem }) && enough(func(a amount) int { return a.gpus })
}

func (s *simulation) checkStart(r *run) {
	newcomer, running, contenders := s.tenant(r.Submission, s.now.Mono), s.tenants(), s.contenders()
	attempt := fmt.Sprint(r.JobID, " attempt ", r.Attempt)
	switch {
	case s.attempts[attempt]:
		s.broke("an attempt starts once", "%s", attempt)
	case !s.fits(newcomer, running):
		s.broke("nothing is over-committed", "%s does not fit", r.JobID)
	case !s.free(r.Submission, r.Terms):
		s.broke("holds, dependencies, --begin, pauses and array limits are kept", "%s has started", r.JobID)
	}
	s.attempts[attempt] = true
	cpus, _ := limits.Held(r.holding.Limits)
	if asked := s.asked[r.Submission.ID]; len(cpus) != asked.cpus || len(r.holding.Gres) != asked.gpus {
		s.broke("a job gets what it has asked for", "%s has CPUs %v and %d cards", r.JobID, cpus, len(r.holding.Gres))
	}
	for _, other := range s.running {
		theirs, _ := limits.Held(other.holding.Limits)
		if len(cpus.Intersect(theirs)) > 0 || slices.ContainsFunc(r.holding.Gres, func(card api.Resource) bool {
			return slices.ContainsFunc(other.holding.Gres, func(same api.Resource) bool { return same.Index == card.Index })
		}) {
			s.broke("no CPU or card is shared", "%s and %s", r.JobID, other.JobID)
		}
	}
	for _, waiting := range contenders {
		// A job that fits waits for one further ahead, which is the one that counts.
		if !ahead(waiting, newcomer) || s.fits(waiting, running[:s.ranBefore]) || s.tooDeep(waiting, contenders) {
			continue
		}
		if s.counts["passes"]++; s.mayDelay(newcomer, waiting, s.inTheWay(newcomer, waiting, running)) && !s.endsInTime(newcomer, waiting, running) {
			s.broke("a job passes another only if that cannot delay it", "%s has passed %s", r.JobID, waiting.ID)
		}
	}
}

func (s *simulation) checkState() {
	running, contenders := s.tenants(), s.contenders()
	for _, j := range contenders {
		if !s.fits(j, running) || s.tooDeep(j, contenders) {
			continue
		}
		s.counts["jobs that fit and wait"]++
		var behindOneThatLacks, mightDelay bool
		for _, other := range contenders {
			if other.Submission == j.Submission || ahead(j, other) {
				continue
			}
			behindOneThatLacks = behindOneThatLacks || !s.fits(other, running)
			mightDelay = mightDelay || (!s.takesNothingNeeded(j, other, s.inTheWay(j, other, running)) && !s.endsInTime(j, other, running))
		}
		if !behindOneThatLacks || !mightDelay {
			s.broke("nothing waits while it could start", "%s waits for %+v", j.ID, s.q.Record(s.now, s.find(j.ID)).Pending)
		}
	}
}
