package commands

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/cli/attach"
	"github.com/stepmgr/stepmgr/internal/explain"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

type runOptions struct {
	limitFlags
	id, job, step  string
	tasks          int
	report         string
	detach         bool
	stdout, stderr string
	verbose        bool
}

func runCommand() *cobra.Command {
	o := runOptions{tasks: 1}
	command := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARGUMENT...]",
		Short: "Run a command as a job, or as a step of one",
		Long: `Outside a job, run makes a job with the given limits and runs the command as its
main step. The job and all its steps end with that command. Inside a job, or
with --job, it adds a step.

run exits with the command's status, except for 137 if anything in the step was
OOM-killed, 124 on a timeout, 143 in place of 0 after a cancel, and 125 if
stepmgr refuses or fails, or the step is stuck. It writes to standard error only
when there is news.`,
		Example: `  stepmgr run --mem 2G --time 1h -- make -j8
  stepmgr run --job 42 --step solve -n 4 --detach -o solve.log -- ./solve`,
		ValidArgsFunction: completeCommand,
		RunE: func(command *cobra.Command, argv []string) error {
			switch {
			case len(argv) == 0:
				return usageError(command, "COMMAND is missing")
			case command.ArgsLenAtDash() < 0 && len(argv) > 2 && argv[1] == "--" && slices.Contains([]string{"true", "false", "no"}, argv[0]):
				return fmt.Errorf("%q would be run as the command, because a switch takes its value only after \"=\"; write the switch alone, or as in --detach=false", argv[0])
			case !o.detach && (o.stdout != "" || o.stderr != ""):
				return errors.New("-o and -e are for --detach; without it, redirect as for any command")
			}
			return o.run(command.Context(), argv)
		},
	}
	flags := command.Flags()
	flags.SetInterspersed(false)
	o.register(flags)
	nameFlag(flags, &o.id, "id", api.CheckNewJobID, "name the new job `JOB` (default: a number)")
	nameFlag(flags, &o.job, "job", checkID, "add a step to `JOB`")
	nameFlag(flags, &o.step, "step", api.CheckNewStepName, "give the step this `NAME` (default: a number)")
	flags.FuncP("ntasks", "n", "run `TASKS` copies of the command (default 1)", func(text string) (err error) {
		o.tasks, err = parseTaskCount(text)
		return err
	})
	nameFlag(flags, &o.report, "report", checkNotEmpty, "write the step's record to `FILE` as JSON; - is standard output")
	flags.BoolVar(&o.detach, "detach", false, "print the step's id and return at once")
	flags.StringVarP(&o.stdout, "output", "o", "", "with --detach, write standard output to `FILE` (default: discard it)")
	flags.StringVarP(&o.stderr, "error", "e", "", "with --detach, write standard error to `FILE` (default: as --output)")
	flags.BoolVarP(&o.verbose, "verbose", "v", false, "name the step when it starts, and sum up its usage when it ends")
	watchFlags(flags, fileNameWarning, "report")
	watchFlags(flags, outputNameWarning, "output", "error")
	return command
}

// parseTaskCount also takes Go's forms, such as 0x10 and +4, but never reads 010 as octal.
func parseTaskCount(text string) (int, error) {
	count, err := quantity.ParseCount(strings.TrimPrefix(text, "+"))
	if other, errOther := strconv.ParseUint(text, 0, 63); err != nil && errOther == nil {
		count, err = other, nil
	}
	if err == nil && (count < 1 || count > api.MaxTasks) {
		err = fmt.Errorf("a step has 1 to %d tasks", api.MaxTasks)
	}
	return int(count), err
}

// fileNameWarning catches a flag that has taken the next one for its value, as
// happens when a script's variable is unset.
func fileNameWarning(name string) string {
	if len(name) < 2 || name[0] != '-' {
		return ""
	}
	return fmt.Sprintf("%q is taken as the name of the file; if the name is missing, add it", name)
}

func outputNameWarning(name string) string {
	switch {
	case name == "":
		return "the name is empty, so the flag is ignored"
	case name == "-":
		return `a detached step has no terminal, so "-" is taken as the name of a file`
	case strings.Contains(name, "%") && regexp.MustCompile(`%\d*[AaJjNnstux]`).MatchString(name):
		return fmt.Sprintf("Slurm's patterns, such as %%j, are not replaced, so the file is named %q", name)
	}
	return fileNameWarning(name)
}

func (o *runOptions) run(ctx context.Context, argv []string) error {
	report, err := openReport(o.report)
	if err != nil {
		return err
	}
	defer report.close()
	spec := api.StepSpec{Job: o.job, NewJobID: o.id, Name: o.step, Limits: o.limits, BestEffort: o.bestEffort}
	if o.detach {
		return o.runDetached(ctx, spec, argv, report)
	}

	tellOOM := oomTeller()
	run := attach.Run{Argv: argv, Tasks: o.tasks, Spec: spec, Start: startStep, Started: o.tellStart, Say: say, OOM: tellOOM}
	record, err := run.Do(ctx)
	if aborted, ok := errors.AsType[attach.Aborted](err); ok {
		return exitStatus(128 + aborted.Signal)
	} else if err != nil {
		return err
	}
	tellEnd(record, tellOOM)
	if o.verbose {
		for _, line := range explain.Summary(record) {
			say(line)
		}
	}
	if err := report.write(record); err != nil {
		return err
	}
	run.DieOfInterrupt(record)
	return exitStatus(record.ExitStatus())
}

func (o *runOptions) runDetached(ctx context.Context, spec api.StepSpec, argv []string, report *reportFile) error {
	directory, err := syscall.Getwd()
	if err != nil {
		return fmt.Errorf("the current directory has gone (%w); change to one that exists", err)
	}
	// The manager reads this process's limits from the kernel. An older one needs to be told the umask.
	hold.RestoreFileLimit()
	umask := syscall.Umask(0)
	syscall.Umask(umask)
	spec.Command, spec.Tasks, spec.CallerEnvironment = api.Texts(argv...), o.tasks, api.Texts(os.Environ()...)
	spec.Directory, spec.Stdout, spec.Stderr, spec.Umask = api.Text(directory), api.Text(o.stdout), api.Text(o.stderr), new(uint32(umask))
	manager, result, err := startStep(ctx, spec)
	if err != nil {
		return err
	}
	o.tellStart(result)
	record := result.Record
	fmt.Println(record.ID)
	if record.Error == nil {
		return report.write(record)
	}
	// The command could not be executed, so the step's end is only a moment away.
	if record, err = manager.Wait(ctx, api.Target{ID: record.ID, Key: record.Key}, nil); err != nil {
		return err
	}
	tellEnd(record, oomTeller())
	if err := report.write(record); err != nil {
		return err
	}
	return exitStatus(record.ExitStatus())
}

func (o *runOptions) tellStart(result api.Result) {
	tellWarnings(result)
	tellDroppedVariables(result)
	if o.verbose {
		say(fmt.Sprintf("%s: started in %s", explain.Subject(result.Record), result.Record.Cgroup))
	}
}

// tellDroppedVariables is for a user who has chosen cards by a variable, and not with
// --gres. Inside a step, the variable is that step's, and nobody chose it.
func tellDroppedVariables(result api.Result) {
	if len(result.Record.GPUEnvironment) > 0 || os.Getenv("STEPMGR_STEP_ID") != "" {
		return
	}
	kept := result.WithoutStale(os.Environ())
	for _, entry := range os.Environ() {
		if !slices.Contains(kept, entry) {
			warn(fmt.Sprintf("%q is not passed on, since the step has no GPU of the pool; ask for one with --gres, or set the variable inside the command with env", entry))
		}
	}
}

func tellWarnings(result api.Result) {
	for _, warning := range result.Warnings {
		warn(warning)
	}
}

// oomTeller returns a function that reports a step's OOM kills once, whether it
// first hears of them while the step runs or at its end.
func oomTeller() func(api.Record) {
	var once sync.Once
	return func(record api.Record) {
		if record.OOM != nil && record.OOM.Kills > 0 {
			once.Do(func() { say(explain.Subject(record) + ": " + explain.OOM(record)) })
		}
	}
}

func tellEnd(record api.Record, tellOOM func(api.Record)) {
	tellOOM(record)
	for _, news := range explain.News(record) {
		say(explain.Subject(record) + ": " + news)
	}
}
