package compat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/term"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/cli/compat/getopt"
	"github.com/stepmgr/stepmgr/internal/cli/compat/jobs"
	"github.com/stepmgr/stepmgr/internal/cli/compat/launch"
	"github.com/stepmgr/stepmgr/internal/cli/compat/request"
	"github.com/stepmgr/stepmgr/internal/cli/reach"
)

const resourceUsage = `  -c, --cpus-per-task=N   -n, --ntasks=N   --exclusive
      --mem=SIZE   --mem-per-cpu=SIZE   --gres=gpu:N   -G, --gpus=N
  -t, --time=MINUTES   --signal=[B:]SIGNAL[@SECONDS]
  -J, --job-name=NAME   -D, --chdir=DIR   --export=ALL|NONE|LIST
  -o, --output=PATTERN   -e, --error=PATTERN   --open-mode=append|truncate`

func sbatchCommand() command {
	return command{options: request.SbatchOptions(), runsCommand: true, run: sbatch, usage: `Usage: sbatch [OPTION...] [SCRIPT [ARGUMENT...]]

Queue a script, from a file or from standard input. Its #SBATCH lines take the same options.

` + resourceUsage + `
  -a, --array=LIST[%N]   -d, --dependency=TYPE:ID   -b, --begin=TIME   -H, --hold
      --wrap=COMMAND   --parsable   -W, --wait

An option that means nothing on one node, such as --partition, is noted in the job's record.`}
}

// A script is a copy of a batch script.
type script struct {
	// name is an absolute path, or a word if there is no file.
	name, text string
	arguments  []string
}

func sbatch(ctx context.Context, given []getopt.Option, operands []string) error {
	s, err := readScript(given, operands)
	if err != nil {
		return err
	}
	directives, err := request.ReadDirectives(s.text)
	if err != nil {
		return err
	}
	options, err := request.Merge(directives.Options, request.FromEnvironment("SBATCH_", os.Getenv), given)
	if err != nil {
		return err
	} else if directives.Foreign != "" && !options.Has("ignore-pbs") {
		return fmt.Errorf("the script has %s lines, which Slurm reads and stepmgr does not; write them as #SBATCH lines, or pass --ignore-pbs", directives.Foreign)
	}
	manager, result, err := reach.Create(func(manager *client.Client) (api.Result, error) {
		submission, err := prepareSubmission(ctx, manager, options, s)
		if err != nil {
			return api.Result{}, err
		}
		return manager.Submit(ctx, submission)
	})
	if err != nil {
		return err
	}
	id, _ := forms.IDOf(result.Record.Job) // A submitted job has a number.
	// Warn only on a terminal. Programs merge both outputs, and take the last word as the job's id.
	if term.IsTerminal(int(os.Stderr.Fd())) && term.IsTerminal(int(os.Stdout.Fd())) {
		for _, warning := range result.Warnings {
			say("warning: " + warning)
		}
	}
	if options.Has("parsable") {
		_, err = fmt.Println(id.Whole())
	} else if !options.Has("quiet") {
		_, err = fmt.Println("Submitted batch job", id.Whole())
	}
	if err != nil {
		return fmt.Errorf("job %s is queued, but its id could not be printed: %w", id.Whole(), err)
	} else if options.Has("wait") {
		return awaitBatch(ctx, manager, id.Whole())
	}
	return nil
}

func readScript(given []getopt.Option, operands []string) (s script, err error) {
	for _, option := range slices.Backward(given) {
		if option.Name == "wrap" && len(operands) > 0 {
			return s, fmt.Errorf("--wrap is the whole script, and %.80q follows it; put all of the command in one pair of quotes", operands[0])
		} else if option.Name == "wrap" {
			// The colon ends the directives, so that the command cannot be read as one.
			return script{name: "wrap", text: "#!/bin/sh\n:\n" + option.Value + "\n"}, nil
		}
	}
	file := os.Stdin
	if s.name = "sbatch"; len(operands) > 0 {
		s.arguments = operands[1:]
		// Opening /dev/stdin again fails for a socket, and for another user's pipe.
		if s.name, err = filepath.Abs(operands[0]); err == nil && s.name != "/dev/stdin" {
			file, err = os.Open(operands[0])
		}
		if err != nil {
			return s, fmt.Errorf("%w; name a script, or give a command with --wrap", err)
		}
		defer file.Close()
	}
	text, err := io.ReadAll(io.LimitReader(file, request.MaxScriptBytes+1))
	if s.text = string(text); err != nil {
		return s, fmt.Errorf("%w; name a script, or give a command with --wrap", err)
	}
	return s, request.CheckScript(s.text)
}

func prepareSubmission(ctx context.Context, manager *client.Client, options request.Options, s script) (api.Submission, error) {
	caller := describeCaller()
	all, err := capacityFor(ctx, options, manager)
	if err != nil {
		return api.Submission{}, err
	}
	batch, err := options.Batch(s.name, caller, all)
	if err = cmp.Or(err, reach.DescribeCaller(&batch.Spec)); err != nil {
		return api.Submission{}, err
	}
	// Nextflow notices an OOM kill only if its wrapper script is ended too.
	if filepath.Base(s.name) == launch.NextflowScript {
		batch.Spec.Limits.OnOOM = cmp.Or(batch.Spec.Limits.OnOOM, new(api.OOMTerm))
	}
	launch.AddScript(s.text, &batch.Environment)
	argv, err := launch.PlanOf(batch.Work, caller.User).Command(launch.ScriptFlag, append([]string{s.name}, s.arguments...), &batch.Environment)
	submission := batch.Submission
	submission.Step = batch.Spec
	submission.Step.Command, submission.Step.CallerEnvironment, submission.Step.Directory = api.Texts(argv...), api.Texts(batch.Environment...), api.Text(batch.Directory)
	if err == nil && batch.Singleton {
		err = dependOnSameName(ctx, manager, &submission)
	}
	return submission, err
}

// dependOnSameName makes a submission depend on its owner's unfinished jobs of the same name.
func dependOnSameName(ctx context.Context, manager *client.Client, s *api.Submission) error {
	records, err := manager.List(ctx, api.Filter{Name: s.Step.Label, UID: new(uint32(os.Geteuid()))})
	var ids []string
	for _, r := range records {
		if r.Array != nil {
			ids = append(ids, r.Array.ID)
		} else if r.Step == api.MainStep && (r.Attempt > 0 || r.State != api.Pending) {
			ids = append(ids, r.Job)
		}
	}
	slices.SortFunc(ids, jobs.CompareText)
	if ids = slices.Compact(ids); len(ids)+s.Dependencies() > api.MaxDependencies {
		return fmt.Errorf("--dependency=singleton: more than %d jobs of this name are unfinished; wait for some to end", api.MaxDependencies)
	}
	s.After = append(s.After, ids...)
	return err
}

// awaitBatch waits for a job or an array, and returns the highest exit code as an
// exitStatus. As in Slurm, a job that ended without an exit code counts as 1.
func awaitBatch(ctx context.Context, manager *client.Client, id forms.ID) (err error) {
	for waiting := true; waiting; waiting = api.CodeOf(err) == api.Unavailable && reach.Pause(ctx) {
		_, err = manager.Wait(ctx, api.Target{ID: id.Native()}, nil)
	}
	ended, errQuery := jobs.Query{Selectors: []forms.Selector{{Job: id}}, Finished: true}.Run(ctx)
	if err = cmp.Or(err, errQuery); err != nil {
		return err
	} else if len(ended) == 0 {
		return errors.New("the job has ended, but its record is missing; see \"stepmgr doctor\"")
	}
	highest := 0
	for _, job := range ended {
		if job.State != api.Completed {
			highest = max(highest, 1)
		}
		if job.State != api.OutOfMemory && job.ExitCode != nil {
			highest = max(highest, *job.ExitCode)
		}
	}
	return exitStatus(highest)
}
