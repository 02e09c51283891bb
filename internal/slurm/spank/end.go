package spank

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/explain"
)

// noGrace returns a grace of 0, because Slurm gives none to the processes that outlive a step's tasks.
func noGrace() *time.Duration { return new(time.Duration(0)) }

// taskExit ends the step when its last task exits. It reports an OOM kill as soon as any
// task fails, because the other ranks may wait for the killed task for ever.
func (c Callback) taskExit(ctx context.Context) error {
	last := len(c.Statuses) >= c.TaskCount
	var record api.Record
	var err error
	if last {
		record, err = c.Manager.End(ctx, c.step(), c.Statuses, noGrace())
	} else if !c.Told {
		record, err = c.Manager.Status(ctx, c.step())
	}
	if err != nil {
		return err
	}
	c.reportOutcome(record, last)
	return nil
}

// reportOutcome tells the user and Slurm what has happened to a step. last is true if all
// its tasks have exited. A plugin cannot change a task's exit status. So if the tasks
// succeeded in spite of an OOM kill, the only way to show the kill is to fail the whole
// job.
func (c Callback) reportOutcome(record api.Record, last bool) {
	node, _ := os.Hostname() // The message is of use without it.
	say := func(news string) { c.order("say", "step "+c.ID.String()+" on "+node+": "+news) }
	if record.State == api.Stuck {
		say(explain.Stuck(record))
	} else if last && record.Ending != nil && record.Ending.Cause == api.EndCancel {
		say(explain.Ending(record))
	}
	if record.OOM == nil || record.OOM.Kills == 0 {
		return
	}
	if !c.Told {
		say(explain.OOM(record))
	}
	hidden := !slices.ContainsFunc(c.Statuses, func(status syscall.WaitStatus) bool { return status != 0 })
	if last && (hidden || c.ID.Step == "batch") {
		c.order("fail-job", "")
	} else if last && c.OOMKillStep && c.numbered() {
		// The manager has ended only this node's share of the step.
		c.order("kill-step", "")
	}
}

// externExit ends the extern step, but not the job. The job may still be running, because
// a signal that is meant for its other steps can also end the extern step's placeholder
// process.
func (c Callback) externExit(ctx context.Context) error {
	_, err := c.Manager.End(ctx, c.step(), []syscall.WaitStatus{0}, noGrace())
	return err
}

// epilog ends the job. It also ends earlier jobs whose epilog could not reach the manager.
func (c Callback) epilog(ctx context.Context) error {
	if err := c.retireRun(); err != nil {
		return err
	}
	return errors.Join(c.endRetiredRuns(ctx, c.ID.Job), c.endRetiredRuns(ctx, "*"))
}

func (c Callback) endRetiredRuns(ctx context.Context, jobPattern string) error {
	paths, err := filepath.Glob(filepath.Join(c.Runs, jobPattern+".*"+endedSuffix))
	for _, path := range paths {
		job, _, _ := strings.Cut(filepath.Base(path), ".")
		r, problem := readRun(path)
		if problem == nil {
			problem = c.endJob(ctx, job, r)
		}
		if problem == nil {
			problem = os.Remove(path)
		}
		// If the file has gone, another epilog has already dealt with this run.
		if !errors.Is(problem, fs.ErrNotExist) {
			err = errors.Join(err, problem)
		}
	}
	return err
}

// endJob ends the stepmgr job of one run. It returns nil if there is no need to try again,
// because the job is over or is stuck.
func (c Callback) endJob(ctx context.Context, slurmJob string, r run) error {
	target := api.Target{ID: jobID(slurmJob), Key: r.Key}
	job, err := c.Manager.Status(ctx, target)
	if err == nil && !job.State.Final() {
		if statuses, known := jobStatuses(job.Steps); known {
			_, err = c.Manager.End(ctx, target, statuses, noGrace())
		} else {
			_, err = c.Manager.Cancel(ctx, target, noGrace())
		}
	}
	if code := api.CodeOf(err); code == api.NoSuchJob || code == api.StepStuck {
		return nil
	}
	return err
}

// jobStatuses returns the status with which a job has ended on this node. That is the
// status of its batch script or, if the script ran on another node, the highest status of
// its steps. The second result is false if one of those steps is still live.
func jobStatuses(steps []api.Record) ([]syscall.WaitStatus, bool) {
	if at := slices.IndexFunc(steps, func(s api.Record) bool { return s.Step == "batch" }); at >= 0 {
		steps = steps[at : at+1]
	}
	highest := 0
	for _, step := range steps {
		if step.Step == api.MainStep || step.Step == api.ExternStep {
			continue
		} else if !step.State.Final() {
			return nil, false
		}
		highest = max(highest, step.ExitStatus())
	}
	return []syscall.WaitStatus{syscall.WaitStatus(highest << 8)}, true
}
