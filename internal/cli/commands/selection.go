package commands

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/cli/reach"
	"github.com/stepmgr/stepmgr/internal/explain"
	"github.com/stepmgr/stepmgr/internal/node/users"
)

// selectionFlags are --job, --name, --user and --state. Each may be repeated, and all but --name take a list.
type selectionFlags struct {
	ids, names, users []string
	states            []api.State
}

func (f *selectionFlags) register(flags *pflag.FlagSet) {
	flags.SortFlags = false
	commaFlag(flags, &f.ids, "job", func(id string) (string, error) { return id, checkID(id) }, "only these jobs, arrays or steps, given as `IDS` separated by commas")
	flags.Func("name", "only the jobs that have exactly this `LABEL`; may be repeated", func(text string) error {
		f.names = append(f.names, text)
		return checkLabel(text)
	})
	commaFlag(flags, &f.users, "user", func(user string) (string, error) { return user, checkNotEmpty(user) }, "only the jobs of these `USERS`, by name or number, separated by commas")
	commaFlag(flags, &f.states, "state", parseState, "only steps in one of these `STATES`, separated by commas")
}

func commaFlag[T any](flags *pflag.FlagSet, target *[]T, name string, parse func(string) (T, error), usage string) {
	flags.Func(name, usage, func(text string) error {
		for item := range strings.SplitSeq(text, ",") {
			value, err := parse(strings.TrimSpace(item))
			if err != nil {
				return err
			}
			*target = append(*target, value)
		}
		return nil
	})
}

// parseState also takes Slurm's OUT_OF_MEMORY and OOM, and the American "canceled".
func parseState(text string) (api.State, error) {
	state := api.State(strings.ReplaceAll(strings.ToLower(text), "_", "-"))
	switch {
	case state == "oom":
		return api.OutOfMemory, nil
	case state == "canceled":
		return api.Cancelled, nil
	case !slices.Contains(api.States(), state):
		return "", fmt.Errorf("%q is not a state; use one of %s", text, strings.Trim(fmt.Sprint(api.States()), "[]"))
	}
	return state, nil
}

func (f *selectionFlags) given() bool { return len(f.ids)+len(f.names)+len(f.users)+len(f.states) > 0 }

// addIDs takes a command's arguments as further values of --job.
func (f *selectionFlags) addIDs(args []string) error {
	ids, err := expandIDs(args)
	f.ids = append(ids, f.ids...)
	return err
}

// idsOrSelectors returns the ids for a command that takes either ids or selection flags, but
// not both.
func idsOrSelectors(command *cobra.Command, args []string, selectors selectionFlags) ([]string, error) {
	if selectors.given() == (len(args) > 0) {
		return nil, usageError(command, "give either ids, or --job, --name, --user or --state")
	}
	return expandIDs(args)
}

// checkStates is for a command that sees only live steps, or only finished ones. It refuses
// --state if none of the given states can match, and warns if only some of them cannot.
func (f *selectionFlags) checkStates(seen reach.Need) error {
	useless := slices.DeleteFunc(slices.Clone(f.states), func(state api.State) bool { return state.Final() == (seen == reach.PastSteps) })
	if len(useless) == 0 {
		return nil
	}
	problem := fmt.Sprintf("--state %s matches no live step, because it is a final state; \"stepmgr history\" lists finished steps", useless[0])
	if seen == reach.PastSteps {
		problem = fmt.Sprintf("--state %s matches no finished step, because it is a live state; \"stepmgr list\" lists live steps", useless[0])
	}
	if len(useless) == len(f.states) {
		return errors.New(problem)
	}
	warn(problem)
	return nil
}

func (f *selectionFlags) resolve(ctx context.Context) (selection, error) {
	s := selection{ids: f.ids, names: f.names, filter: api.Filter{States: f.states}}
	for _, user := range f.users {
		uid, err := parseUser(ctx, user)
		if err != nil {
			return s, err
		}
		s.uids = append(s.uids, uid)
	}
	if len(s.ids) == 1 {
		s.filter.Job, _, _ = strings.Cut(s.ids[0], ".") // An older manager matches nothing to a step's id.
	}
	if len(s.uids) == 1 {
		s.filter.UID = &s.uids[0]
	}
	if len(s.names) == 1 {
		s.filter.Name = s.names[0]
	}
	return s, nil
}

// resolveOwn is like resolve, for a command that acts on what it selects. Unless the flags name
// a user or a job, it selects only the caller's own jobs. That does not apply to root.
func (f *selectionFlags) resolveOwn(ctx context.Context) (selection, error) {
	s, err := f.resolve(ctx)
	self := uint32(os.Geteuid())
	if s.preferOwn = self != 0 && len(s.uids) == 0; s.preferOwn && len(s.ids) == 0 {
		s.filter.UID = &self
	}
	return s, err
}

func parseUser(ctx context.Context, user string) (uint32, error) {
	uid, err := users.ParseUID(ctx, user)
	if err != nil {
		return 0, fmt.Errorf("--user: %w; check it with \"getent passwd\"", err)
	}
	return uid, nil
}

// A selection is the steps that a command is about.
type selection struct {
	// filter is the part that a manager can apply. It names at most one job, one name and one user.
	filter api.Filter
	ids    []string
	names  []string
	uids   []uint32
	// preferOwn leaves out another user's job if the caller has one with that id.
	preferOwn bool
	// summariesOnly says that the records need only the fields of a summary, which are cheaper
	// to get.
	summariesOnly bool
}

func namesStep(id string, record api.Record) bool {
	if explain.IsSeveralJobs(record) {
		return id == record.Job || id == record.ID // The id of one of its jobs must not select them all.
	}
	return api.Filter{Job: id}.Matches(record)
}

// isAllInFilter reports whether keeps is true of every record that passes the filter.
func (s selection) isAllInFilter() bool {
	return len(s.uids) <= 1 && len(s.names) <= 1 && (len(s.ids) == 0 || s.ids[0] == s.filter.Job)
}

// keeps reports whether a record that has passed the filter is selected.
func (s selection) keeps(record api.Record) bool {
	return (len(s.uids) == 0 || slices.Contains(s.uids, record.UID)) &&
		(len(s.names) == 0 || slices.Contains(s.names, record.Name)) &&
		(len(s.ids) == 0 || slices.ContainsFunc(s.ids, func(id string) bool { return namesStep(id, record) }))
}

// live returns the selected live steps of all managers in order of start, and then the pending jobs.
func (s selection) live(ctx context.Context) ([]api.Record, error) {
	started, pending, err := s.startedAndPending(ctx)
	return append(started, pending...), err
}

func (s selection) startedAndPending(ctx context.Context) (started, pending []api.Record, err error) {
	var lists [][]api.Record
	for _, manager := range reach.Managers(reach.LiveSteps) {
		found, err := s.liveIn(ctx, manager)
		if err != nil {
			return nil, nil, err
		}
		for _, record := range found {
			if isPending(record) {
				pending = append(pending, record)
			}
		}
		lists = append(lists, slices.DeleteFunc(found, isPending))
	}
	return interleave(lists, startOf), pending, nil
}

// warnOfUnknown warns of each selected id or uid that does not exist, so that a typing mistake
// does not look like an empty result.
func (s selection) warnOfUnknown(ctx context.Context, found []api.Record) {
	for _, id := range s.ids {
		if slices.ContainsFunc(found, func(record api.Record) bool { return namesStep(id, record) }) {
			continue
		}
		_, err := locate(ctx, id)
		if code := api.CodeOf(err); code == api.NoSuchJob || code == api.NoSuchStep {
			warn("--job: " + err.Error())
		}
	}
	for _, uid := range s.uids {
		if slices.ContainsFunc(found, func(record api.Record) bool { return record.UID == uid }) {
			continue
		} else if hasNoAccount(ctx, uid) {
			warn("--user: no account on this node has the number " + strconv.FormatUint(uint64(uid), 10))
		}
	}
}

// hasNoAccount reports whether a uid is unknown. It gives up if the name service hangs, since
// the answer is needed only for a warning.
func hasNoAccount(ctx context.Context, uid uint32) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_, err := users.LookupUID(ctx, uid)
	return errors.Is(err, users.ErrUnknown)
}
