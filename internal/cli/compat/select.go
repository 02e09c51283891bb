package compat

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/cli/compat/getopt"
	"github.com/stepmgr/stepmgr/internal/cli/compat/jobs"
	"github.com/stepmgr/stepmgr/internal/node/users"
)

// A selection is the options by which squeue, sacct and scancel choose jobs.
type selection struct {
	jobs.Query
	states []jobs.State
	// notes has the values that each of some notes may have.
	notes map[string][]string
}

// read reports whether an option is one of a selection's.
func (s *selection) read(ctx context.Context, option getopt.Option) (known bool, err error) {
	switch items := strings.Split(option.Value, ","); option.Name {
	case "jobs":
		err = s.addIDs(option.Value)
	case "me":
		s.UIDs = append(s.UIDs, uint32(os.Geteuid()))
	case "user", "users", "uid":
		for _, user := range items {
			uid, err := users.ParseUID(ctx, user)
			if s.UIDs = append(s.UIDs, uid); err != nil {
				return true, err
			}
		}
	case "name", "jobname":
		// A name may have a comma in it.
		s.Names = append(append(s.Names, items...), option.Value)
	case "state", "states":
		s.states, err = jobs.ParseStates(option.Value)
	case "partition", "account", "accounts", "qos", "reservation", "wckey", "wckeys":
		if s.notes == nil {
			s.notes = map[string][]string{}
		}
		s.notes[strings.Replace(strings.Replace(option.Name, "accounts", "account", 1), "wckeys", "wckey", 1)] = items
	default:
		return false, nil
	}
	return true, err
}

func (s *selection) addIDs(list string) error {
	selectors, err := forms.ParseSelectors(list)
	if s.Selectors = append(s.Selectors, selectors...); err == nil && len(selectors) == 0 {
		// A script's empty variable must not select every job.
		return fmt.Errorf("%q is not a job id; write one such as 42", list)
	}
	return err
}

// run returns the selected jobs. show gives the name under which a command shows a state.
func (s *selection) run(ctx context.Context, show func(jobs.State) jobs.State) ([]jobs.Job, error) {
	found, err := s.Run(ctx)
	return slices.DeleteFunc(found, func(job jobs.Job) bool {
		for key, allowed := range s.notes {
			if !slices.Contains(allowed, job.Note(key)) && (key != "partition" || !slices.Contains(allowed, job.Partition())) {
				return true
			}
		}
		state := job.SlurmState()
		return len(s.states) > 0 && !slices.Contains(s.states, state) && !slices.Contains(s.states, show(state))
	}), err
}

func asItIs(state jobs.State) jobs.State { return state }

func unknownJob(id forms.ID) error {
	return api.Errorf(api.NoSuchJob, "Invalid job id specified: there is no job %s; sacct lists those that have ended", id)
}

// findJob returns one job without its other steps.
func findJob(ctx context.Context, id forms.ID) (jobs.Job, error) {
	manager := jobs.ManagerOf(id)
	if manager == nil {
		return jobs.Job{}, unknownJob(id)
	}
	record, err := manager.Status(ctx, api.Target{ID: id.Native() + "." + api.MainStep})
	job, _ := jobs.Of(&record)
	return job, err
}
