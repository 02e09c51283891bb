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

// drainReason begins with the prefix by which packaging/slurm/health-check recognises it.
const drainReason = "stepmgr is down: see 'systemctl status stepmgr', start it, and resume the node"

// askEvery is the pause between attempts to reach a manager that is down.
const askEvery = 250 * time.Millisecond

// checkManager drains the node and requeues the job if the manager is down. It runs in the
// prolog, and uses nothing that the job has requested, so that a job cannot cause the node
// to be drained.
func (c Callback) checkManager(ctx context.Context, run commandRunner) error {
	failure := c.awaitManager(ctx)
	if failure == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	// Do not drain for a manager that is only slow. Users can slow it down, and systemd's
	// watchdog restarts it if it hangs.
	if api.CodeOf(failure) != api.Unavailable && !serviceIsDown(ctx, run) {
		return failure
	}
	if err := c.drain(ctx, run); err != nil {
		c.order("fail-prolog", "")
		return fmt.Errorf("%w; the prolog fails, because the node cannot be drained in another way: %w", failure, err)
	}
	// If the job cannot be requeued, let it go on. Its tasks will then tell the user what is wrong.
	if err := c.requeue(ctx, run); err != nil {
		return fmt.Errorf("%w; the node is drained, but the job was not requeued: %w", failure, err)
	}
	return nil
}

// awaitManager returns nil as soon as the manager answers, even with a refusal. The error
// has the code api.Unavailable if no manager was listening, or if the manager said that it
// cannot start.
func (c Callback) awaitManager(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	// Turn off the client's own waiting, which would hide whether anything was listening.
	manager := *c.Manager
	manager.Patience = 0
	failure := c.noAnswer()
	for ctx.Err() == nil {
		_, err := manager.Queue(ctx)
		if api.CodeOf(err) == api.Unavailable {
			failure = err
		} else if !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, context.Canceled) {
			return nil
		}
		select {
		case <-time.After(askEvery):
		case <-ctx.Done():
		}
	}
	return failure
}

// serviceIsDown reports whether systemd says that the service is not running. It is false
// if systemd does not answer. "activating" counts as down, because that is the state of a
// service that keeps crashing.
func serviceIsDown(ctx context.Context, run commandRunner) bool {
	// is-active exits with an error for each of these states.
	state, _ := run(ctx, "systemctl", "is-active", "stepmgr.service")
	return slices.Contains([]string{"inactive", "failed", "activating"}, state)
}

// drain drains the node, unless it is already drained or down, so that an existing reason
// is not overwritten. It checks the node's state and not its reason, because without
// slurmdbd the reason remains after the node is resumed.
func (c Callback) drain(ctx context.Context, run commandRunner) error {
	closed, err := run(ctx, "sinfo", "--noheader", "--all", "--Node", "--nodes="+c.Node, "--states=drain,down,fail", "--format=%N")
	if err == nil && closed == "" {
		_, err = run(ctx, "scontrol", "update", "NodeName="+c.Node, "State=DRAIN", "Reason="+drainReason)
	}
	return err
}

// requeue requeues the job under the id that squeue shows. The plain job number is not
// safe to use, because the number of an array's last task also names the whole array.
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
