package commands

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/cli/reach"
	"github.com/stepmgr/stepmgr/internal/explain"
)

// selectForWait finds what the flags select: jobs, whole arrays, and the steps whose job is not selected.
func selectForWait(ctx context.Context, selectors selectionFlags, since *quantity.Period) ([]awaited, error) {
	selected, err := selectors.resolveOwn(ctx)
	if err == nil {
		err = selectors.checkStates(reach.LiveSteps)
	}
	if err != nil {
		return nil, err
	}
	found, err := selected.locateLive(ctx)
	if err != nil {
		return nil, err
	}
	// A job that has failed a moment before the wait began must not go unnoticed.
	if len(selectors.states) == 0 && (len(selected.ids)+len(selected.names) > 0 || since != nil) {
		selected.filter.Since = earliestEnd(selected, found, since)
		if found, err = selected.addEnded(ctx, found); err != nil {
			return nil, err
		}
	}
	selected.warnOfUnknown(ctx, recordsOf(found))
	chosen, err := selected.gather(ctx, slices.DeleteFunc(onceEach(found), surroundsCaller))
	if err == nil && len(chosen) == 0 {
		say("no job matches, so there is nothing to wait for")
	}
	return chosen, err
}

// earliestEnd returns how far back to look for finished jobs. It leaves out the jobs that
// had the same name long ago.
func earliestEnd(selected selection, live []located, since *quantity.Period) time.Time {
	if since != nil {
		return since.First
	} else if len(selected.ids) > 0 {
		return time.Time{}
	}
	earliest := time.Now().Add(-recentAge)
	for _, l := range live {
		if l.Submitted != nil && l.Submitted.Before(earliest) {
			earliest = *l.Submitted
		}
	}
	return earliest
}

// addEnded appends the selected finished steps, each manager's latest first.
func (s selection) addEnded(ctx context.Context, found []located) ([]located, error) {
	ownJobs := map[string]bool{}
	for _, l := range found {
		ownJobs[l.Job] = ownJobs[l.Job] || isOwn(l.Record)
	}
	arrays := map[place]bool{}
	for _, manager := range reach.Managers(reach.PastSteps) {
		err := manager.History(ctx, s.filter, func(record api.Record) error {
			l := located{record, manager}
			ownJobs[l.Job] = ownJobs[l.Job] || isOwn(record)
			if !s.keeps(record) || (s.preferOwn && !isOwn(record) && ownJobs[l.Job]) {
				return nil
			} else if s.meansWholeArray(record) {
				// One record is enough to find the array, however many jobs it has.
				if arrays[l.placeOf(l.Array.ID)] {
					return nil
				}
				arrays[l.placeOf(l.Array.ID)] = true
			}
			found = append(found, l)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

// meansWholeArray reports whether a selected record is waited for as a part of its array.
func (s selection) meansWholeArray(r api.Record) bool {
	if r.Array == nil || !isMain(r) || r.Array.ID == os.Getenv("STEPMGR_ARRAY_ID") {
		return false
	}
	return explain.IsSeveralJobs(r) || (len(s.filter.States) == 0 && (len(s.ids) == 0 || slices.Contains(s.ids, r.Array.ID)))
}

// surroundsCaller reports whether a record cannot end before this process does.
func surroundsCaller(l located) bool {
	ownArray := explain.IsSeveralJobs(l.Record) && l.Job == os.Getenv("STEPMGR_ARRAY_ID")
	return isOwn(l.Record) && (ownArray || l.ID == os.Getenv("STEPMGR_STEP_ID") || l.ID == stepID(os.Getenv("STEPMGR_JOB_ID")))
}

// gather replaces the jobs of a selected array with the array, and the steps of a selected
// job with the job.
func (s selection) gather(ctx context.Context, found []located) (chosen []awaited, err error) {
	whole := map[place]bool{}
	for _, l := range found {
		if !s.meansWholeArray(l.Record) || whole[l.placeOf(l.Array.ID)] {
			continue
		}
		whole[l.placeOf(l.Array.ID)] = true
		target := api.Target{ID: l.Array.ID}
		if l.Record, err = l.manager.Status(ctx, target); err != nil {
			return nil, err
		}
		chosen = append(chosen, awaited{l, target})
	}
	found = slices.DeleteFunc(found, func(l located) bool { return l.Array != nil && whole[l.placeOf(l.Array.ID)] })
	for _, l := range found {
		if isMain(l.Record) {
			whole[l.placeOf(l.Job)] = true
			chosen = append(chosen, awaitedAs(l.Job, l))
		}
	}
	for _, l := range found {
		if !whole[l.placeOf(l.Job)] {
			chosen = append(chosen, awaitedAs(l.ID, l))
		}
	}
	return chosen, nil
}
