// Package attach runs a command as the calling process's own children, in a step.
//
// The tasks inherit terminal, descriptors, directory and process group, so they
// behave as they would without stepmgr. The manager does all the supervising.
//
// A step with mounts of its own cannot take such children. The manager then starts the
// tasks, and this process relays its descriptors, signals and terminal to them.
//
// Inside a Slurm job in which no manager makes steps, a Supervisor can take the manager's place.
package attach

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/node/exitnote"
	"github.com/stepmgr/stepmgr/internal/node/spawn/execfail"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

// startAttempts bounds how often new tasks are forked after a start was interrupted.
const startAttempts = 50

// reportPause separates the attempts to report the tasks' exit.
const reportPause = 100 * time.Millisecond

// settleTime is how long after the tasks' exit a Ctrl-C may still be the one that ended
// them. A later Ctrl-C cancels the stragglers.
const settleTime = 300 * time.Millisecond

// A Run is one attached step.
type Run struct {
	Argv []string
	// Env is nil for this process's own environment.
	Env   []string
	Tasks int
	Spec  api.StepSpec
	// Start sends the request, and returns the manager that took it.
	Start func(context.Context, api.StepSpec) (*client.Client, api.Result, error)
	// Started is called before the command runs.
	Started func(api.Result)
	// Say prints a message about the step. OOM is called for OOM kills while the step runs.
	Say func(message string)
	OOM func(api.Record)
	// PipeClosed signals that the caller has closed its end of a pipe to the tasks. The
	// witnesses hold a copy of each descriptor, so they are then replaced to let the tasks
	// see the end of the pipe.
	PipeClosed <-chan struct{}
	// Fallback, if set, runs the step when Start refuses it with api.NoSlurmSteps.
	Fallback Supervisor

	relay       *relay
	tasks       *hold.Tasks
	children    taskSet
	interrupted bool
	// accepted says that the command may have run, and so must not be started again.
	accepted bool
}

// A taskSet gives access to the tasks, whether they are this process's children or are
// relayed.
type taskSet interface {
	// awaitExit returns their wait statuses. It fails if only the manager can know them.
	awaitExit() ([]syscall.WaitStatus, error)
	// signal passes on a signal that was sent to this process, or to its whole group.
	signal(sig syscall.Signal, toGroup bool)
	reapAll()
}

// OnFirstOOM returns a function that calls tell only for the first record with an OOM kill.
// That record may come while the step runs, or at its end.
func OnFirstOOM(tell func(api.Record)) func(api.Record) {
	var once sync.Once
	return func(record api.Record) {
		if record.OOM != nil && record.OOM.Kills > 0 {
			once.Do(func() { tell(record) })
		}
	}
}

// An Aborted error means that a signal came before the command had started.
type Aborted struct{ Signal syscall.Signal }

func (a Aborted) Error() string { return "not started: " + a.Signal.String() }

// DieOfInterrupt ends the process by SIGINT if Ctrl-C ended the wait. Run.DieOfInterrupt
// explains why.
func (a Aborted) DieOfInterrupt() {
	if a.Signal == syscall.SIGINT && inForeground() {
		signal.Reset(syscall.SIGINT)
		raise(syscall.SIGINT)
	}
}

// Do runs the step and returns its record once it is final or stuck.
func (r *Run) Do(ctx context.Context) (api.Record, error) {
	r.relay = newRelay()
	// Writing a message to a closed pipe must not kill this process, because that would
	// cancel the step.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	spec := hold.Spec{Tasks: r.Tasks, Argv: r.Argv, Env: r.Env}
	if spec.Env == nil {
		spec.Env = os.Environ()
	}
	record, err := r.doManaged(ctx, spec)
	if api.CodeOf(err) == api.NoSlurmSteps && r.Fallback != nil && !r.accepted {
		return r.doSupervised(ctx, spec)
	}
	return record, err
}

func (r *Run) doManaged(ctx context.Context, spec hold.Spec) (api.Record, error) {
	manager, result, err := r.start(ctx, spec)
	if api.CodeOf(err) == api.NeedsRelay {
		return r.doRelayed(ctx, spec)
	} else if err != nil {
		return api.Record{}, err
	}
	return r.release(ctx, spec, result, func() (api.Record, error) { return r.follow(ctx, manager, result.Record, nil) })
}

// release lets the held tasks run, and tidies up once follow has returned the verdict.
func (r *Run) release(ctx context.Context, spec hold.Spec, result api.Result, follow func() (api.Record, error)) (api.Record, error) {
	r.accepted = true
	r.Started(result)
	r.tasks.InheritOnly(result.WithoutStale(spec.Env))
	r.relay.watch()
	defer r.relay.stop()
	terminal := saveTerminal()
	if err := r.tasks.Release(result.Environment); err != nil {
		r.tasks.Abandon()
		return api.Record{}, fmt.Errorf("release the command: %w", err)
	}
	failed := make(chan struct{})
	go func() {
		defer close(failed)
		if failure, is := r.tasks.Failure(); is {
			r.Say(execfail.Explain(ctx, failure, spec))
		}
	}()
	record, err := follow()
	if record.State.Final() && err == nil {
		<-failed
		r.children.reapAll()
	}
	terminal.restore(err != nil || wasKilled(record))
	return record, err
}

// start forks held tasks, and has a manager place them. After an interrupted start, it forks
// new ones. Tasks that were never released have run nothing, so this cannot run the command
// twice.
func (r *Run) start(ctx context.Context, spec hold.Spec) (manager *client.Client, result api.Result, err error) {
	request := r.Spec
	request.Key, request.Command = rand.Text(), api.Texts(r.Argv...)
	for range startAttempts {
		if err = r.fork(spec); err != nil {
			return nil, api.Result{}, err
		}
		request.Held, r.children = r.tasks.PIDs, newChildren(r.tasks.PIDs)
		if manager, result, err = r.startOnce(ctx, request); err == nil {
			return manager, result, nil
		}
		r.tasks.Abandon()
		if api.CodeOf(err) != api.Interrupted {
			return nil, api.Result{}, err
		}
	}
	return nil, api.Result{}, errInterrupted(err)
}

func (r *Run) fork(spec hold.Spec) (err error) {
	if r.tasks, err = hold.Start(spec); err != nil {
		return fmt.Errorf("cannot fork the command: %w; check the limit on processes (ulimit -u, or the job's --pids)", err)
	}
	return nil
}

func (r *Run) startOnce(ctx context.Context, request api.StepSpec) (*client.Client, api.Result, error) {
	type answer struct {
		manager *client.Client
		result  api.Result
		err     error
	}
	// Cancelling closes the connection, which takes a step that still waits out of the queue.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answered := make(chan answer, 1)
	go func() {
		manager, result, err := r.Start(ctx, request)
		answered <- answer{manager, result, err}
	}()
	for {
		select {
		case a := <-answered:
			return a.manager, a.result, a.err
		case received := <-r.relay.incoming:
			sig := received.(syscall.Signal)
			if sig != syscall.SIGUSR1 && sig != syscall.SIGUSR2 {
				return nil, api.Result{}, Aborted{sig}
			}
			if r.children != nil {
				// Held tasks block signals, so this merges with a copy that was sent to the
				// whole group.
				r.children.signal(sig, false)
			}
		}
	}
}

// reportExit sends the manager the statuses from waitid, which only the tasks' parent can
// know for certain. It keeps trying until a manager has answered or ctx ends.
func reportExit(ctx context.Context, manager *client.Client, key string, statuses []syscall.WaitStatus) {
	for {
		err := manager.ReportExit(ctx, key, statuses)
		if code := api.CodeOf(err); err == nil || code == api.AccessDenied || code == api.InvalidArgument {
			return
		}
		select {
		case <-time.After(reportPause):
		case <-ctx.Done():
			return
		}
	}
}

// follow waits for the verdict, and forwards signals meanwhile. If the manager goes away, it
// keeps waiting for as long as the tasks run. served signals that relayed tasks have
// received their descriptors. The witnesses hold copies of those, and are then replaced.
func (r *Run) follow(ctx context.Context, manager *client.Client, started api.Record, served <-chan struct{}) (api.Record, error) {
	target := api.Target{ID: started.ID, Key: started.Key}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var onlyStragglers atomic.Bool
	exited, pending := make(chan struct{}), &unreported{note: exitnote.For(target.Key)}
	go func() {
		statuses, err := r.children.awaitExit()
		pending.hold(statuses)
		close(exited)
		time.AfterFunc(settleTime, func() { onlyStragglers.Store(true) })
		if err == nil {
			if reportExit(ctx, manager, target.Key, statuses); ctx.Err() == nil {
				pending.discard()
			}
		}
	}()

	type verdict struct {
		record api.Record
		err    error
	}
	decided := make(chan verdict, 1)
	go func() {
		for over := false; ; {
			record, err := manager.Wait(ctx, target, r.OOM)
			if api.CodeOf(err) != api.Unavailable {
				pending.discard()
				decided <- verdict{record, err}
				return
			} else if over {
				decided <- verdict{err: pending.giveUp(err)}
				return
			}
			select {
			case <-exited:
				over = true
			case <-time.After(time.Second):
			}
		}
	}()

	for {
		select {
		case v := <-decided:
			return v.record, v.err
		case <-served:
			r.relay.replaceWitnesses(0)
		case <-r.PipeClosed:
			r.relay.replaceWitnesses(0)
		case received := <-r.relay.incoming:
			r.forward(received, onlyStragglers.Load, func(groupHasIt bool) { go r.cancel(ctx, manager, target, groupHasIt) })
		}
	}
}

// forward passes on a signal that has arrived, and any others that are waiting. For a signal
// that ends the step, it calls cancel instead.
func (r *Run) forward(first os.Signal, onlyStragglers func() bool, cancel func(groupHasIt bool)) {
	r.relay.collect(first.(syscall.Signal), func(sig syscall.Signal, groupHasIt bool) {
		r.interrupted = r.interrupted || sig == syscall.SIGINT
		if sig == syscall.SIGTERM || (sig == syscall.SIGINT && onlyStragglers()) {
			cancel(groupHasIt)
		} else {
			r.children.signal(sig, groupHasIt)
		}
	})
}

// cancel handles a SIGTERM by cancelling the step. The manager then sends SIGTERM to the
// processes that have not had one.
func (r *Run) cancel(ctx context.Context, manager *client.Client, target api.Target, groupHasIt bool) {
	// Inside a job, the SIGTERM may come from the job's own end. A second cancel
	// would cut short a longer --grace.
	record, err := manager.Status(ctx, target)
	if api.CodeOf(err) != api.Unavailable && record.Ending == nil {
		_, err = manager.Cancel(ctx, target, nil)
	}
	if api.CodeOf(err) == api.Unavailable {
		r.children.signal(syscall.SIGTERM, groupHasIt)
	}
}

// wasKilled reports whether some process may have had no chance to tidy up. A status
// above 128 is also how a shell script reports a command that a signal has ended.
func wasKilled(record api.Record) bool {
	byItself := record.State == api.Completed || record.State == api.StateFailed
	return !byItself || record.ExitStatus() > 128 || record.Stragglers > 0
}

// DieOfInterrupt ends the process by SIGINT if Ctrl-C ended the command. A shell breaks out
// of a loop only if its child was killed by SIGINT, and not if the child exited with 130.
func (r *Run) DieOfInterrupt(record api.Record) {
	byInterrupt := record.State == api.StateFailed && record.Signal != nil && *record.Signal == int(syscall.SIGINT)
	if !byInterrupt {
		return
	}
	// The verdict can arrive before our own copy of the signal has been handled.
	if (r.relay.takeWaiting().Has(syscall.SIGINT) || r.interrupted) && inForeground() {
		signal.Reset(syscall.SIGINT)
		raise(syscall.SIGINT)
	}
}
