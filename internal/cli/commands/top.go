package commands

import (
	"cmp"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/cli/top"
)

func topCommand() *cobra.Command {
	interval := new(time.Second)
	var selectors selectionFlags
	command := &cobra.Command{
		Use:   "top [flags]",
		Short: "Watch the live jobs and steps, with usage against limits",
		Long: `top shows a tree of the live jobs and steps of your own manager and of the
system's. Sort with c (CPU), m (memory), p (pids), t (time) or s (start), and
reverse with r. Scroll with the arrows, Page Up, Page Down, Home and End. Quit
with q.`,
		Args: arguments(),
		RunE: func(command *cobra.Command, _ []string) error {
			selected, err := selectors.resolve(command.Context())
			if err = cmp.Or(err, selectors.checkStates(liveSteps)); err != nil {
				return err
			}
			selected.warnOfUnknown(command.Context(), nil)
			return top.Run(command.Context(), selected.live, *interval)
		},
	}
	optionalFlag(command.Flags(), &interval, "interval", parseInterval, "refresh every `DURATION` (default 1s)")
	selectors.register(command.Flags())
	return command
}

func parseInterval(text string) (time.Duration, error) {
	interval, err := quantity.ParseDuration(text)
	if err == nil && interval < 100*time.Millisecond {
		err = errors.New("that would keep the manager busy; use 100ms or more")
	}
	return interval, err
}
