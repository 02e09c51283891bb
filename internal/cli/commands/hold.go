package commands

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/explain"
)

func holdCommand() *cobra.Command {
	return withHoldChange(true, &cobra.Command{
		Use:   "hold [flags] [ID...]",
		Short: "Keep pending jobs from starting",
		Long: `hold keeps pending jobs from starting until "stepmgr release" lets them. The id of
an array means all its pending jobs. In place of ids, --job, --name and --user
select pending jobs. To stop a job that already runs, use "stepmgr suspend".`,
		Example:           "  stepmgr hold 42 43_7\n  stepmgr hold --name sweep",
		ValidArgsFunction: completeValue(suggestLive(mayControl, isPending, isNotHeld)),
	})
}

func releaseCommand() *cobra.Command {
	return withHoldChange(false, &cobra.Command{
		Use:   "release [flags] [ID...]",
		Short: "Let held jobs start",
		Long: `release undoes "stepmgr hold" and "stepmgr submit --hold". Only root can undo a hold
of root's. In place of ids, --job, --name and --user select held jobs.`,
		Example:           "  stepmgr release 42\n  stepmgr release --name sweep",
		ValidArgsFunction: completeValue(suggestLive(mayControl, isHeld)),
	})
}

func withHoldChange(hold bool, command *cobra.Command) *cobra.Command {
	var selectors selectionFlags
	selectors.register(command.Flags())
	command.RunE = func(command *cobra.Command, args []string) error {
		ids, err := idsOrSelectors(command, args, selectors)
		if err != nil {
			return err
		}
		ctx := command.Context()
		var problems problemReporter
		change := api.Amendment{Hold: &hold}
		for _, id := range ids {
			manager, err := managerOf(ctx, id)
			if err == nil {
				_, err = manager.Amend(ctx, api.Target{ID: id}, change)
			}
			problems.report(err)
		}
		if selectors.given() {
			problems.report(amendSelected(ctx, selectors, change, &problems))
		}
		return problems.result()
	}
	return command
}

func amendSelected(ctx context.Context, selectors selectionFlags, change api.Amendment, problems *problemReporter) error {
	selected, err := selectors.resolveOwn(ctx)
	if err != nil {
		return err
	}
	chosen, err := selected.locateLive(ctx)
	if err != nil {
		return err
	}
	selected.warnOfUnknown(ctx, recordsOf(chosen))
	chosen = onceEach(slices.DeleteFunc(chosen, func(l located) bool { return !isPending(l.Record) || (!*change.Hold && !isHeld(l.Record)) }))
	if len(chosen) == 0 && *change.Hold {
		say("no pending job matches, so nothing was held")
	} else if len(chosen) == 0 {
		say("no held job matches, so nothing was released")
	}
	for _, l := range chosen {
		target := l.target()
		if explain.IsSeveralJobs(l.Record) {
			target = api.Target{ID: l.Job}
		}
		_, err := l.manager.Amend(ctx, target, change)
		problems.report(err)
	}
	return nil
}
