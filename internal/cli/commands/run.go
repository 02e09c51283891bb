package commands

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/cli/attach"
	"github.com/stepmgr/stepmgr/internal/cli/display"
	"github.com/stepmgr/stepmgr/internal/cli/reach"
	"github.com/stepmgr/stepmgr/internal/cli/unmanaged"
	"github.com/stepmgr/stepmgr/internal/explain"
)

type runOptions struct {
	limitFlags
	taskFlags
	id, job, step string
	label         string
	report        string
	detach, queue bool
	verbose       bool
	queued        reach.QueuedStart
}

func runCommand() *cobra.Command {
	o := runOptions{queued: reach.QueuedStart{Pending: tellIfOnTerminal, Say: say}}
	command := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARGUMENT...]",
		Short: "Run a command as a job, or as a step of one",
		Long: `Outside a job, run makes a job with the given limits and runs the command as its
main step. The job and all its steps end with that command. Inside a job, or
with --job, it adds a step.

run fails at once if others hold the CPUs or devices that it asks for. With
--queue it waits for them instead, and a step waits for its job's. Ctrl-C leaves
the queue. The output of a detached step is kept, and "stepmgr logs" shows it.

Inside a Slurm job, only stepmgr's system service can make steps. Where it does
not, run refuses. With --best-effort it supervises the command itself instead:
--time, signals and the cleanup of processes work, but there is no cgroup, and
so no limit on memory, CPUs or devices beyond Slurm's.

run exits with the command's status, except for 137 if anything in the step was
OOM-killed, 124 on a timeout, 143 in place of 0 after a cancel, and 125 if
stepmgr refuses or fails, or the step is stuck. It writes to standard error only
when there is news.`,
		Example: `  stepmgr run --mem 2G --time 1h -- make -j8
  stepmgr run --queue --gres gpu:1 -- ./train.py
  stepmgr run --job 42 --step solve -n 4 --detach -o solve.log -- ./solve`,
		ValidArgsFunction: completeCommand,
		RunE: func(command *cobra.Command, argv []string) error {
			if err := checkCommand(command, argv); err != nil {
				return err
			} else if !o.detach && (o.stdout != "" || o.stderr != "") {
				return errors.New("-o and -e are for --detach; without it, redirect as for any command")
			}
			err := o.run(command.Context(), argv)
			if api.CodeOf(err) == api.Dequeued {
				say(err.Error())
				return exitStatus(api.ExitCancelled)
			}
			return err
		},
	}
	flags := command.Flags()
	flags.SetInterspersed(false)
	o.register(flags)
	o.registerContainment(flags)
	nameFlag(flags, &o.id, "id", api.CheckNewJobID, "name the new job `JOB` (default: a number)")
	nameFlag(flags, &o.job, "job", checkID, "add a step to `JOB`")
	nameFlag(flags, &o.step, "step", api.CheckNewStepName, "give the step this `NAME` (default: a number)")
	labelFlag(flags, &o.label)
	o.registerCount(flags)
	flags.BoolVar(&o.queue, "queue", false, "wait until the CPUs, memory and devices are free, in place of failing")
	nameFlag(flags, &o.report, "report", checkNotEmpty, "write the step's record to `FILE` as JSON; - is standard output")
	flags.BoolVar(&o.detach, "detach", false, "print the step's id and return at once")
	o.registerOutput(flags, "with --detach, ")
	flags.BoolVarP(&o.verbose, "verbose", "v", false, "name the step when it starts, and sum up its usage when it ends")
	watchFlags(flags, fileNameWarning, "report")
	return command
}

func (o *runOptions) run(ctx context.Context, argv []string) error {
	report, err := openReport(o.report)
	if err != nil {
		return err
	}
	defer report.close()
	spec := api.StepSpec{Job: o.job, NewJobID: o.id, Name: o.step, Label: o.label, Limits: o.limits, BestEffort: o.bestEffort}
	if o.detach {
		return o.runDetached(ctx, spec, argv, report)
	}

	tellOOM := oomTeller()
	run := attach.Run{Argv: argv, Tasks: o.tasks, Spec: spec, Start: o.start, Started: o.tellStart, Say: say, OOM: tellOOM}
	if o.bestEffort && o.job == "" {
		spec.Command, spec.Queue = api.Texts(argv...), o.queue
		run.Fallback = unmanaged.New(spec)
	}
	record, err := run.Do(ctx)
	if aborted, ok := errors.AsType[attach.Aborted](err); ok {
		report.close()
		aborted.DieOfInterrupt()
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
	if err := o.describeDetached(&spec, argv); err != nil {
		return err
	}
	spec.Patterns = strings.Contains(o.stdout+o.stderr, "%") // An older manager refuses the field.
	manager, result, err := o.start(ctx, spec)
	if api.CodeOf(err) == api.NoSlurmSteps {
		return fmt.Errorf("%w; --detach needs a manager even with --best-effort, so leave it out and put \"stepmgr run --best-effort\" in the background with &", err)
	} else if err != nil {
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

// start sends a step to its job's manager.
func (o *runOptions) start(ctx context.Context, spec api.StepSpec) (*client.Client, api.Result, error) {
	request := func(manager *client.Client) (api.Result, error) {
		if o.queue {
			return o.queued.Start(ctx, manager, spec)
		}
		return manager.Start(ctx, spec)
	}
	if spec.Job == "" && o.detach {
		return reach.Create(request)
	} else if spec.Job == "" {
		return reach.CreateForRun(request)
	}
	manager, err := managerOf(ctx, spec.Job)
	if err != nil {
		return nil, api.Result{}, err
	}
	result, err := request(manager)
	return manager, result, err
}

func (o *runOptions) tellStart(result api.Result) {
	tellWarnings(result)
	tellDroppedVariables(result)
	if record := result.Record; o.verbose && record.Placement == api.PlacementNone {
		say(fmt.Sprintf("%s: started in %s, with no manager and no cgroup of its own", explain.Subject(record), record.Cgroup))
	} else if o.verbose {
		say(fmt.Sprintf("%s: started in %s", explain.Subject(record), record.Cgroup))
	}
}

// tellDroppedVariables warns a user who has chosen GPUs with a variable instead of --gres.
// It is silent inside a step of ours or of Slurm's, where the variable comes from that step
// and not from the user.
func tellDroppedVariables(result api.Result) {
	if len(result.Record.GPUEnvironment) > 0 || os.Getenv("STEPMGR_STEP_ID") != "" || result.Record.Placement == api.PlacementSlurm {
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

// tellIfOnTerminal says why a step is pending, but only on a terminal. In a log, make and
// similar tools would repeat that for every command.
func tellIfOnTerminal(pending api.Record) {
	if isTerminal(os.Stderr) {
		tellPending(pending)
	}
}

func tellPending(record api.Record) {
	say(explain.Subject(record) + " is pending: " + explain.Waiting(record, display.For(os.Stderr).User))
}

// oomTeller returns a function that reports a step's OOM kills once.
func oomTeller() func(api.Record) {
	return attach.OnFirstOOM(func(record api.Record) { say(explain.Subject(record) + ": " + explain.OOM(record)) })
}

func tellEnd(record api.Record, tellOOM func(api.Record)) {
	tellOOM(record)
	for _, news := range explain.News(record) {
		say(explain.Subject(record) + ": " + news)
	}
}
