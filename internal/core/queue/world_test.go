package queue_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
	"github.com/stepmgr/stepmgr/internal/core/access"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/queue"
	"github.com/stepmgr/stepmgr/internal/core/resources"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

const (
	root, alice, bob, carol = 0, 1001, 1002, 1003
	gibibyte                = 1 << 30
	grace                   = 10 * time.Second
)

// An amount is so many CPUs, GiB and GPUs.
type amount struct{ cpus, mem, gpus int }

func (a amount) plus(b amount) amount { return amount{a.cpus + b.cpus, a.mem + b.mem, a.gpus + b.gpus} }

// counted is what the manual says that a request counts as.
func (a amount) counted() amount { return amount{max(1, a.cpus), a.mem, a.gpus} }

func (a amount) limits(limit time.Duration) (l api.Limits) {
	if a.cpus > 0 {
		l.CPUs = new(uint64(a.cpus))
	}
	if a.mem > 0 {
		l.MemoryBytes = new(uint64(a.mem) * gibibyte)
	}
	if a.gpus > 0 {
		l.Gres = new("gpu:" + strconv.Itoa(a.gpus))
	}
	if limit > 0 {
		l.TimeUSec = new(uint64(limit.Microseconds()))
	}
	return l
}

// A world plays the shell around a queue, on a node whose jobs do only what a test tells them to.
type world struct {
	t      testing.TB
	now    job.Instant
	node   resources.Node
	policy resources.Policy
	rules  queue.Rules

	ledger *resources.Ledger
	q      *queue.Queue
	// disk has the saved submissions, by id.
	disk map[string][]byte

	numbers, boots int
	running        []*run
	// mayStart is what the latest Accept has returned.
	mayStart bool
	// ranBefore counts those that ran before the latest pass.
	ranBefore int
	// started has the ids of all starts, in order, and records those that the queue has made.
	started []string
	records []api.Record
	events  []string
	// wakeAt is when the queue wants to be looked at again, or 0.
	wakeAt time.Duration
	// onStart sees each start before it counts as running.
	onStart func(*run)
}

type run struct {
	queue.Start
	holding resources.Holding
	// endsAt is for the simulator.
	endsAt time.Duration
}

func newWorld(t testing.TB, size amount) *world {
	w := &world{
		t: t, now: job.Instant{Mono: time.Hour, Wall: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)},
		policy: resources.Policy{Grace: grace, StuckAfter: time.Minute, MaxSteps: 1000, Memory: limits.ExactMemory()},
		rules:  queue.Rules{KeepFailed: 7 * 24 * time.Hour, KeepCompleted: time.Hour, MaxUnfinished: 1 << 20, MaxBytes: 1 << 40},
		node:   resources.Node{Memory: uint64(size.mem) * gibibyte},
		disk:   map[string][]byte{}, ledger: new(resources.Ledger), onStart: func(*run) {},
	}
	for cpu := range size.cpus {
		w.node.Online = append(w.node.Online, cpu)
		w.node.Topology.Cores = append(w.node.Topology.Cores, cgroup.CPUSet{cpu})
	}
	w.node.Topology.Nodes = []cgroup.CPUSet{w.node.Online}
	for index := range size.gpus {
		card := api.Resource{Name: "gpu", Index: index, Count: 1, Devices: []api.Device{{Kind: "c", Major: 195, Minor: uint32(index)}}}
		w.node.Pool.Resources = append(w.node.Pool.Resources, card)
	}
	w.restart()
	return w
}

// configure gives the queue the world's node, policy and rules.
func (w *world) configure() {
	w.q.Node, w.q.Run = w.node, strconv.Itoa(w.boots)
	for uid := uint32(alice); uid < alice+8; uid++ {
		w.q.Policies[uid] = w.policy
	}
	w.q.Policies[root] = w.policy
	w.q.SetRules(w.rules)
}

// restart replaces the queue by what is on disk. The jobs run on.
func (w *world) restart() {
	var paused *api.Pause
	if w.q != nil {
		paused = w.q.Paused
	}
	w.q = queue.New(w.ledger)
	w.configure()
	var saved []*queue.Submission
	for _, id := range slices.Sorted(maps.Keys(w.disk)) {
		s := new(queue.Submission)
		if err := json.Unmarshal(w.disk[id], s); err != nil || !s.Whole() {
			w.t.Fatalf("%s cannot be read back: %v", w.disk[id], err)
		}
		saved = append(saved, s)
	}
	w.q.Paused = paused
	w.q.Restore(w.now, saved)
	for _, s := range saved {
		for _, start := range s.Starts() {
			if at := slices.IndexFunc(w.running, func(r *run) bool { return r.Key == start.Key }); at >= 0 {
				w.running[at].Start = start
			} else {
				w.q.Lost(w.now, start)
			}
		}
	}
	w.settle()
}

func (w *world) cutPower() {
	w.running, w.ledger, w.boots = nil, new(resources.Ledger), w.boots+1
	w.restart()
}

func (w *world) pass(d time.Duration) {
	w.now = job.Instant{Mono: w.now.Mono + d, Wall: w.now.Wall.Add(d)}
}

// settle starts what the queue wants started, and saves what has changed.
func (w *world) settle() {
	starts, again := w.q.Schedule(w.now)
	w.ranBefore = len(w.running)
	if w.wakeAt = 0; again != 0 {
		w.wakeAt = w.now.Mono + again
	}
	for _, start := range starts {
		r := &run{Start: start, holding: w.claim(start)}
		w.onStart(r)
		w.running, w.started = append(w.running, r), append(w.started, start.JobID)
	}
	if w.save(); len(starts) > 0 {
		w.settle()
	}
}

func (w *world) save() {
	changes := w.q.TakeChanges()
	w.records = append(w.records, changes.Records...)
	for _, event := range changes.Events {
		w.events = append(w.events, string(event.Type)+" "+event.ID)
	}
	for _, s := range changes.Changed {
		w.store(s)
	}
	for _, s := range changes.Removed {
		delete(w.disk, s.ID)
	}
}

func (w *world) store(s *queue.Submission) {
	if s.Attached == nil {
		w.disk[s.ID], _ = json.Marshal(s)
	}
}

// claim does with the ledger what a starting job does.
func (w *world) claim(start queue.Start) resources.Holding {
	s, purpose, attached := start.Submission, resources.NewJob, cmp.Or(start.Submission.Attached, new(queue.Attached))
	if attached.JobKey != "" {
		purpose = resources.NewStep
	}
	request, err := resources.NewRequest(start.Limits.Get(), purpose, s.Owner == root, w.policy, w.node)
	h := resources.Holding{
		Key: start.Key, JobKey: cmp.Or(attached.JobKey, start.Key), Name: start.JobID, Owner: s.Owner, Requester: s.Owner, Began: w.now.Mono,
		Limits: limits.Merge(api.Limits{}, request.Limits), Booking: request.Book(resources.Booking{Parent: attached.Parent, PassedOnTime: start.Origin().PassedOnTime}),
	}
	if limit := h.Limits.TimeUSec; limit != nil {
		h.EndsBy = w.now.Mono + time.Duration(*limit)*time.Microsecond + grace
	}
	grant, errGrant := w.ledger.Reserve(resources.Claim{Holding: h, Request: request})
	if err != nil || errGrant != nil {
		w.t.Fatalf("%s was started, and is refused: %v, %v", start.JobID, err, errGrant)
	}
	h.Limits, h.Gres = grant.Limits, grant.Gres
	return h
}

func (w *world) newSubmission(owner uint32, asked api.Limits) *queue.Submission {
	w.numbers++
	id := strconv.Itoa(w.numbers)
	return &queue.Submission{
		ID: id, Key: "key" + id, Owner: owner, Submitted: w.now.Wall, Bytes: 1000,
		Parts: []*queue.Part{{Indices: indices.Of(0), Terms: queue.Terms{Stage: queue.Pending, Attempt: 1, Limits: queue.LimitsOf(asked)}}},
	}
}

func (w *world) offer(s *queue.Submission) error {
	if err := w.q.CheckFit(s, s.Parts[0].Limits); err != nil {
		return err
	} else if err := w.q.Reserve(s); err != nil {
		return err
	}
	w.store(s)
	w.mayStart = w.q.Accept(w.now, s)
	return nil
}

// An option changes a submission before it is made.
type option func(*queue.Submission)

func array(list string) option {
	return func(s *queue.Submission) {
		s.IsArray = true
		s.Parts[0].Indices, s.AtOnce, _ = indices.ParseArray(list)
	}
}

func after(condition queue.Condition, id string) option {
	return func(s *queue.Submission) {
		s.After = append(s.After, queue.Dependency{Condition: condition, JobRef: api.JobRef{ID: id}})
	}
}

func priority(level int) option { return func(s *queue.Submission) { s.Priority = level } }

func retry(times int, factor float64) option {
	return func(s *queue.Submission) { s.Retry, s.RetryMemory = times, factor }
}

func held(s *queue.Submission) { s.Parts[0].Held, s.Parts[0].By = true, s.Owner }

func (w *world) submit(owner uint32, asked api.Limits, options ...option) string {
	w.t.Helper()
	s := w.newSubmission(owner, asked)
	for _, change := range options {
		change(s)
	}
	if err := w.offer(s); err != nil {
		w.t.Fatal(err)
	}
	w.settle()
	return s.ID
}

func (w *world) find(id string) queue.Jobs {
	w.t.Helper()
	jobs, found := w.q.Find(api.Target{ID: id})
	if !found {
		w.t.Fatalf("%s is not in the queue", id)
	}
	return jobs
}

func (w *world) record(id string) api.Record { w.t.Helper(); return w.q.Record(w.now, w.find(id)) }

// stop takes a job off the node, without telling the queue.
func (w *world) stop(id string) *run {
	w.t.Helper()
	at := slices.IndexFunc(w.running, func(r *run) bool { return r.JobID == id })
	if at < 0 {
		w.t.Fatalf("%s does not run", id)
	}
	r := w.running[at]
	w.running = slices.Delete(w.running, at, at+1)
	w.ledger.Remove(r.Key)
	return r
}

func (w *world) endWith(id string, record api.Record) {
	w.t.Helper()
	w.q.Ended(w.now, w.stop(id).Start, record)
	w.settle()
}

func (w *world) end(id string, state api.State) {
	w.t.Helper()
	w.endWith(id, api.Record{State: state, ExitCode: new(map[api.State]int{api.StateFailed: 3}[state])})
}

// cancelStarted ends the jobs that a cancel or a requeue has left to the shell.
func (w *world) cancelStarted(keys []string) {
	for _, r := range slices.Clone(w.running) {
		if slices.Contains(keys, r.Key) {
			w.q.Ended(w.now, w.stop(r.JobID).Start, api.Record{State: api.Cancelled})
		}
	}
	w.settle()
}

func (w *world) cancel(uid uint32, id string) error {
	w.t.Helper()
	started, err := w.q.Cancel(w.now, access.Caller{UID: uid}, w.find(id))
	w.cancelStarted(started)
	return err
}

func (w *world) amend(uid uint32, id string, change api.Amendment) error {
	w.t.Helper()
	defer w.settle()
	return w.q.Amend(w.now, access.Caller{UID: uid}, w.find(id), change)
}

func (w *world) requeue(uid uint32, filter api.Filter, asked api.Limits) (api.Requeued, error) {
	done, started, err := w.q.Requeue(w.now, access.Caller{UID: uid}, filter, asked)
	w.cancelStarted(started)
	return done, err
}

// runs checks which jobs run, in order of start.
func (w *world) runs(want string) {
	w.t.Helper()
	var have []string
	for _, r := range w.running {
		have = append(have, r.JobID)
	}
	if strings.Join(have, " ") != want {
		w.t.Fatalf("%q run; want %q", have, want)
	}
}

// waits checks why a job is pending, and for whom.
func (w *world) waits(id, want string) {
	w.t.Helper()
	wait := w.record(id).Pending
	if wait == nil {
		w.t.Fatalf("%s is not pending", id)
	}
	have := strings.TrimSpace(fmt.Sprint(wait.Reason, " ", wait.Resource))
	for _, other := range wait.Jobs {
		have += " " + other.ID
	}
	if have != want {
		w.t.Fatalf("%s waits for %q (%s); want %q", id, have, wait.Detail, want)
	}
}

func (w *world) is(id string, want api.State) {
	w.t.Helper()
	if have := w.record(id).State; have != want {
		w.t.Fatalf("%s is %s; want %s", id, have, want)
	}
}

func refused(t *testing.T, err error, code api.Code, words string) {
	t.Helper()
	if api.CodeOf(err) != code || !strings.Contains(err.Error(), words) {
		t.Fatalf("have %s %v; want %s with %q", api.CodeOf(err), err, code, words)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
