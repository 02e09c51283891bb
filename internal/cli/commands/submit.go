package commands

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/cli/reach"
)

type submitOptions struct {
	limitFlags
	taskFlags
	scheduleFlags
	submission api.Submission
}

func submitCommand() *cobra.Command {
	var o submitOptions
	command := &cobra.Command{
		Use:   "submit [flags] -- COMMAND [ARGUMENT...]",
		Short: "Queue a command as a job, and print its id",
		Long: `submit queues a job, prints its id and returns. The job starts when its CPUs,
memory and devices are free. It runs in your current directory and with your
environment, which is stored for as long as the job can be run again. Once the id
is printed, the job survives a logout, a restart of the manager and a reboot.

The output is kept, and "stepmgr logs" shows it. In the PATTERN of -o and -e, %j
is the job's id, %A the array's id, %a the index in the array, %t the task's
number, %x the job's name, %u the user's name and %% a percent sign.

The jobs of an array A have the ids A_INDEX, and find their index in
STEPMGR_ARRAY_INDEX.`,
		Example: `  stepmgr submit --gres gpu:1 --mem 16G --time 4h --name train -- ./train.py
  sweep=$(stepmgr submit --array 0-99%4 -- sh -c './fit $STEPMGR_ARRAY_INDEX')
  stepmgr submit --after-ok "$sweep" -- ./plot`,
		ValidArgsFunction: completeCommand,
		RunE: func(command *cobra.Command, argv []string) error {
			if err := checkCommand(command, argv); err != nil {
				return err
			} else if o.submission.RetryMemory != 0 && o.submission.Retry == 0 {
				return errors.New("--retry-mem only changes the memory of a retry; add --retry with the number of retries")
			}
			return o.submit(command.Context(), argv)
		},
	}
	flags := command.Flags()
	flags.SetInterspersed(false)
	o.limitFlags.register(flags)
	o.registerContainment(flags)
	labelFlag(flags, &o.submission.Step.Label)
	o.registerCount(flags)
	o.registerOutput(flags, "")
	o.registerQueueing(flags)
	return command
}

func (o *submitOptions) registerQueueing(flags *pflag.FlagSet) {
	s := &o.submission
	nameFlag(flags, &s.Array, "array", checkArray, "submit a job for each index in `LIST`, such as 0-99, 1,3,7 or 1-9:2; with %N after it, at most N run at once")
	commaFlag(flags, &s.After, "after", parseJobID, "start once the jobs or arrays in `IDS` have ended, in any way")
	commaFlag(flags, &s.AfterOK, "after-ok", parseJobID, "start once the jobs or arrays in `IDS` have completed")
	commaFlag(flags, &s.AfterFail, "after-fail", parseJobID, "start once the jobs or arrays in `IDS` have ended without success")
	commaFlag(flags, &s.AfterStart, "after-start", parseJobID, "start once the jobs or arrays in `IDS` have started")
	o.scheduleFlags.register(flags)
	flags.BoolVar(&s.Hold, "hold", false, "keep the job pending until \"stepmgr release\"")
	flags.Func("retry", "run the job again up to `N` times if it fails", func(text string) (err error) {
		s.Retry, err = parseRetries(text)
		return err
	})
	flags.Func("retry-mem", "multiply --mem by `FACTOR`, such as 1.5, for a retry after an OOM kill", func(text string) (err error) {
		s.RetryMemory, err = parseMemoryFactor(text)
		return err
	})
}

func checkArray(text string) error {
	_, _, err := indices.ParseArray(text)
	return err
}

func parseRetries(text string) (int, error) {
	count, err := quantity.ParseCount(text)
	if err == nil && count > api.MaxRetries {
		err = fmt.Errorf("a job may be retried at most %d times", api.MaxRetries)
	}
	return int(count), err
}

func parseMemoryFactor(text string) (float64, error) {
	number := strings.TrimSuffix(text, "x")
	factor, err := strconv.ParseFloat(number, 64)
	if err != nil || factor <= 1 || strings.Trim(number, "0123456789.") != "" {
		return 0, errors.New("it takes a factor above 1, and not a size; write 1.5 for half as much again, or 2 to double")
	}
	return factor, nil
}

func (o *submitOptions) submit(ctx context.Context, argv []string) error {
	s := o.submission
	s.Step.Limits, s.Step.BestEffort = o.limits, o.bestEffort
	if o.priority != nil {
		s.Priority = *o.priority
	}
	if o.begin != nil {
		s.Begin = *o.begin
	}
	if err := o.describeDetached(&s.Step, argv); err != nil {
		return err
	}
	_, result, err := reach.Create(func(manager *client.Client) (api.Result, error) { return manager.Submit(ctx, s) })
	if err != nil {
		return err
	}
	tellWarnings(result)
	warnOfMissingProgram(s, argv[0])
	id := result.Record.Job
	if _, err := fmt.Println(id); err != nil {
		return fmt.Errorf("job %s is queued, but its id could not be printed: %w", id, err)
	}
	if isTerminal(os.Stdout) && isTerminal(os.Stderr) {
		say(submissionHint(s, id))
	}
	return nil
}

// warnOfMissingProgram reports a mistyped program now, and not only when the job's turn has
// come. It is silent if the job waits for something that may still build the program.
func warnOfMissingProgram(s api.Submission, program string) {
	if s.Dependencies() > 0 || s.Begin.After(time.Now()) {
		return
	}
	if _, err := exec.LookPath(program); err != nil && !errors.Is(err, exec.ErrDot) {
		warn(fmt.Sprintf("%.80q is not an executable file at present, so the job fails unless that changes before it starts", program))
	}
}

func submissionHint(s api.Submission, id string) string {
	switch {
	case s.Hold:
		return fmt.Sprintf("it is held until \"stepmgr release %s\"", id)
	case s.Array != "":
		return fmt.Sprintf("the array is queued; \"stepmgr wait %s\" shows its progress, and \"stepmgr logs %[1]s_INDEX\" a job's output", id)
	}
	return fmt.Sprintf("the job is queued; \"stepmgr why %s\" tells how it stands, and \"stepmgr logs -f %[1]s\" follows its output", id)
}
