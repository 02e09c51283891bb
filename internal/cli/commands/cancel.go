package commands

import (
	"cmp"
	"context"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
)

// cancelsAtOnce stays below a user's share of a manager's connections.
const cancelsAtOnce = 1000

type cancellation struct {
	manager *client.Client
	target  api.Target
}

func cancelCommand() *cobra.Command {
	var grace *time.Duration
	var selectors selectionFlags
	command := &cobra.Command{
		Use:   "cancel [flags] [ID...]",
		Short: "End jobs or steps, and wait until they are gone",
		Long: `cancel sends SIGTERM, and after the grace SIGKILL, to every process of each job or
step. It exits with 0 once all are gone or if they had already ended, and with 125
once one is stuck. In place of ids, --job, --user and --state select live steps;
a selected main step takes its whole job along. If they select nothing, cancel
says so and exits with 0.`,
		Example: `  stepmgr cancel 42 43.0
  stepmgr cancel --user alice --state suspended`,
		ValidArgsFunction: completeValue(suggestLive(mayControl)),
		RunE: func(command *cobra.Command, ids []string) error {
			if selectors.given() == (len(ids) > 0) {
				return usageError(command, "give either ids, or --job, --user or --state")
			}
			for _, id := range ids {
				if err := checkID(id); err != nil {
					return err
				}
			}
			ctx := command.Context()
			var failed atomic.Bool
			report := func(err error) {
				if err != nil {
					say(err.Error())
					failed.Store(true)
				}
			}
			chosen, err := selectForCancel(ctx, selectors)
			report(err)
			for _, id := range ids {
				manager, err := managerOf(ctx, id)
				if report(err); err == nil {
					chosen = append(chosen, cancellation{manager, api.Target{ID: id}})
				}
			}
			var all sync.WaitGroup
			slots := make(chan struct{}, cancelsAtOnce)
			for _, c := range chosen {
				slots <- struct{}{}
				all.Go(func() {
					_, err := c.manager.Cancel(ctx, c.target, grace)
					report(err)
					<-slots
				})
			}
			if all.Wait(); failed.Load() {
				return exitStatus(api.ExitFailure)
			}
			return nil
		},
	}
	optionalFlag(command.Flags(), &grace, "grace", quantity.ParseDuration, "wait `DURATION` between SIGTERM and SIGKILL (default: the step's own)")
	selectors.register(command.Flags())
	return command
}

// selectForCancel finds the live steps that the flags select. Unless they name a
// user or a job, an ordinary user means only their own.
func selectForCancel(ctx context.Context, selectors selectionFlags) ([]cancellation, error) {
	if !selectors.given() {
		return nil, nil
	}
	selected, err := selectors.resolve(ctx)
	if err = cmp.Or(err, selectors.checkStates(liveSteps)); err != nil {
		return nil, err
	}
	self := uint32(os.Geteuid())
	preferOwn := self != 0 && len(selected.uids) == 0
	if preferOwn && len(selected.ids) == 0 {
		selected.filter.UID = &self
	}
	var chosen []cancellation
	var found []api.Record
	ownJobs := map[string]bool{}
	for _, manager := range managers(liveSteps) {
		records, err := manager.List(ctx, selected.filter)
		if err != nil {
			return chosen, err
		}
		for _, record := range records {
			ownJobs[record.Job] = ownJobs[record.Job] || record.UID == self
			// The user's own manager comes first, and the system's may have another user's job of that id.
			if selected.keeps(record) && (!preferOwn || record.UID == self || !ownJobs[record.Job]) {
				found = append(found, record)
				chosen = append(chosen, cancellation{manager, api.Target{ID: record.ID, Key: record.Key}})
			}
		}
	}
	if selected.warnOfUnknown(ctx, found); len(found) == 0 {
		say("no live step matches, so nothing was cancelled")
	}
	return chosen, nil
}
