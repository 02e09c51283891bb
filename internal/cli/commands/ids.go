package commands

import (
	"fmt"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
)

// mostExpanded bounds the jobs that one argument may stand for, since each takes a request.
const mostExpanded = 10_000

// expandIDs checks ids. It expands a form such as "42_[3,7-9]", which list and requeue
// print, into the ids of those jobs.
func expandIDs(args []string) (ids []string, err error) {
	for _, arg := range args {
		array, list, isList := strings.Cut(arg, "_[")
		if list, closed := strings.CutSuffix(list, "]"); isList && closed {
			set, err := indices.Parse(list)
			if err != nil {
				return nil, fmt.Errorf("%.80q: %w", arg, err)
			} else if set.Len() > mostExpanded {
				return nil, fmt.Errorf("%.80q names more than %d jobs; give the array's id, or select with --job and --state", arg, mostExpanded)
			}
			for index := range set.All() {
				ids = append(ids, indices.JobID(array, index))
			}
		} else {
			ids = append(ids, arg)
		}
	}
	for _, id := range ids {
		if err := checkID(id); err != nil {
			return nil, err
		}
	}
	return ids, nil
}

// parseJobID parses an id that must name a whole job or array. It accepts "JOB.main",
// because the tables name a job that way.
func parseJobID(id string) (string, error) {
	job, step, err := api.SplitID(id)
	if err == nil && step != "" && step != api.MainStep {
		err = fmt.Errorf("%s is a step, and this is for whole jobs; give the job's id, %s", id, job)
	}
	return job, err
}

// stepID turns a job's id into that of its main step.
func stepID(id string) string {
	if strings.Contains(id, ".") {
		return id
	}
	return id + "." + api.MainStep
}
