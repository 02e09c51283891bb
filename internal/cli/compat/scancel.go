package compat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/signals"
	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/cli/compat/getopt"
	"github.com/stepmgr/stepmgr/internal/cli/compat/jobs"
	"github.com/stepmgr/stepmgr/internal/cli/compat/launch"
)

func scancelCommand() command {
	return command{run: scancel, options: getopt.Of(
		`account,A= batch,b cluster= clusters,M= ctld full,f help hurry,H interactive,i jobname= me name,n= nodelist,w= partition,p= qos,q= quiet,Q
		reservation,R= sibling= signal,s= state,t= usage user,u= verbose,v version,V wckey=`),
		usage: `Usage: scancel [OPTION...] [ID...]

Cancel jobs or steps, without waiting for their end. An ID is 42, 42_7, 42_[1-3] or 42.0.

  -u, --user=USER   --me   -n, --name=NAME   -t, --state=STATE
  -s, --signal=SIGNAL   send this to the job's steps, and do not cancel
  -b, --batch           send it to the script alone
  -f, --full            send it to every process`}
}

type scancelOptions struct {
	selection
	filtered bool
	// signal is 0 to cancel.
	signal          syscall.Signal
	toScript, toAll bool
}

func (o *scancelOptions) readAll(ctx context.Context, options []getopt.Option, operands []string) error {
	for _, option := range options {
		known, err := o.read(ctx, option)
		switch o.filtered = o.filtered || known; option.Name {
		case "signal":
			o.signal, err = signals.Parse(option.Value)
		case "batch":
			o.toScript = true
		case "full":
			o.toAll = true
		case "interactive", "sibling":
			return unsupported(option)
		}
		if err != nil {
			return fmt.Errorf("--%s: %w", option.Name, err)
		}
	}
	for _, operand := range operands {
		if err := o.addIDs(operand); err != nil {
			return err
		}
	}
	if !o.filtered && len(o.Selectors) == 0 {
		return errors.New("no job is named; give an id, or an option such as --me or --name")
	} else if len(o.UIDs)+len(o.Selectors) == 0 && os.Geteuid() != 0 {
		o.UIDs = []uint32{uint32(os.Geteuid())}
	}
	return nil
}

func scancel(ctx context.Context, options []getopt.Option, operands []string) error {
	o := scancelOptions{selection: selection{oneName: true}}
	if err := o.readAll(ctx, options, operands); err != nil {
		return err
	}
	found, err := o.run(ctx, asItIs)
	if err != nil {
		return err
	}
	// Cancel the pending jobs first, and the newest first, so that a cancel does not let a
	// job start that is about to be cancelled too.
	slices.Reverse(found)
	slices.SortStableFunc(found, func(a, b jobs.Job) int { return min(a.SlurmState().Rank(), 1) - min(b.SlurmState().Rank(), 1) })
	var status exitStatus
	selectors := o.ByJob()
	for _, job := range found {
		// A job that has just ended needs nothing more.
		if err := o.act(ctx, job, selectors[job.ID.Whole()]); err != nil && api.CodeOf(err) != api.NoSuchJob && api.CodeOf(err) != api.NoSuchStep {
			say(fmt.Sprintf("error: job %s: %v", job.Label(), err))
			status = 1
		}
	}
	return status
}

// act cancels or signals the part of a job that the selectors name. Without selectors, it
// acts on the whole job.
func (o *scancelOptions) act(ctx context.Context, job jobs.Job, selectors []forms.Selector) error {
	if len(selectors) == 0 {
		selectors = []forms.Selector{{Job: job.ID.Whole()}}
	}
	var ofJobs []forms.Selector
	var steps []string
	for _, s := range selectors {
		if s.Step == "" {
			ofJobs = append(ofJobs, s)
		} else if _, named := job.Among([]forms.Selector{s}); named {
			steps = append(steps, s.Step)
		}
	}
	switch part, whole := job.Among(ofJobs); {
	// As in Slurm, SIGKILL without -b or -f cancels the job.
	case whole && (o.signal == 0 || (o.signal == syscall.SIGKILL && !o.toScript && !o.toAll)):
		return o.cancel(ctx, part, ofJobs)
	case !job.HasRun():
		return nil
	case !whole:
		return o.actOnSteps(ctx, job, func(name string) bool { return slices.Contains(steps, name) })
	case o.toAll:
		return jobs.ManagerOf(job.ID).Signal(ctx, api.Target{ID: job.Job}, o.signal)
	case o.toScript && job.Note("script") != "":
		return launch.SignalScript(job.Record, o.signal)
	case o.toScript:
		return errors.New("it has no script of sbatch's; use --full")
	}
	return o.actOnSteps(ctx, job, func(name string) bool { return name != forms.BatchStep })
}

func (o *scancelOptions) actOnSteps(ctx context.Context, job jobs.Job, wanted func(name string) bool) (err error) {
	manager := jobs.ManagerOf(job.ID)
	for _, step := range job.AllSteps() {
		if target := (api.Target{ID: step.ID, Key: step.Key}); !wanted(job.StepName(step.Step)) {
			continue
		} else if o.signal == 0 {
			err = cmp.Or(err, manager.BeginCancel(ctx, target, nil))
		} else if problem := manager.Signal(ctx, target, o.signal); api.CodeOf(problem) != api.WrongState {
			err = cmp.Or(err, problem)
		}
	}
	return err
}

func (o *scancelOptions) cancel(ctx context.Context, job jobs.Job, selectors []forms.Selector) (err error) {
	manager, array := jobs.ManagerOf(job.ID), job.ID.Whole()
	cancel := func(id string) error { return manager.BeginCancel(ctx, api.Target{ID: id}, o.grace()) }
	allPending := job.Array != nil && job.State == api.Pending && slices.ContainsFunc(selectors, func(s forms.Selector) bool { return s.Indices.Empty() })
	if allPending && len(o.states) == 0 {
		// Cancelling the whole array also covers the jobs that have started since the list was read.
		return cancel(array.Native())
	} else if !allPending && !job.Indices.Empty() {
		allPending, err = namesAllPending(ctx, array, selectors)
	}
	if allPending {
		return cancel(array.MainStep())
	}
	for _, one := range slices.Backward(slices.Collect(job.Each)) {
		err = cmp.Or(err, cancel(one.ID.Native()))
	}
	return err
}

// grace returns 0 for SIGKILL, and otherwise nil, which means the job's own grace.
func (o *scancelOptions) grace() *time.Duration {
	if o.signal == syscall.SIGKILL {
		return new(time.Duration)
	}
	return nil
}
