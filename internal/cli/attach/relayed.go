package attach

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/cli/reach"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/spawn/handover"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

// doRelayed is Do for tasks that the manager starts.
func (r *Run) doRelayed(ctx context.Context, spec hold.Spec) (api.Record, error) {
	r.children = nil
	terminal, err := openPseudoTerminal()
	if err != nil {
		return api.Record{}, err
	}
	defer terminal.close()
	offer, err := handover.NewOffer(terminal.replacementFor)
	if err != nil {
		return api.Record{}, err
	}
	manager, result, err := r.startRelayed(ctx, spec, offer.TasksEnd)
	if err != nil {
		offer.Close()
		return api.Record{}, err
	}
	r.accepted = true
	r.Started(result)
	tasks := newRelayed(result.Record.Pids, terminal)
	r.children = tasks
	r.relay.watch()
	defer r.relay.stop()
	defer tasks.followJobControl()()
	saved := saveTerminal()
	terminal.connect(tasks.typed)

	served := make(chan struct{}, 1)
	go func() {
		if err := offer.Serve(len(result.Record.Pids)); err != nil {
			r.Say(err.Error())
		}
		served <- struct{}{} // The witnesses have copies of what was offered.
	}()
	record, err := r.follow(ctx, manager, result.Record, served)
	terminal.disconnect()
	saved.restore(err != nil || wasKilled(record))
	return record, err
}

func (r *Run) startRelayed(ctx context.Context, spec hold.Spec, socket *os.File) (manager *client.Client, result api.Result, err error) {
	request := r.Spec
	if err := reach.DescribeCaller(&request); err != nil {
		return nil, result, err
	}
	request.Key, request.Command, request.CallerEnvironment = rand.Text(), api.Texts(spec.Argv...), api.Texts(spec.Env...)
	request.Tasks, request.Relay = spec.Tasks, socket
	for range startAttempts {
		if manager, result, err = r.startOnce(ctx, request); api.CodeOf(err) != api.Interrupted {
			return manager, result, err
		}
	}
	return nil, result, errInterrupted(err)
}

func errInterrupted(last error) error {
	return fmt.Errorf("the start was interrupted %d times, and the command has not run (%w); the manager's log tells why", startAttempts, last)
}

// relayed are tasks that an anchor has forked. Each leads a session and a process group of its own.
type relayed struct {
	tasks    []*proc.Handle
	terminal *pseudoTerminal
	// fromKeys has the signals that the first task has already had from its terminal, and
	// that this process has also sent to its own group. They must not be forwarded to that
	// task again.
	fromKeys atomic.Uint64
}

func newRelayed(pids []int, terminal *pseudoTerminal) *relayed {
	r := &relayed{terminal: terminal}
	for _, pid := range pids {
		task, _, err := proc.Pin(pid)
		if err != nil {
			task = proc.Open(proc.ID{})
		}
		r.tasks = append(r.tasks, task)
	}
	return r
}

func (r *relayed) awaitExit() ([]syscall.WaitStatus, error) {
	for _, task := range r.tasks {
		_ = task.Wait(context.Background()) // Only a context can make it fail.
	}
	return nil, errors.ErrUnsupported
}

func (r *relayed) reapAll() {}

// signal forwards a signal. One that was sent to our whole group goes to each task's whole
// group, as it would if the tasks were our children.
func (r *relayed) signal(sig syscall.Signal, toGroup bool) {
	firstHasIt := r.fromKeys.And(^(1<<sig))&(1<<sig) != 0
	for rank, task := range r.tasks {
		switch _, gone := task.Stat(); {
		case gone != nil, rank == 0 && firstHasIt:
		// For a moment after its release, a task has no process group of its own yet.
		case !toGroup || syscall.Kill(-task.PID(), sig) != nil:
			_ = task.Signal(sig) // This fails for a task that has changed its user, as it would in a shell.
		}
	}
}

// typed is called for a key that has made the tasks' terminal signal its foreground group.
// It sends the signal to our own group too. That group may include a script or make, which
// would have got the signal if there were no pseudo-terminal.
func (r *relayed) typed(sig syscall.Signal, foreground int) {
	status, _ := proc.ReadFields(foreground)
	// An interactive shell ignores SIGTSTP. It would have taken the terminal for its own
	// group, so ours would not have got the signal.
	if foreground != r.tasks[0].PID() || status.Mask("SigIgn")&(1<<(syscall.SIGTSTP-1)) != 0 {
		return
	}
	if sig != syscall.SIGTSTP && !signal.Ignored(sig) {
		r.fromKeys.Or(1 << sig)
	}
	_ = syscall.Kill(0, sig) // We are in the group ourselves.
}

// followJobControl stops and continues the tasks together with this process, and passes on
// changes of the window's size.
func (r *relayed) followJobControl() (stop func()) {
	incoming := make(chan os.Signal, 4)
	signal.Notify(incoming, syscall.SIGTSTP, syscall.SIGCONT, syscall.SIGWINCH)
	go func() {
		for sig := range incoming {
			switch sig {
			case syscall.SIGTSTP:
				// The kernel ignores SIGTSTP for a group whose parent is in another session.
				r.signal(syscall.SIGSTOP, true)
				r.terminal.whileReleased(stopSelf)
				r.signal(syscall.SIGCONT, true)
			case syscall.SIGWINCH:
				if r.terminal == nil {
					r.signal(syscall.SIGWINCH, true)
				}
			}
			r.terminal.refresh()
		}
	}()
	return func() {
		signal.Stop(incoming)
		close(incoming)
	}
}

// stopSelf takes the default action of SIGTSTP, which package signal cannot restore. Unlike
// SIGSTOP, SIGTSTP does nothing if there is no shell that could continue the process.
func stopSelf() {
	const signalSetSize = 8
	var byDefault, handler [4]uint64
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGTSTP), uintptr(unsafe.Pointer(&byDefault)), uintptr(unsafe.Pointer(&handler)), signalSetSize, 0, 0)
	raise(syscall.SIGTSTP)
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGTSTP), uintptr(unsafe.Pointer(&handler)), 0, signalSetSize, 0, 0)
}
