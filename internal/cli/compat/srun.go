package compat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/cli/attach"
	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/cli/compat/getopt"
	"github.com/stepmgr/stepmgr/internal/cli/compat/jobs"
	"github.com/stepmgr/stepmgr/internal/cli/compat/launch"
	"github.com/stepmgr/stepmgr/internal/cli/compat/request"
	"github.com/stepmgr/stepmgr/internal/cli/reach"
	"github.com/stepmgr/stepmgr/internal/explain"
)

func srunCommand() command {
	return command{options: request.SrunOptions(), runsCommand: true, run: srun, usage: `Usage: srun [OPTION...] COMMAND [ARGUMENT...]

Inside a job, run the command as a step. Outside one, queue a job for it and wait.

` + resourceUsage + `
  -l, --label   --exact   --overlap   --jobid=ID`}
}

// An srunStep is the step, or the new job, that one srun runs.
type srunStep struct {
	request.Work
	// job is nil unless the step goes into a job that exists.
	job     *jobs.Job
	plan    launch.Plan
	streams *streams
	quiet   bool
	// subject names the job or step in messages.
	subject string
}

func srun(ctx context.Context, given []getopt.Option, argv []string) error {
	if len(argv) == 0 {
		return errors.New("the command is missing; see --help")
	}
	s, caller := new(srunStep), describeCaller()
	options, err := s.readOptions(ctx, given, argv[0], caller)
	if err != nil {
		return err
	}
	s.quiet, s.plan = options.Has("quiet"), launch.PlanOf(s.Work, caller.User)
	if s.plan.Directory = api.Text(s.Directory); s.job != nil {
		s.plan.FirstStep = s.job.FirstStep()
	}
	if s.streams, err = newStreams(&s.plan, int(s.Resources.Tasks), options.Has("label")); err != nil {
		return err
	}
	s.Environment.SetTaskCount(s.Resources.Tasks)
	if argv, err = s.plan.Command(launch.TaskFlag, argv, &s.Environment); err != nil {
		return err
	}
	return s.run(ctx, argv)
}

// readOptions finds the job that the step belongs to, if there is one, and reads the options.
func (s *srunStep) readOptions(ctx context.Context, given []getopt.Option, program string, caller request.Caller) (request.Options, error) {
	options, err := request.Merge(given)
	if err == nil {
		s.job, err = jobOfStep(ctx, options["jobid"])
	}
	if err != nil {
		return nil, err
	}
	if s.job == nil {
		// Outside a job, the SLURM_ variables are the user's defaults. Inside one, they
		// would describe that job.
		options, err = request.Merge(request.FromEnvironment("SLURM_", os.Getenv), given)
		all, errNode := capacityFor(ctx, options, reach.NodeManager())
		if err = cmp.Or(err, errNode); err == nil {
			s.Work, err = options.Job(program, caller, all)
		}
		return options, err
	}
	if s.job.Job == os.Getenv("STEPMGR_JOB_ID") {
		// The options from a job's variables never conflict.
		options, _ = request.Merge(request.FromJob(os.Getenv, options), given)
	}
	all := request.Capacity{CPUs: jobs.CPUsOf(s.job.Record), MemoryBytes: *cmp.Or(s.job.Limits.MemoryBytes, new(uint64)), HeldGPUs: request.CountGPUs(s.job.GresItems())}
	if s.Work, err = options.Step(program, caller, all); err == nil {
		s.Spec.Job, s.Spec.Limits.Signal = s.job.Job, cmp.Or(s.Spec.Limits.Signal, warningForSteps(*s.job))
	}
	return options, err
}

// jobOfStep returns the job named by --jobid, or else the job that srun runs in, or nil.
// It reads STEPMGR_JOB_ID, because SLURM_JOB_ID may have been set by a real Slurm.
func jobOfStep(ctx context.Context, asked string) (*jobs.Job, error) {
	id, numbered := forms.IDOf(os.Getenv("STEPMGR_JOB_ID"))
	switch enclosing := os.Getenv("STEPMGR_JOB_ID"); {
	case asked != "":
		selector, err := forms.ParseSelector(asked)
		if id = selector.Single(); err != nil {
			return nil, err
		}
	case enclosing == "":
		return nil, nil
	case !numbered:
		return nil, fmt.Errorf("this is inside job %.80q, whose id is not a number; use \"stepmgr run\" for a step of it", enclosing)
	}
	job, err := jobs.Find(ctx, id)
	if err == nil && (!job.HasRun() || job.State.Final()) {
		err = fmt.Errorf("job %s is not running, so it can have no new step; to queue a new job, unset STEPMGR_JOB_ID and give no --jobid", id)
	}
	return &job, err
}

// warningForSteps returns a job's --signal, if that is meant for its steps and is not yet due.
func warningForSteps(job jobs.Job) *api.Warning {
	warning, toScript, err := request.ParseSignal(job.Note("signal"))
	if err != nil || toScript || job.Limits.TimeUSec == nil {
		return nil
	}
	if warning = request.WarningWithin(warning, job.Limits.TimeUSec); job.Elapsed()+quantity.Duration(&warning.BeforeUSec) >= job.TimeLimit() {
		return nil
	}
	return warning
}

func (s *srunStep) run(ctx context.Context, argv []string) error {
	tellOOM := attach.OnFirstOOM(func(record api.Record) { s.tell(explain.OOM(record)) })
	run := attach.Run{Argv: argv, Env: s.Environment, Tasks: int(s.Resources.Tasks), Spec: s.Spec, Start: s.start, Started: s.started, Say: say, OOM: tellOOM, PipeClosed: s.streams.closed}
	record, err := run.Do(ctx)
	if aborted, ok := errors.AsType[attach.Aborted](err); ok {
		aborted.DieOfInterrupt()
		return exitStatus(128 + aborted.Signal)
	} else if err != nil {
		return err
	}
	errStreams := s.streams.finish(record.State.Final())
	tellOOM(record)
	news := explain.News(record)
	if len(news) == 0 && record.State == api.StateFailed {
		news = []string{explain.Exit(record)}
	}
	for _, line := range news {
		s.tell(line)
	}
	run.DieOfInterrupt(record)
	if errStreams != nil {
		return errStreams
	} else if record.State == api.Timeout {
		record.State = api.Cancelled // Slurm has no exit status of its own for a timeout.
	}
	return exitStatus(record.ExitStatus())
}

func (s *srunStep) tell(news string) { say("error: " + s.subject + ": " + news) }

func (s *srunStep) start(ctx context.Context, spec api.StepSpec) (*client.Client, api.Result, error) {
	queued := reach.QueuedStart{Say: say, Pending: func(record api.Record) {
		if id, _ := forms.IDOf(record.Job); s.job == nil && !s.quiet {
			say(fmt.Sprintf("job %s queued and waiting for resources", id))
		}
	}}
	if s.job == nil {
		return reach.Create(func(manager *client.Client) (api.Result, error) { return queued.Start(ctx, manager, spec) })
	}
	manager := jobs.ManagerOf(s.job.ID)
	// A step with --overlap asks for no CPUs, and waits for no other step.
	if spec.Limits.CPUs == nil {
		result, err := manager.Start(ctx, spec)
		return manager, result, err
	}
	result, err := queued.Start(ctx, manager, spec)
	return manager, result, err
}

// started is called once the job and step have their ids, and before any task runs.
func (s *srunStep) started(result api.Result) {
	id, _ := forms.IDOf(result.Record.Job) // A job whose id is not a number has been refused earlier.
	step := s.plan.StepName(result.Record.Step)
	if s.subject = "job " + id.String(); s.job != nil {
		s.subject = "step " + id.String() + "." + step
	}
	for _, warning := range result.Warnings {
		// Where CPUs cannot be enforced, every step would repeat that warning. The record
		// still shows it.
		if !strings.HasPrefix(warning, "--cpus ") && !s.quiet {
			say("warning: " + warning)
		}
	}
	s.streams.start(id, step)
}
