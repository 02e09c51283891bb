package commands

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/cli/reach"
	"github.com/stepmgr/stepmgr/internal/cli/top"
)

func topCommand() *cobra.Command {
	interval := new(time.Second)
	var selectors selectionFlags
	command := &cobra.Command{
		Use:   "top [flags]",
		Short: "Watch the live jobs and steps, with usage against limits",
		Long: `top shows a tree of the live jobs and steps of your own manager and of the
system's. Its first line counts the pending jobs, and says if the queue is
paused. Sort with c (CPU), m (memory), p (pids), t (time) or s (start), and
reverse with r. Scroll with the arrows, Page Up, Page Down, Home and End. Quit
with q.`,
		Args: arguments(),
		RunE: func(command *cobra.Command, _ []string) error {
			selected, err := selectors.resolve(command.Context())
			if err = cmp.Or(err, selectors.checkStates(reach.LiveSteps)); err != nil {
				return err
			}
			if selected.filter.States, err = statesWithUsage(selectors.states); err != nil {
				return err
			}
			selected.warnOfUnknown(command.Context(), nil)
			source := top.Source{Steps: selected.live, Managers: func() []*client.Client { return reach.Managers(reach.LiveSteps) }}
			return top.Run(command.Context(), source, *interval)
		},
	}
	optionalFlag(command.Flags(), &interval, "interval", parseInterval, "refresh every `DURATION` (default 1s)")
	selectors.register(command.Flags())
	return command
}

// statesWithUsage returns the states that top asks for, given those of --state.
func statesWithUsage(given []api.State) ([]api.State, error) {
	if slices.Contains(given, api.Pending) {
		return nil, errors.New(`--state pending: top only counts pending jobs, since they use nothing; "stepmgr list --state pending" lists them`)
	} else if len(given) > 0 {
		return given, nil
	}
	return slices.DeleteFunc(api.States(), func(state api.State) bool { return state == api.Pending }), nil
}

func parseInterval(text string) (time.Duration, error) {
	interval, err := quantity.ParseDuration(text)
	if err == nil && interval < 100*time.Millisecond {
		err = errors.New("that would keep the manager busy; use 100ms or more")
	}
	return interval, err
}
