package commands

import (
	"context"
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
	"github.com/stepmgr/stepmgr/internal/cli/reach"
	"github.com/stepmgr/stepmgr/internal/explain"
)

// A located record comes with the manager that has it.
type located struct {
	api.Record
	manager *client.Client
}

func (l located) target() api.Target { return api.Target{ID: l.ID, Key: l.Key} }

// A place is an id in one manager. Two managers can have the same id.
type place struct{ socket, id string }

func (l located) placeOf(id string) place { return place{l.manager.Socket, id} }

func recordsOf(all []located) []api.Record {
	records := make([]api.Record, len(all))
	for i, l := range all {
		records[i] = l.Record
	}
	return records
}

// onceEach keeps the first record of each id. The pending jobs of an array can come as several
// records with one id, and a request with that id covers them all.
func onceEach(all []located) []located {
	seen := map[place]bool{}
	return slices.DeleteFunc(all, func(l located) bool {
		repeated := seen[l.placeOf(l.ID)]
		seen[l.placeOf(l.ID)] = true
		return repeated
	})
}

// locate finds the record of a step, of a job's main step or of a whole array.
func locate(ctx context.Context, id string) (located, error) {
	manager, err := managerOf(ctx, id)
	if err != nil {
		return located{}, err
	}
	record, err := lookUp(ctx, manager, id)
	return located{record, manager}, err
}

// lookUp returns the record for an id. For a job it asks only for the main step, since the
// whole job can have very many steps. An array has no main step, and "ID.main" means its
// pending jobs, so for an array it asks again with the plain id.
func lookUp(ctx context.Context, manager *client.Client, id string) (api.Record, error) {
	record, err := manager.Status(ctx, api.Target{ID: stepID(id)})
	if id != stepID(id) && (isAbsence(err) || (record.Array != nil && record.Array.ID == id)) {
		return manager.Status(ctx, api.Target{ID: id})
	}
	return record, err
}

// isAbsence reports whether an error says that a job or step does not exist, or has ended.
func isAbsence(err error) bool {
	return slices.Contains([]api.Code{api.NoSuchJob, api.NoSuchStep, api.WrongState}, api.CodeOf(err))
}

// locateLive returns the selected live steps and pending jobs, manager by manager.
func (s selection) locateLive(ctx context.Context) ([]located, error) {
	var found []located
	ownJobs := map[string]bool{}
	for _, manager := range reach.Managers(reach.LiveSteps) {
		records, err := s.liveIn(ctx, manager)
		if err != nil {
			return found, err
		}
		for _, record := range records {
			ownJobs[record.Job] = ownJobs[record.Job] || isOwn(record)
			// The user's own manager comes first, and the system's may have another user's job of that id.
			if !s.preferOwn || isOwn(record) || !ownJobs[record.Job] {
				found = append(found, located{record, manager})
			}
		}
	}
	return found, nil
}

// liveIn returns the selected live steps of one manager, and then its pending jobs.
func (s selection) liveIn(ctx context.Context, manager *client.Client) ([]api.Record, error) {
	records, err := s.list(ctx, manager)
	if err != nil {
		return nil, err
	}
	records = slices.DeleteFunc(records, func(record api.Record) bool { return !s.keeps(record) })
	// A list has one record for many pending jobs of an array. If one of those jobs is named,
	// ask for it separately.
	for _, id := range s.ids {
		job, err := parseJobID(id)
		if _, _, inArray := indices.SplitJobID(job); err != nil || !inArray || slices.ContainsFunc(records, func(r api.Record) bool { return covers(r, job) }) {
			continue
		}
		record, err := manager.Status(ctx, api.Target{ID: stepID(id)})
		if err == nil && isPending(record) && s.filter.Matches(record) && s.keeps(record) {
			records = append(records, record)
		} else if err != nil && !isAbsence(err) {
			return nil, err
		}
	}
	return records, nil
}

// covers reports whether a record is about a job, alone or with others of its array.
func covers(record api.Record, job string) bool {
	array, index, _ := indices.SplitJobID(job)
	return record.Job == job || (explain.IsSeveralJobs(record) && record.Job == array && explain.Indices(record).Has(index))
}
