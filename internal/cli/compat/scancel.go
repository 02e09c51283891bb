package compat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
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
		case "interactive", "nodelist", "sibling":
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
	var o scancelOptions
	if err := o.readAll(ctx, options, operands); err != nil {
		return err
	}
	found, err := o.run(ctx, asItIs)
	if err != nil {
		return err
	}
	// The latest go first, and the pending ones before the others, so that no cancel makes room for a job that is next.
	var status exitStatus
	selectors := o.ByJob()
	for _, pending := range []bool{true, false} {
		for i := len(found) - 1; i >= 0; i-- {
			job := found[i]
			if (job.State == api.Pending) != pending {
				continue
			}
			// A job that has just ended needs nothing more.
			if err := o.act(ctx, job, selectors[job.ID.Whole()]); err != nil && api.CodeOf(err) != api.NoSuchJob && api.CodeOf(err) != api.NoSuchStep {
				say(fmt.Sprintf("error: job %s: %v", job.Label(), err))
				status = 1
			}
		}
	}
	return status
}

func (o *scancelOptions) act(ctx context.Context, job jobs.Job, selectors []forms.Selector) (err error) {
	whole, allOfArray, named := len(selectors) == 0, len(selectors) == 0, map[string]bool{}
	for _, s := range selectors {
		if s.Indices.Empty() || !job.Indices.Empty() || s.Indices.Has(job.ID.Index) {
			whole, allOfArray, named[s.Step] = whole || s.Step == "", allOfArray || (s.Step == "" && s.Indices.Empty()), true
		}
	}
	// As in Slurm, SIGKILL without -b or -f cancels the job.
	if whole && (o.signal == 0 || (o.signal == syscall.SIGKILL && !o.toScript && !o.toAll)) {
		return o.cancel(ctx, job, allOfArray)
	}
	manager := jobs.ManagerOf(job.ID)
	switch {
	case !job.HasRun():
		return nil
	case whole && o.toAll:
		return manager.Signal(ctx, api.Target{ID: job.Job}, o.signal)
	case whole && o.toScript && job.Note("script") != "":
		return launch.SignalScript(job.Record, o.signal)
	case whole && o.toScript:
		return errors.New("it has no script of sbatch's; use --full")
	}
	for _, step := range job.AllSteps() {
		name, target := job.StepName(step.Step), api.Target{ID: step.ID, Key: step.Key}
		if !named[name] && (!whole || name == forms.BatchStep) {
			continue
		} else if o.signal == 0 {
			err = cmp.Or(err, manager.BeginCancel(ctx, target, nil))
		} else if problem := manager.Signal(ctx, target, o.signal); api.CodeOf(problem) != api.WrongState {
			err = cmp.Or(err, problem)
		}
	}
	return err
}

func (o *scancelOptions) cancel(ctx context.Context, job jobs.Job, allOfArray bool) (err error) {
	manager := jobs.ManagerOf(job.ID)
	if job.State == api.Pending && job.Array != nil && allOfArray {
		// One request takes all of an array's jobs: the pending ones, or with no filter on states also those that start meanwhile.
		id := job.ID.Whole().Native()
		if len(o.states) > 0 {
			id += "." + api.MainStep
		}
		return manager.BeginCancel(ctx, api.Target{ID: id}, o.grace())
	}
	for one := range job.Each {
		err = cmp.Or(err, manager.BeginCancel(ctx, api.Target{ID: one.ID.Native()}, o.grace()))
	}
	return err
}

// grace is nil for the job's own.
func (o *scancelOptions) grace() *time.Duration {
	if o.signal == syscall.SIGKILL {
		return new(time.Duration)
	}
	return nil
}
