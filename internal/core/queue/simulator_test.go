package queue_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/queue"
)

var (
	onlySeed   = flag.Uint64("seed", 0, "play only the workload of this seed")
	workloads  = flag.Uint64("workloads", 200, "how many workloads each simulator test plays")
	traceLines = flag.Int("lines", 60, "how many lines of its trace a failure prints")
)

// longest bounds the time limit of a generated job, and the time that one without a limit takes.
const longest = 10 * time.Minute

// A simulation is a world with a generated node and workload. Its checks, in
// simulator_checks_test.go, go by its own account of the jobs and never by the ledger.
type simulation struct {
	*world
	seed  uint64
	dice  *rand.Rand
	size  amount
	users int
	// ceiling has 0 for what has none.
	ceiling amount
	// exact has every job run until its time limit and its grace are over.
	exact bool

	asked     map[string]request
	attempts  map[string]bool
	startedAt map[string]time.Duration
	trace     []string
	counts    map[string]int
}

// A request is what was asked for each job of a submission.
type request struct {
	amount
	limit time.Duration
}

func eachWorkload(t *testing.T, play func(*simulation)) {
	defer debug.SetGCPercent(debug.SetGCPercent(1000)) // Little lives long, so collecting often is a waste.
	counts := map[string]int{}
	for seed := uint64(1); seed <= *workloads; seed++ {
		if *onlySeed != 0 {
			seed = *onlySeed
		}
		play(newSimulation(t, seed, counts))
		if *onlySeed != 0 || (seed == 3 && (raceDetector || testing.Short())) {
			break
		}
	}
	t.Log(counts)
}

func newSimulation(t *testing.T, seed uint64, counts map[string]int) *simulation {
	dice := rand.New(rand.NewPCG(seed, 0))
	size := amount{1 + dice.IntN(8), 4 + dice.IntN(13), dice.IntN(5)}
	s := &simulation{
		world: newWorld(t, size), seed: seed, dice: dice, size: size, users: 1 + dice.IntN(4), counts: counts,
		asked: map[string]request{}, attempts: map[string]bool{}, startedAt: map[string]time.Duration{},
	}
	if s.percent(30) {
		s.ceiling = amount{dice.IntN(size.cpus + 1), dice.IntN(size.mem + 1), dice.IntN(size.gpus + 1)}
		s.policy.Ceilings = s.ceiling.limits(0)
		s.configure()
	}
	s.onStart = s.begin
	s.note("a node of %v with ceilings %v", size, s.ceiling)
	return s
}

func (s *simulation) percent(chance int) bool { return s.dice.IntN(100) < chance }
func (s *simulation) someUser() uint32        { return alice + uint32(s.dice.IntN(s.users)) }

func (s *simulation) upTo(most time.Duration) time.Duration {
	return time.Second * time.Duration(1+s.dice.IntN(int(most/time.Second)))
}

func (s *simulation) note(format string, args ...any) {
	s.trace = append(s.trace, fmt.Sprint(s.now.Mono-time.Hour, "\t")+fmt.Sprintf(format, args...))
}

func (s *simulation) broke(rule, format string, args ...any) {
	s.t.Helper()
	s.t.Fatalf("-seed %d breaks the rule that %s: %s\n%s", s.seed, rule, fmt.Sprintf(format, args...), strings.Join(s.trace[max(0, len(s.trace)-*traceLines):], "\n"))
}

// most is the largest request that can ever start.
func (s *simulation) most() amount {
	lesser := func(size, ceiling int) int {
		if ceiling == 0 {
			return size
		}
		return ceiling
	}
	return amount{lesser(s.size.cpus, s.ceiling.cpus), lesser(s.size.mem, s.ceiling.mem), lesser(s.size.gpus, s.ceiling.gpus)}
}

// someRequest is mostly small.
func (s *simulation) someRequest() (r request) {
	part := func(most int) int {
		if s.percent(75) {
			most = min(most, 1)
		}
		return s.dice.IntN(most + 1)
	}
	most := s.most()
	if r.amount = (amount{part(most.cpus), part(most.mem), part(most.gpus)}); s.ceiling.mem > 0 {
		r.mem = max(r.mem, 1)
	}
	if s.exact || s.percent(70) {
		r.limit = s.upTo(longest)
	}
	return r
}

func (s *simulation) submitAs(owner uint32, r request, options ...option) string {
	submission := s.newSubmission(owner, r.limits(r.limit))
	for _, change := range options {
		change(submission)
	}
	s.asked[submission.ID] = r
	s.note("user %d submits %s: %v for %v, priority %d, jobs %v, after %v", owner, submission.ID, r.amount, r.limit, submission.Priority, submission.Parts[0].Indices, submission.After)
	if err := s.offer(submission); err != nil {
		s.broke("what fits an idle node is accepted", "%v", err)
	}
	if s.settle(); !s.mayStart && slices.ContainsFunc(s.running, func(r *run) bool { return r.Submission == submission }) {
		s.broke("a submission that needs no pass starts nothing", "%s has started", submission.ID)
	}
	return submission.ID
}

// someJob returns the id of a submission, or of one of its jobs.
func (s *simulation) someJob() (id string, owner uint32, found bool) {
	all := s.q.All()
	if len(all) == 0 {
		return "", 0, false
	}
	one := all[len(all)-1-s.dice.IntN(min(len(all), 15))]
	if one.IsArray && s.percent(50) {
		return one.ID + "_" + strconv.Itoa(one.Parts[s.dice.IntN(len(one.Parts))].Indices.First()), one.Owner, true
	}
	return one.ID, one.Owner, true
}

func (s *simulation) submitSomething() {
	var options []option
	if s.percent(20) {
		options = append(options, array(fmt.Sprintf("1-%d%s", 1+s.dice.IntN(6), []string{"", "%1", "%2"}[s.dice.IntN(3)])))
	}
	if id, _, found := s.someJob(); found && s.percent(15) {
		options = append(options, after([]queue.Condition{queue.AfterAny, queue.AfterOK, queue.AfterFail}[s.dice.IntN(3)], id))
	}
	if s.percent(15) {
		options = append(options, priority(s.dice.IntN(3)-1))
	}
	if s.percent(15) {
		options = append(options, retry(1+s.dice.IntN(2), 0))
	}
	if s.percent(5) {
		options = append(options, held)
	}
	if begin := s.now.Wall.Add(s.upTo(longest)); s.percent(8) {
		options = append(options, func(s *queue.Submission) { s.Begin = begin })
	}
	s.submitAs(s.someUser(), s.someRequest(), options...)
}

// move does one thing that a user, root or the power can do.
func (s *simulation) move() {
	id, owner, found := s.someJob()
	did := func(what string) { s.counts[what]++; s.note("%s %s", what, id) }
	switch roll := s.dice.IntN(100); {
	case roll < 70 || !found:
		s.submitSomething()
	case roll < 75:
		did("cancel")
		must(s.t, s.cancel(owner, id))
	case roll < 83:
		did("hold or release")
		_ = s.amend(owner, id, api.Amendment{Hold: new(s.percent(40))}) // It may not be pending.
	case roll < 86:
		did("change priority")
		_ = s.amend(root, id, api.Amendment{Priority: new(s.dice.IntN(3) - 1)})
	case roll < 92:
		did("requeue")
		_, _ = s.requeue(owner, api.Filter{Job: id}, api.Limits{})
	case roll < 95:
		did("pause or resume")
		if s.q.Paused = nil; s.percent(30) {
			s.q.Paused = new(api.Pause)
		}
		s.settle()
	case roll < 99:
		did("restart")
		s.restart()
	default:
		did("cut the power")
		s.cutPower()
	}
}

func (s *simulation) begin(r *run) {
	asked := s.asked[r.Submission.ID]
	s.note("%s starts, attempt %d", r.JobID, r.Attempt)
	s.checkStart(r)
	s.counts["starts"]++
	s.startedAt[r.JobID] = s.now.Mono
	switch {
	case s.exact:
		r.endsAt = s.now.Mono + asked.limit + grace
	case asked.limit > 0:
		r.endsAt = s.now.Mono + s.upTo(asked.limit+grace)
	default:
		r.endsAt = s.now.Mono + s.upTo(longest)
	}
}

// advance lets time pass, and checks the state after all that happens meanwhile.
func (s *simulation) advance(d time.Duration) {
	for until := s.now.Mono + d; ; {
		s.checkState()
		next := until + 1
		for _, r := range s.running {
			next = min(next, r.endsAt)
		}
		if s.wakeAt != 0 {
			next = min(next, s.wakeAt)
		}
		if s.pass(min(next, until) - s.now.Mono); next > until {
			return
		}
		for _, r := range slices.Clone(s.running) {
			if state := api.Completed; r.endsAt == next {
				if !s.exact && s.percent(25) {
					state = api.StateFailed
				}
				s.note("%s ends as %s", r.JobID, state)
				s.q.Ended(s.now, s.stop(r.JobID).Start, api.Record{State: state})
			}
		}
		s.settle()
	}
}

func TestSimulator(t *testing.T) {
	eachWorkload(t, func(s *simulation) {
		pace := s.upTo(3 * time.Minute)
		for range 60 {
			s.move()
			s.advance(s.upTo(pace))
		}
		s.q.Paused = nil
		for _, left := range s.q.All() {
			_ = s.amend(root, left.ID, api.Amendment{Hold: new(false)})
		}
		for range 1000 {
			if s.advance(longest); s.q.Idle() {
				return
			}
		}
		s.broke("every job ends at last", "%d are left", s.q.Pending())
	})
}

// Each user keeps the queue full of jobs, most of which are small. One of them needs all that a job can have.
func TestSimulatorStarvesNoJob(t *testing.T) {
	eachWorkload(t, func(s *simulation) {
		// Where the large job's owner has only short jobs, those keep passing it while the others' long ones hold the node.
		owner, lopsided := s.someUser(), s.percent(50)
		next := func(user uint32) request {
			r := s.someRequest()
			if lopsided {
				if r = (request{amount{mem: min(r.mem, 1)}, longest - s.upTo(longest/2)}); user == owner {
					r.limit = s.upTo(time.Minute)
				}
			}
			return r
		}
		flood := func(d time.Duration, done func() bool) {
			for until := s.now.Mono + d; s.now.Mono < until && !done(); s.advance(time.Minute) {
				for user := range uint32(s.users) {
					for len(s.q.Unfinished(api.Filter{UID: new(alice + user)})) < s.size.cpus+3 {
						s.submitAs(alice+user, next(alice+user))
					}
				}
			}
		}
		flood(longest, func() bool { return false })
		before := len(s.q.Unfinished(api.Filter{UID: &owner}))
		large := s.submitAs(owner, request{amount: s.most()})
		// A job at the head of the queue waits only for those that run, and each user has one turn there in a round.
		patience := time.Duration((before+1)*(s.users+1)) * (longest + grace)
		if flood(patience, func() bool { return s.startedAt[large] != 0 }); s.startedAt[large] == 0 {
			s.broke("no job starves", "%s has waited for %v", large, patience)
		}
	})
}

func TestSimulatorForecastsComeTrue(t *testing.T) {
	eachWorkload(t, func(s *simulation) {
		s.exact = true
		var ids []string
		for range 15 {
			s.advance(s.upTo(time.Minute))
			ids = append(ids, s.submitAs(s.someUser(), s.someRequest(), priority(s.dice.IntN(2))))
		}
		forecasts := map[string]time.Duration{}
		for _, id := range ids {
			if s.startedAt[id] != 0 {
				continue
			} else if at := s.q.Forecast(s.now, s.find(id)); at == nil {
				s.broke("time limits tell when a job starts", "%s has no forecast", id)
			} else {
				forecasts[id] = s.now.Mono + at.Sub(s.now.Wall)
			}
		}
		s.advance(16 * longest)
		for id, at := range forecasts {
			if s.counts["forecasts"]++; s.startedAt[id] != at {
				s.broke("a forecast comes true", "%s was to start at %v", id, at-time.Hour)
			}
		}
	})
}
