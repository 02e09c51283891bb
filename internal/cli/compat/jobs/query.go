package jobs

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/cli/reach"
)

// mostListsByID is the most ids that are looked up with one request each. For more ids, it
// is cheaper to list all live jobs once.
const mostListsByID = 100

// A Query selects jobs. A list that is empty does not restrict the selection.
type Query struct {
	Selectors []forms.Selector
	UIDs      []uint32
	Names     []string
	// Finished adds the jobs that have ended since the time Since.
	Finished bool
	Since    time.Time
	// OnlyStarted leaves out the pending jobs.
	OnlyStarted bool
	// EveryAttempt keeps the earlier attempts of a job that was requeued.
	EveryAttempt bool
}

// ManagerOf returns the manager that an id belongs to. It returns nil if the id belongs to
// the system's manager and there is no such manager.
func ManagerOf(id forms.ID) *client.Client {
	if id.Own() || paths.Own().System {
		return reach.Node.Own()
	}
	return reach.Node.System()
}

// Unknown is the error for an id that names no job. It begins with Slurm's words, which clients look for.
func Unknown(id forms.ID) error {
	return api.Errorf(api.NoSuchJob, "Invalid job id specified: there is no job %s; sacct lists those that have ended", id)
}

// Find returns one job without its other steps.
func Find(ctx context.Context, id forms.ID) (Job, error) {
	manager := ManagerOf(id)
	if manager == nil {
		return Job{}, Unknown(id)
	}
	record, err := manager.Status(ctx, api.Target{ID: id.MainStep()})
	job, _ := Of(&record)
	return job, err
}

// Run returns the selected jobs, sorted by id.
func (q Query) Run(ctx context.Context) ([]Job, error) {
	var live, past []*api.Record
	need := reach.LiveSteps
	if q.Finished {
		need = reach.PastSteps
	}
	for _, manager := range reach.AllManagers(need) {
		// Read the live jobs before the history, so that a job that ends in between is not missed.
		forList, forHistory := q.filters(manager)
		for _, filter := range forList {
			records, err := manager.List(ctx, filter)
			if err != nil {
				return nil, err
			}
			for i := range records {
				live = append(live, &records[i])
			}
		}
		for _, filter := range forHistory {
			if err := manager.History(ctx, filter, func(r api.Record) error { past = append(past, &r); return nil }); err != nil {
				return nil, err
			}
		}
	}
	return q.Select(append(live, past...)), nil
}

// filters translates the query into filters for one manager, so that the manager's indexes
// do as much of the selecting as they can.
func (q Query) filters(manager *client.Client) (forList, forHistory []api.Filter) {
	var base api.Filter
	if len(q.UIDs) == 1 {
		base.UID = &q.UIDs[0]
	}
	wanted := q.ByJob()
	for job, selectors := range wanted {
		if of := ManagerOf(job); of != nil && of.Socket == manager.Socket {
			ofJob, ofOne := base, base
			if ofJob.Job, ofOne.Job = job.Native(), job.Native(); len(selectors) == 1 {
				ofOne.Job = selectors[0].Single().Native()
			}
			forList, forHistory = append(forList, ofJob), append(forHistory, ofOne)
		}
	}
	if len(wanted) == 0 || len(forList) > mostListsByID {
		forList = []api.Filter{base}
	}
	if len(wanted) == 0 {
		forHistory = []api.Filter{base}
	}
	for i := range forList {
		if q.OnlyStarted {
			forList[i].States = StartedStates()
		}
	}
	for i := range forHistory {
		forHistory[i].Since = q.Since
	}
	if !q.Finished {
		return forList, nil
	}
	return forList, forHistory
}

// ByJob groups the selectors by the job or array that they name.
func (q Query) ByJob() map[forms.ID][]forms.Selector {
	wanted := map[forms.ID][]forms.Selector{}
	for _, selector := range q.Selectors {
		wanted[selector.Job] = append(wanted[selector.Job], selector)
	}
	return wanted
}

// Select turns records into the jobs that the query selects. If two records are about the
// same job, the earlier one in the list is used.
func (q Query) Select(records []*api.Record) (selected []Job) {
	type attempt struct {
		job    string
		number int
	}
	steps, listed := map[attempt][]*api.Record{}, map[string]bool{}
	for _, r := range records {
		// A step that has not started has no number yet.
		if key := (attempt{r.Job, r.Attempt}); r.Step != api.MainStep && r.State != api.Pending && !listed[r.Key] {
			steps[key], listed[r.Key] = append(steps[key], r), true
		}
	}
	wanted, seen := q.ByJob(), seenJobs{}
	for _, r := range records {
		if r.Step != api.MainStep || !allows(q.UIDs, r.UID) || !allows(q.Names, NameOf(r)) {
			continue
		}
		job, ok := Of(r)
		if ok && len(wanted) > 0 {
			job, ok = job.Among(wanted[job.ID.Whole()])
		}
		if ok {
			job, ok = seen.add(job, q.EveryAttempt)
		}
		if ok {
			job.Steps = steps[attempt{r.Job, r.Attempt}]
			slices.SortFunc(job.Steps, func(a, b *api.Record) int { return cmp.Or(CompareText(a.Step, b.Step), a.Started.Compare(b.Started)) })
			selected = append(selected, job)
		}
	}
	slices.SortFunc(selected, Compare)
	return selected
}

// allows reports whether a list has a value. An empty list allows every value.
func allows[T comparable](allowed []T, value T) bool {
	return len(allowed) == 0 || slices.Contains(allowed, value)
}

// Among narrows the job to the part that the selectors name. It returns false if they name none of it.
func (j Job) Among(selectors []forms.Selector) (Job, bool) {
	var named indices.Set
	for _, s := range selectors {
		if s.Indices.Empty() || (j.ID.Index != forms.NoIndex && s.Indices.Has(j.ID.Index)) {
			return j, true
		} else if !j.Indices.Empty() {
			named = named.Union(s.Indices.Intersect(j.Indices))
		}
	}
	return j.narrowed(named), !named.Empty()
}

// seenJobs remembers which jobs have already been selected. Single jobs go into a map and
// not into the set, because adding one index to a set takes time in proportion to the size
// of the whole array.
type seenJobs map[seenKey]*seenIndices

type seenKey struct {
	number  uint64
	attempt int
}

type seenIndices struct {
	single  map[int]bool
	several indices.Set
}

// add marks a job as seen, and returns the part of it that had not been seen before.
func (s seenJobs) add(j Job, everyAttempt bool) (Job, bool) {
	key := seenKey{number: j.ID.Number}
	if everyAttempt {
		key.attempt = j.Attempt
	}
	if s[key] == nil {
		s[key] = &seenIndices{single: map[int]bool{}}
	}
	seen := s[key]
	if index := j.ID.Index; j.Indices.Empty() {
		isNew := !seen.single[index] && (index == forms.NoIndex || !seen.several.Has(index))
		seen.single[index] = true
		return j, isNew
	}
	rest := j.Indices.Minus(seen.several)
	seen.several = seen.several.Union(rest)
	for index := range seen.single {
		if index != forms.NoIndex && rest.Has(index) {
			rest = rest.Minus(indices.Of(index))
		}
	}
	return j.narrowed(rest), !rest.Empty()
}
