package commands

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/cli/display"
	"github.com/stepmgr/stepmgr/internal/explain"
)

func waitCommand() *cobra.Command {
	var timeout *time.Duration
	command := &cobra.Command{
		Use:   "wait [flags] ID",
		Short: "Wait for a job or step, and exit as run would have",
		Long: `wait returns once the job or step has ended or is stuck, with the exit status
that "stepmgr run" would have had. If --timeout passes first, it exits with 125
and the step goes on.`,
		Args:              arguments("ID"),
		ValidArgsFunction: completeArguments(suggestLiveAndRecent),
		RunE: onTarget(func(command *cobra.Command, manager *client.Client, target api.Target, _ []string) error {
			ctx := command.Context()
			record, err := manager.Status(ctx, api.Target{ID: stepID(target.ID)})
			if timeout != nil {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, *timeout)
				defer cancel()
			}
			if err != nil {
				return err
			}
			if target.Key = record.Key; !isOwn(record) {
				say(explain.Owner(record, display.For(os.Stderr).User))
			}
			tellOOM := oomTeller()
			for waiting := !record.State.Final(); waiting; waiting = api.CodeOf(err) == api.Unavailable && pause(ctx) {
				record, err = manager.Wait(ctx, target, tellOOM)
			}
			if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return fmt.Errorf("%s has not ended within %s; wait again, or cancel it", target.ID, quantity.FormatDuration(*timeout))
			} else if err != nil {
				return err
			}
			tellEnd(record, tellOOM)
			return exitStatus(record.ExitStatus())
		}),
	}
	optionalFlag(command.Flags(), &timeout, "timeout", quantity.ParseDuration, "give up after `DURATION`")
	return command
}

// stepID turns a job's id into that of its main step.
func stepID(id string) string {
	if strings.Contains(id, ".") {
		return id
	}
	return id + "." + api.MainStep
}
