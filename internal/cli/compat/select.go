package compat

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/hostlist"
	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/cli/compat/getopt"
	"github.com/stepmgr/stepmgr/internal/cli/compat/jobs"
	"github.com/stepmgr/stepmgr/internal/node/users"
)

// A selection holds the options by which squeue, sacct and scancel choose jobs.
type selection struct {
	jobs.Query
	states []jobs.State
	// tests check what a Query cannot, such as the partition. A job must pass them all.
	tests []func(jobs.Job) bool
	// oneName says that a comma is part of a --name, and does not separate several.
	oneName bool
}

// read applies an option. known is false if it is not one that selects jobs.
func (s *selection) read(ctx context.Context, option getopt.Option) (known bool, err error) {
	items := strings.Split(option.Value, ",")
	switch option.Name {
	case "me":
		s.UIDs = append(s.UIDs, uint32(os.Geteuid()))
		return true, nil
	case "jobs":
		return true, s.addIDs(option.Value)
	case "user", "users", "uid":
		for _, user := range items {
			uid, problem := users.ParseUID(ctx, user)
			s.UIDs, err = append(s.UIDs, uid), cmp.Or(err, problem)
		}
	case "name", "jobname":
		if s.oneName {
			items = []string{option.Value}
		}
		s.Names = append(append(s.Names, items...), option.Value)
	case "state", "states":
		s.states, err = jobs.ParseStates(option.Value)
	case "nodelist":
		var here bool
		here, err = namesThisNode(option.Value)
		s.tests = append(s.tests, func(j jobs.Job) bool { return here && j.HasRun() })
	case "partition":
		// A job may have asked for any of several.
		s.tests = append(s.tests, func(j jobs.Job) bool {
			return slices.ContainsFunc(strings.Split(j.Partition(), ","), func(name string) bool { return slices.Contains(items, name) })
		})
	case "account", "accounts", "qos", "reservation", "wckey", "wckeys":
		key := cmp.Or(map[string]string{"accounts": "account", "wckeys": "wckey"}[option.Name], option.Name)
		s.tests = append(s.tests, func(j jobs.Job) bool { return slices.Contains(items, j.Note(key)) })
	default:
		return false, nil
	}
	// A script's empty variable must not select the jobs that have no such value.
	if slices.Contains(items, "") {
		return true, fmt.Errorf("%.80q has an empty name in it; give a name, or remove the option", option.Value)
	}
	return true, err
}

func namesThisNode(list string) (bool, error) {
	here, err := hostlist.Contains(list, forms.Host())
	return here || list == "localhost", err
}

func (s *selection) addIDs(list string) error {
	selectors, err := forms.ParseSelectors(list)
	if s.Selectors = append(s.Selectors, selectors...); err == nil && len(selectors) == 0 {
		// A script's empty variable must not select every job.
		return fmt.Errorf("%q is not a job id; write one such as 42", list)
	}
	return err
}

// run returns the selected jobs. show maps a state to the one that the command displays
// for it, and a job matches by either.
func (s *selection) run(ctx context.Context, show func(jobs.State) jobs.State) ([]jobs.Job, error) {
	s.OnlyStarted = !s.Finished && len(s.states) > 0 && !slices.Contains(s.states, jobs.Pending)
	found, err := s.Run(ctx)
	return slices.DeleteFunc(found, func(job jobs.Job) bool {
		state := job.SlurmState()
		return slices.ContainsFunc(s.tests, func(passes func(jobs.Job) bool) bool { return !passes(job) }) ||
			(len(s.states) > 0 && !slices.Contains(s.states, state) && !slices.Contains(s.states, show(state)))
	}), err
}

// namesAllPending reports whether selectors name every pending job of an array. If so, one
// request can replace a request for each job, each of which would wait for the disk.
func namesAllPending(ctx context.Context, array forms.ID, selectors []forms.Selector) (bool, error) {
	live, err := jobs.Query{Selectors: []forms.Selector{{Job: array}}}.Run(ctx)
	return err == nil && !slices.ContainsFunc(live, func(job jobs.Job) bool {
		named, some := job.Among(selectors)
		return job.State == api.Pending && (!some || named.Indices.Len() != job.Indices.Len())
	}), err
}

func asItIs(state jobs.State) jobs.State { return state }
