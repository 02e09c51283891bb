package commands

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/cli/reach"
	"github.com/stepmgr/stepmgr/internal/explain"
)

// cancelsAtOnce stays below a user's share of a manager's connections.
const cancelsAtOnce = 1000

func cancelCommand() *cobra.Command {
	var grace *time.Duration
	var selectors selectionFlags
	command := &cobra.Command{
		Use:   "cancel [flags] [ID...]",
		Short: "End jobs or steps, and wait until they are gone",
		Long: `cancel sends SIGTERM, and after the grace SIGKILL, to every process of each job or
step. It exits with 0 once all are gone or if they had already ended, and with 125
once one is stuck. A pending job leaves the queue, and the id of an array means all
its jobs.

In place of ids, --job, --name, --user and --state select live steps and pending
jobs; a selected main step takes its whole job along. If they select nothing,
cancel says so and exits with 0.`,
		Example: `  stepmgr cancel 42 43.0
  stepmgr cancel --user alice --state suspended
  stepmgr cancel --name sweep --state pending`,
		ValidArgsFunction: completeValue(suggestLive(mayControl)),
		RunE: func(command *cobra.Command, args []string) error {
			ids, err := idsOrSelectors(command, args, selectors)
			if err != nil {
				return err
			}
			c := canceller{grace: grace}
			if selectors.given() {
				c.report(c.cancelSelected(command.Context(), selectors))
			} else {
				c.cancelIDs(command.Context(), ids)
			}
			return c.result()
		},
	}
	optionalFlag(command.Flags(), &grace, "grace", quantity.ParseDuration, "wait `DURATION` between SIGTERM and SIGKILL (default: the step's own)")
	selectors.register(command.Flags())
	return command
}

// A canceller ends pending jobs before running ones, so that no pending job starts with the
// resources that a cancelled one has freed.
type canceller struct {
	problemReporter
	grace *time.Duration
}

type cancellation struct {
	manager *client.Client
	target  api.Target
	// mayHaveStarted is set for an array's pending jobs, which may all have started by now.
	mayHaveStarted bool
}

func (c *canceller) cancelIDs(ctx context.Context, ids []string) {
	var pending, others []cancellation
	for _, id := range ids {
		manager, err := managerOf(ctx, id)
		if c.report(err); err != nil {
			continue
		}
		var record api.Record
		if len(ids) > 1 {
			record, _ = lookUp(ctx, manager, id) // If this fails, the cancel reports the same error.
		}
		if one := (cancellation{manager: manager, target: api.Target{ID: id}}); isPending(record) {
			pending = append(pending, one)
		} else {
			others = append(others, one)
		}
	}
	c.cancelAll(ctx, pending)
	c.cancelAll(ctx, others)
}

func (c *canceller) cancelSelected(ctx context.Context, selectors selectionFlags) error {
	selected, err := selectors.resolveOwn(ctx)
	if err = cmp.Or(err, selectors.checkStates(reach.LiveSteps)); err != nil {
		return err
	}
	found, err := selected.locateLive(ctx)
	if err == nil {
		if selected.warnOfUnknown(ctx, recordsOf(found)); len(found) == 0 {
			say("no live step matches, so nothing was cancelled")
		}
	}
	if pending := cancellations(found, true); len(pending) > 0 {
		c.cancelAll(ctx, pending)
		found, err = selected.locateLive(ctx) // Some jobs of an array may have started meanwhile.
	}
	c.cancelAll(ctx, cancellations(found, false))
	return err
}

// cancellations returns the cancellations for either the pending records or all the others.
func cancellations(found []located, pending bool) (chosen []cancellation) {
	for _, l := range onceEach(slices.Clone(found)) {
		if isPending(l.Record) == pending {
			chosen = append(chosen, cancellation{l.manager, l.target(), explain.IsSeveralJobs(l.Record)})
		}
	}
	return chosen
}

func (c *canceller) cancelAll(ctx context.Context, chosen []cancellation) {
	var all sync.WaitGroup
	slots := make(chan struct{}, cancelsAtOnce)
	for _, one := range chosen {
		slots <- struct{}{}
		all.Go(func() {
			_, err := one.manager.Cancel(ctx, one.target, c.grace)
			if !one.mayHaveStarted || !isAbsence(err) {
				c.report(err)
			}
			<-slots
		})
	}
	all.Wait()
}
