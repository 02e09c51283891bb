package commands

import (
	"context"
	"os"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/cli/reach"
)

// managerOf finds the manager that has a job. If several have one with that id, it prefers
// the caller's own job, then a live job, and then the one that started later.
func managerOf(ctx context.Context, id string) (*client.Client, error) {
	job, _, err := api.SplitID(id)
	if err != nil {
		return nil, err
	}
	candidates := reach.Managers(reach.OneJob)
	if len(candidates) == 1 {
		return candidates[0], nil
	}
	var best *client.Client
	var bestRecord api.Record
	err = api.Errorf(api.NoSuchJob, "there is no job %s; \"stepmgr list --all\" shows the live and recent ones", job)
	for _, candidate := range candidates {
		switch record, problem := lookUp(ctx, candidate, job); {
		case problem == nil && isOwn(record) && !record.State.Final():
			return candidate, nil
		case problem == nil && (best == nil || outranks(record, bestRecord)):
			best, bestRecord = candidate, record
		case problem != nil && api.CodeOf(problem) != api.NoSuchJob:
			err = problem
		}
	}
	if best != nil {
		return best, nil
	}
	return nil, err
}

func isOwn(record api.Record) bool { return record.UID == uint32(os.Geteuid()) }

func outranks(job, other api.Record) bool {
	switch {
	case isOwn(job) != isOwn(other):
		return isOwn(job)
	case job.State.Final() != other.State.Final():
		return other.State.Final()
	}
	return job.Started.After(other.Started)
}
