package commands

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/cli/display"
	"github.com/stepmgr/stepmgr/internal/cli/reach"
	"github.com/stepmgr/stepmgr/internal/explain"
)

// waitsAtOnce bounds the connections of one wait command. Further jobs are waited for as
// connections become free.
const waitsAtOnce = 200

func waitCommand() *cobra.Command {
	var timeout *time.Duration
	var selectors selectionFlags
	var since *quantity.Period
	command := &cobra.Command{
		Use:   "wait [flags] [ID...]",
		Short: "Wait for jobs or steps, and exit as run would have",
		Long: `wait returns once each job, array or step has ended or is stuck, with the highest
exit status that "stepmgr run" would have had. Of a job that is retried, the last
attempt counts. If --timeout passes first, it exits with 125 and the jobs go on.

In place of ids, --job, --name, --user and --state select what is live or pending.
With --job or --name, jobs that have already ended count too: with --name those of
the last day, unless --since says otherwise.`,
		Example: `  stepmgr wait 42 43
  stepmgr wait --name sweep --timeout 12h`,
		ValidArgsFunction: completeValue(suggestLiveAndRecent),
		RunE: func(command *cobra.Command, args []string) error {
			ids, err := idsOrSelectors(command, args, selectors)
			if err != nil {
				return err
			} else if since != nil && !selectors.given() {
				return usageError(command, "--since is for selecting, and does not go with ids")
			}
			var problems problemReporter
			chosen := locateAll(command.Context(), ids, &problems)
			if selectors.given() {
				if chosen, err = selectForWait(command.Context(), selectors, since); err != nil {
					return err
				}
			}
			w := waiter{chosen: chosen}
			if problems.result() != nil {
				w.highest = api.ExitFailure
			}
			return w.run(command.Context(), timeout)
		},
	}
	flags := command.Flags()
	optionalFlag(flags, &timeout, "timeout", quantity.ParseDuration, "give up after `DURATION`")
	selectors.register(flags)
	optionalFlag(flags, &since, "since", parsePeriod, "of the selected jobs that have already ended, count those that did so at or after `TIME`")
	watchFlags(flags, periodWarning, "since")
	return command
}

// An awaited is a job, step or array, with its record as the wait began.
type awaited struct {
	located
	target api.Target
}

// awaitedAs ties an id to the job or step that has it now, by its key. A queued job is
// awaited by its id alone, because its key names only one attempt.
func awaitedAs(id string, l located) awaited {
	if l.Submitted != nil && id == l.Job {
		return awaited{l, api.Target{ID: id}}
	}
	return awaited{l, api.Target{ID: id, Key: l.Key}}
}

func locateAll(ctx context.Context, ids []string, problems *problemReporter) (all []awaited) {
	screen := display.For(os.Stderr)
	seen := map[string]bool{}
	for _, id := range ids {
		if seen[id] {
			continue
		}
		seen[id] = true
		l, err := locate(ctx, id)
		if problems.report(err); err != nil {
			continue
		} else if !isOwn(l.Record) {
			say(explain.Owner(l.Record, screen.User))
		}
		all = append(all, awaitedAs(id, l))
	}
	return all
}

// A waiter waits for several jobs, steps or arrays at once, and reports each end.
type waiter struct {
	chosen   []awaited
	progress *display.Progress

	// mu guards the results, and keeps the lines about one job together.
	mu      sync.Mutex
	highest int
	// unfinished has the indices in chosen of those that had not ended by the timeout.
	unfinished []int
}

func (w *waiter) run(ctx context.Context, timeout *time.Duration) error {
	if timeout != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, *timeout)
		defer cancel()
	}
	records := make([]api.Record, len(w.chosen))
	for i, a := range w.chosen {
		records[i] = a.Record
	}
	if len(records) == 1 && isPending(records[0]) && !explain.IsSeveralJobs(records[0]) && isTerminal(os.Stderr) {
		tellPending(records[0])
	}
	w.progress = display.NewProgress(os.Stderr, records)
	var all sync.WaitGroup
	slots := make(chan struct{}, waitsAtOnce)
	for i := range w.chosen {
		slots <- struct{}{}
		all.Go(func() {
			w.await(ctx, i)
			<-slots
		})
	}
	all.Wait()
	w.progress.Close()
	if len(w.unfinished) == 0 {
		return exitStatus(w.highest)
	}
	first, within := w.chosen[slices.Min(w.unfinished)].target.ID, quantity.FormatDuration(*timeout)
	if len(w.unfinished) == 1 {
		return fmt.Errorf("%s has not ended within %s; wait again, or cancel it", first, within)
	}
	return fmt.Errorf("%s and %d more have not ended within %s; wait again, or cancel them", first, len(w.unfinished)-1, within)
}

func (w *waiter) await(ctx context.Context, i int) {
	a, tellOOM := w.chosen[i], oomTeller()
	hear := func(record api.Record) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.progress.Update(i, record, func() { tellOOM(record) })
	}
	record, err := a.Record, error(nil)
	// Only the manager knows whether a retry follows an attempt that has failed.
	mayBeRetried := record.Attempt > 0 && record.State != api.Completed && a.target.Key == ""
	for waiting := !record.State.Final() || mayBeRetried; waiting; waiting = api.CodeOf(err) == api.Unavailable && reach.Pause(ctx) {
		record, err = a.manager.Wait(ctx, a.target, hear)
	}
	timedOut := err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded)
	if timedOut && a.State.Final() {
		record, err, timedOut = a.Record, nil, false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case timedOut:
		w.unfinished = append(w.unfinished, i)
	case err != nil:
		w.highest = max(w.highest, api.ExitFailure)
		w.progress.Update(i, a.Record, func() { say(err.Error()) })
	default:
		w.highest = max(w.highest, record.ExitStatus())
		w.progress.Update(i, record, func() { w.tellEnd(record, tellOOM) })
	}
}

// tellEnd reports an end. When several jobs are awaited, it also names one that has simply
// failed, since the exit status cannot show which.
func (w *waiter) tellEnd(record api.Record, tellOOM func(api.Record)) {
	tellEnd(record, tellOOM)
	if len(w.chosen) > 1 && record.State == api.StateFailed && len(explain.News(record)) == 0 {
		say(explain.Subject(record) + ": " + explain.Outcome(record))
	}
}
