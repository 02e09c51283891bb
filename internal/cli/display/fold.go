package display

import (
	"cmp"
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/explain"
)

// foldArrays replaces the records of each array by one record, at the position of the first.
// The records must be in order of start, with the pending ones last.
func foldArrays(records []api.Record) (folded []api.Record) {
	members := map[string][]api.Record{}
	for _, r := range records {
		if r.Array != nil {
			members[r.Array.ID] = append(members[r.Array.ID], r)
		}
	}
	if len(members) == 0 {
		return records
	}
	done := map[string]bool{}
	for _, r := range records {
		switch {
		case r.Array == nil || len(members[r.Array.ID]) == 1 || !slices.ContainsFunc(members[r.Array.ID], isJob):
			folded = append(folded, r)
		case !done[r.Array.ID]:
			done[r.Array.ID] = true
			folded = append(folded, fold(members[r.Array.ID]))
		}
	}
	return folded
}

func isJob(r api.Record) bool { return r.Step == api.MainStep }

// fold makes one record for the jobs of an array. It has the limits of the first job, and the
// GPUs of all the jobs that have not ended.
func fold(members []api.Record) api.Record {
	first := members[slices.IndexFunc(members, isJob)]
	whole := api.Record{UID: first.UID, Name: first.Name, Command: first.Command, Limits: first.Limits}
	var tally explain.Tally
	for _, r := range slices.Backward(members) {
		tally.Add(r)
	}
	for _, r := range members {
		if whole.Pending = cmp.Or(whole.Pending, r.Pending); isJob(r) && !r.State.Final() {
			whole.Gres = append(whole.Gres, r.Gres...)
		}
	}
	counts := tally.Counts()
	whole.Array = &api.Array{ID: first.Array.ID, Indices: tally.All().String(), States: counts}
	whole.State = explain.StatesIn(counts)[0]
	return whole
}
