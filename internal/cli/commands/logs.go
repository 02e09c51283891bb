package commands

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/cli/display"
)

func logsCommand() *cobra.Command {
	var follow bool
	var tail, attempt *int
	command := &cobra.Command{
		Use:   "logs [flags] ID",
		Short: "Print the output of a submitted or detached job",
		Long: `logs prints what a submitted job or a detached step has written: the output that
the manager keeps, or else the file that -o named. If -e named another file, that
goes to standard error. Only the job's owner and root can read it.

With --follow it waits for a pending job to start, prints the output as it comes,
goes on with each retry, and returns when the job has ended. It then exits with 0
however the job ended; "stepmgr wait" has the job's status.`,
		Example:           "  stepmgr logs -f 42\n  stepmgr logs --tail 20 42_7",
		Args:              arguments("ID"),
		ValidArgsFunction: completeArguments(suggestLiveAndRecent),
		RunE: onTarget(func(command *cobra.Command, manager *client.Client, target api.Target, _ []string) error {
			if follow && attempt != nil {
				return usageError(command, "--follow goes with the latest attempt, so leave out --attempt")
			}
			ctx := command.Context()
			record, err := manager.Status(ctx, target)
			if err != nil {
				return err
			} else if err := checkHasOutput(record, target.ID); err != nil {
				return err
			}
			printer := &outputPrinter{id: target.ID, tail: tail}
			defer printer.close()
			switch {
			case follow:
				return followOutput(ctx, manager, record, printer)
			case attempt != nil && *attempt != max(record.Attempt, 1):
				record, err = findAttempt(ctx, manager, record, *attempt)
			case attempt == nil && record.State == api.Pending && record.Attempt > 1:
				say(fmt.Sprintf("%s waits to run again; this is the output of attempt %d", target.ID, record.Attempt-1))
				record, err = findAttempt(ctx, manager, record, record.Attempt-1)
			}
			if err != nil {
				return err
			} else if record.State == api.Pending {
				return fmt.Errorf("%s is pending, and has no output yet; wait for it with \"stepmgr logs -f %s\"", target.ID, target.ID)
			}
			return printer.print(record, true)
		}),
	}
	command.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing until the job has ended")
	optionalFlag(command.Flags(), &tail, "tail", wholeNumberFrom(0), "begin with the last `N` lines")
	optionalFlag(command.Flags(), &attempt, "attempt", wholeNumberFrom(1), "print attempt `N` of a job that ran several times, and not the latest")
	return command
}

func wholeNumberFrom(least int) func(string) (int, error) {
	return func(text string) (int, error) {
		number, err := strconv.Atoi(text)
		if err != nil || number < least {
			return 0, fmt.Errorf("give a whole number of at least %d", least)
		}
		return number, nil
	}
}

// checkHasOutput returns an error if a job or step will never have output that the caller
// may read.
func checkHasOutput(record api.Record, id string) error {
	switch {
	case !mayControl(record):
		return fmt.Errorf("%s belongs to %s; only its owner and root may read its output", id, display.For(os.Stderr).User(record.UID))
	case record.Array != nil && record.Array.States != nil:
		return fmt.Errorf("%s is an array, and each of its jobs has its own output; name one, as in \"stepmgr logs %s_%s\"", id, record.Array.ID, leadingDigits(record.Array.Indices))
	case record.Detached || record.NeverRan():
		return nil
	}
	for _, step := range record.Steps {
		if step.Detached {
			return fmt.Errorf("%s has no output of its own; name one of its detached steps, as in \"stepmgr logs %s\"", id, step.ID)
		}
	}
	if len(record.Command) == 0 {
		return fmt.Errorf("%s has no command, and so no output; output is kept for \"submit\" and \"run --detach\"", id)
	}
	return fmt.Errorf("%s is attached, so its output goes where that of its \"stepmgr run\" does; output is kept for \"submit\" and \"run --detach\"", id)
}

func leadingDigits(text string) string {
	for at, r := range text {
		if r < '0' || r > '9' {
			return text[:at]
		}
	}
	return text
}

// findAttempt returns the record of an earlier attempt of the same submission.
func findAttempt(ctx context.Context, manager *client.Client, latest api.Record, attempt int) (found api.Record, err error) {
	step := latest.Job + "." + latest.Step
	if attempt > max(latest.Attempt, 1) {
		return found, fmt.Errorf("%s has no attempt %d; its latest is %d", latest.Job, attempt, max(latest.Attempt, 1))
	}
	errFound := errors.New("found")
	err = manager.History(ctx, api.Filter{Job: step, UID: &latest.UID}, func(record api.Record) error {
		if found = record; record.Attempt == attempt {
			return errFound
		}
		return nil
	})
	if errors.Is(err, errFound) {
		return found, nil
	} else if err != nil {
		return found, err
	}
	return found, fmt.Errorf("the history has no record of attempt %d of %s; \"stepmgr history --job %s\" lists those that it has", attempt, latest.Job, latest.Job)
}
