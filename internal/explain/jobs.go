package explain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
)

// IsSeveralJobs reports whether a record stands for a group of an array's jobs or for the
// whole array, and not for a single job.
func IsSeveralJobs(r api.Record) bool { return r.Array != nil && r.Array.Index == nil }

// WasSubmitted reports whether a job came from "submit", and so can be requeued. It is
// false for a job of "run --queue".
func WasSubmitted(r api.Record) bool { return r.Submitted != nil && r.Attempt > 0 && r.Detached }

// JobCount returns how many jobs or steps a record stands for.
func JobCount(r api.Record) int {
	if IsSeveralJobs(r) {
		return r.Array.Count
	}
	return 1
}

// Indices returns the array indices of the jobs that a record stands for.
func Indices(r api.Record) indices.Set {
	set, _ := indices.Parse(r.Array.Indices) // The manager wrote the list, so it is valid.
	return set
}

// longestIndexList keeps scattered indices from filling the screen.
const longestIndexList = 32

// JobsOf names jobs of an array, as "42_7" or "42_[3,7-9]". A long list ends in "…".
func JobsOf(array, list string) string {
	if !strings.ContainsAny(list, ",-") {
		return array + "_" + list
	} else if len(list) > longestIndexList {
		list = list[:strings.LastIndexByte(list[:longestIndexList], ',')+1] + "…"
	}
	return array + "_[" + list + "]"
}

// StatesIn lists the states whose count is not 0. The states of running jobs come first,
// then pending, and then the final states.
func StatesIn(counts map[api.State]int) []api.State {
	states := slices.DeleteFunc(api.States(), func(state api.State) bool { return state == api.Pending })
	states = slices.Insert(states, slices.IndexFunc(states, api.State.Final), api.Pending)
	return slices.DeleteFunc(states, func(state api.State) bool { return counts[state] == 0 })
}

// Counts writes numbers of jobs by state, such as "2 running, 98 pending".
func Counts(counts map[api.State]int) string {
	var parts []string
	for _, state := range StatesIn(counts) {
		parts = append(parts, fmt.Sprintf("%d %s", counts[state], state))
	}
	return strings.Join(parts, ", ")
}

// A Tally sorts the jobs of one array by their present states. Its zero value is empty.
type Tally struct {
	all     indices.Set
	byState map[api.State]indices.Set
}

// Add enters the jobs of a record, and returns how many of them were new to the tally. A
// job keeps the first state that it is added with, so the caller must add the latest
// attempt first.
func (t *Tally) Add(r api.Record) int {
	if r.Step != api.MainStep || r.Array == nil {
		return 0
	}
	if t.byState == nil {
		t.byState = map[api.State]indices.Set{}
	}
	added := Indices(r).Minus(t.all)
	t.all, t.byState[r.State] = t.all.Union(added), t.byState[r.State].Union(added)
	return added.Len()
}

// All returns the indices of all the jobs.
func (t *Tally) All() indices.Set { return t.all }

// In returns the indices of the jobs in a state.
func (t *Tally) In(state api.State) indices.Set { return t.byState[state] }

// Counts counts the jobs in each state.
func (t *Tally) Counts() map[api.State]int {
	counts := map[api.State]int{}
	for state, set := range t.byState {
		counts[state] = set.Len()
	}
	return counts
}
