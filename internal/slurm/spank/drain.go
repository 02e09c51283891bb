package spank

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

// drainReason begins with the mark by which packaging/slurm/health-check knows it.
const drainReason = "stepmgr is down: see 'systemctl status stepmgr', start it, and resume the node"

// askEvery is the pause between questions to a manager that is down.
const askEvery = 250 * time.Millisecond

// checkManager drains the node and requeues the job if the manager is down. It runs in the
// prolog and uses nothing that the job has asked for, so a job cannot bring that about.
func (c Callback) checkManager(ctx context.Context, run commandRunner) error {
	silence := c.awaitManager(ctx)
	if silence == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	// Users can slow a manager that runs, and systemd's watchdog replaces one that hangs.
	if api.CodeOf(silence) != api.Unavailable && !serviceIsDown(ctx, run) {
		return silence
	}
	if err := c.drain(ctx, run); err != nil {
		c.order("fail-prolog", "")
		return fmt.Errorf("%w; the prolog fails, because the node cannot be drained in another way: %w", silence, err)
	}
	// A job that cannot be requeued goes on, so that its tasks tell their user what is wrong.
	if err := c.requeue(ctx, run); err != nil {
		return fmt.Errorf("%w; the node is drained, but the job was not requeued: %w", silence, err)
	}
	return nil
}

// awaitManager returns nil once the manager answers, even with a refusal. The error has
// the code api.Unavailable if none listened, or if it said that it cannot start.
func (c Callback) awaitManager(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	// The client's own wait would hide whether anything listened.
	manager := *c.Manager
	manager.Patience = 0
	silence := c.noAnswer()
	for ctx.Err() == nil {
		_, err := manager.Queue(ctx)
		if api.CodeOf(err) == api.Unavailable {
			silence = err
		} else if !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, context.Canceled) {
			return nil
		}
		select {
		case <-time.After(askEvery):
		case <-ctx.Done():
		}
	}
	return silence
}

// serviceIsDown is false if systemd does not say. A service that crashes again and again is "activating".
func serviceIsDown(ctx context.Context, run commandRunner) bool {
	state, _ := run(ctx, "systemctl", "is-active", "stepmgr.service") // It fails for each of these states.
	return slices.Contains([]string{"inactive", "failed", "activating"}, state)
}

// drain leaves the reason of a node that somebody has drained already. It goes by the
// node's state, because without slurmdbd a reason stays after the node was resumed.
func (c Callback) drain(ctx context.Context, run commandRunner) error {
	closed, err := run(ctx, "sinfo", "--noheader", "--all", "--Node", "--nodes="+c.Node, "--states=drain,down,fail", "--format=%N")
	if err == nil && closed == "" {
		_, err = run(ctx, "scontrol", "update", "NodeName="+c.Node, "State=DRAIN", "Reason="+drainReason)
	}
	return err
}

// requeue goes by the id that squeue shows, since the plain number of an array's
// last task also names the whole array.
func (c Callback) requeue(ctx context.Context, run commandRunner) error {
	jobs, err := run(ctx, "squeue", "--noheader", "--all", "--jobs="+c.ID.Job, "--format=%A %i")
	if err != nil {
		return err
	}
	for line := range strings.Lines(jobs) {
		if number, id, _ := strings.Cut(strings.TrimSpace(line), " "); number == c.ID.Job {
			// A heterogeneous job can be requeued only as a whole.
			id, _, _ = strings.Cut(id, "+")
			// Without "Incomplete", a job that was cancelled during the wait would run again.
			_, err = run(ctx, "scontrol", "requeue", "Incomplete", id)
			return err
		}
	}
	return nil
}
