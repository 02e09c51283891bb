package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/cli/reach"
)

func requeueCommand() *cobra.Command {
	var limits limitFlags
	var selectors selectionFlags
	var since, until *quantity.Period
	command := &cobra.Command{
		Use:   "requeue [flags] [ID...]",
		Short: "Run submitted jobs again",
		Long: `requeue puts submitted jobs back in the queue under the same ids, and prints those.
The limits that you give replace the jobs' own. A job that still runs is
cancelled first.

The id of one job takes it in any state. The id of an array, --name and --user
take only the jobs that ended without success, unless --state names others.
Without an id or --user, only your own jobs are taken, unless you are root.`,
		Example: `  stepmgr requeue 42 --mem 32G
  stepmgr requeue --state lost
  stepmgr requeue --name sweep --state timeout --time 8h`,
		ValidArgsFunction: completeValue(suggestRequeueable),
		RunE: func(command *cobra.Command, args []string) error {
			err := selectors.addIDs(args)
			if err != nil {
				return err
			} else if !selectors.given() {
				return usageError(command, "give ids, or --job, --name, --user or --state")
			} else if slices.Contains(selectors.states, api.Pending) {
				return errors.New("a pending job is in the queue already; leave pending out of --state, and change such a job with \"stepmgr update\"")
			}
			for i, id := range selectors.ids {
				if selectors.ids[i], err = parseJobID(id); err != nil {
					return err
				}
			}
			selected, err := selectors.resolve(command.Context())
			if err = cmp.Or(err, setRange(&selected.filter, since, until)); err != nil {
				return err
			}
			return requeue(command.Context(), selected, limits.limits)
		},
	}
	flags := command.Flags()
	selectors.register(flags)
	optionalFlag(flags, &since, "since", parsePeriod, "only jobs that ended at or after `TIME`")
	optionalFlag(flags, &until, "until", parsePeriod, "only jobs that ended at or before `TIME`")
	watchFlags(flags, periodWarning, "since", "until")
	limits.registerLimits(flags)
	hideDefaults(flags)
	return command
}

func requeue(ctx context.Context, selected selection, limits api.Limits) error {
	var problems problemReporter
	requeued, leftOut := 0, 0
	for _, filter := range selected.filters() {
		asked, err := managersFor(ctx, filter)
		problems.report(err)
		for _, manager := range asked {
			result, err := manager.Requeue(ctx, filter, limits)
			// A user who may not submit to the system's manager has nothing there to requeue.
			if api.CodeOf(err) == api.AccessDenied && filter.Job == "" && (filter.UID == nil || *filter.UID == uint32(os.Geteuid())) && len(asked) > 1 {
				continue
			}
			problems.report(err)
			for _, warning := range result.Warnings {
				warn(warning)
			}
			for _, id := range result.IDs {
				fmt.Println(id)
			}
			requeued, leftOut = requeued+result.Count, leftOut+len(result.Warnings)
		}
	}
	switch {
	case requeued > 0 && isTerminal(os.Stdout):
		say("requeued " + quantity.FormatCount(requeued, "job"))
	case requeued > 0 || problems.result() != nil:
	case leftOut > 0:
		return errors.New("none of the selected jobs could be requeued")
	case len(selected.filter.States) == 0:
		say("no submitted job that ended without success matches, so nothing was requeued; --state completed selects those that succeeded")
	default:
		say("no job that can still be run again matches, so nothing was requeued")
	}
	return problems.result()
}

func managersFor(ctx context.Context, filter api.Filter) ([]*client.Client, error) {
	if filter.Job == "" {
		return reach.Managers(reach.PastSteps), nil
	}
	manager, err := managerOf(ctx, filter.Job)
	if err != nil {
		return nil, err
	}
	return []*client.Client{manager}, nil
}

// filters splits a selection into filters that together select the same jobs, for a request
// that the manager carries out by itself. Duplicate values are dropped, because a job that
// has just been requeued may already be running, and would be requeued again.
func (s selection) filters() []api.Filter {
	all := []api.Filter{s.filter}
	all = forEachValue(all, s.ids, func(f *api.Filter, id string) { f.Job = id })
	all = forEachValue(all, s.names, func(f *api.Filter, name string) { f.Name = name })
	return forEachValue(all, s.uids, func(f *api.Filter, uid uint32) { f.UID = &uid })
}

func forEachValue[T comparable](filters []api.Filter, values []T, set func(*api.Filter, T)) []api.Filter {
	if len(values) == 0 {
		return filters
	}
	var all []api.Filter
	seen := map[T]bool{}
	for _, value := range values {
		if seen[value] {
			continue
		}
		seen[value] = true
		for _, filter := range filters {
			set(&filter, value)
			all = append(all, filter)
		}
	}
	return all
}
