package commands

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/explain"
)

func finishCommand() *cobra.Command {
	var code *int
	command := &cobra.Command{
		Use:   "finish [flags] ID",
		Short: "End a job that has no command, as completed or failed",
		Long: `finish ends a job that "stepmgr job create" made, as if it had a command that
exited. The job is completed, or failed if --exit is not 0. Steps that still run
get SIGTERM, and SIGKILL after their grace. Only the job's creator and root may
finish it.

finish waits until the job has gone. It exits with 0 if the job has ended as
asked, now or earlier, and with 125 if it has ended in another way or is stuck.`,
		Example: `  stepmgr job finish "$job"
  stepmgr run --job "$job" -- ./solve; stepmgr job finish "$job" --exit $?`,
		Args:              arguments("ID"),
		ValidArgsFunction: completeArguments(suggestLive(mayControl, isMain, hasStarted, hasNoCommand)),
		RunE: func(command *cobra.Command, args []string) error {
			if code == nil {
				code = new(0)
			}
			return finishJob(command.Context(), args[0], *code)
		},
	}
	optionalFlag(command.Flags(), &code, "exit", parseExitCode, "record the exit code `N`, from 0 to 255 (default 0)")
	return command
}

func parseExitCode(text string) (int, error) {
	code, err := strconv.ParseUint(text, 10, 8)
	if err != nil {
		return 0, errors.New("an exit code is a number from 0 to 255")
	}
	return int(code), nil
}

func finishJob(ctx context.Context, id string, code int) error {
	if job, step, err := api.SplitID(id); err != nil {
		return err
	} else if step != "" {
		return fmt.Errorf("%s is a step, and only a whole job can be finished; give the job's id, %s, or use \"stepmgr cancel %[1]s\"", id, job)
	}
	manager, err := managerOf(ctx, id)
	if err != nil {
		return err
	}
	record, err := lookUp(ctx, manager, id)
	hasCommand := len(record.Pids) > 0 || record.Submitted != nil
	switch {
	case err != nil:
		return err
	case hasCommand && record.State.Final():
		return fmt.Errorf("job %s had a command, and has already ended (%s); \"stepmgr why %[1]s\" tells more", id, explain.Outcome(record))
	case hasCommand:
		return fmt.Errorf("job %s has a command, and ends when that does; to end it now, use \"stepmgr cancel %[1]s\"", id)
	case record.State.Final() && endedWith(record, code):
		say(fmt.Sprintf("job %s had already ended as %s", id, record.State))
		return nil
	case !record.State.Final():
		// A wait status has the exit code in its second byte.
		statuses := []syscall.WaitStatus{syscall.WaitStatus(code << 8)}
		if record, err = manager.End(ctx, api.Target{ID: id, Key: record.Key}, statuses, nil); err != nil || endedWith(record, code) {
			return err
		}
	}
	if record.State == api.Stuck {
		return fmt.Errorf("job %s: %s", id, explain.Stuck(record))
	}
	return fmt.Errorf("job %s has already ended in another way (%s); \"stepmgr why %[1]s\" tells more", id, explain.Outcome(record))
}

func endedWith(record api.Record, code int) bool {
	return (record.State == api.Completed || record.State == api.StateFailed) && record.ExitStatus() == code
}
