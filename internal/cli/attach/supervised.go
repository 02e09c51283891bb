package attach

import (
	"context"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

// A Supervisor does the manager's work within this process.
type Supervisor interface {
	// Accept refuses or prepares a step whose tasks are held. The pids are in order of rank.
	Accept(pids []int) (api.Result, error)
	// Follow is called once the tasks run. It returns the record once that is final or stuck.
	Follow(*Supervised) api.Record
}

// doSupervised is Do for a step that no manager knows.
func (r *Run) doSupervised(ctx context.Context, spec hold.Spec) (api.Record, error) {
	if err := r.fork(spec); err != nil {
		return api.Record{}, err
	}
	result, err := r.Fallback.Accept(r.tasks.PIDs)
	if err != nil {
		r.tasks.Abandon()
		return api.Record{}, err
	}
	step := &Supervised{run: r, tasks: newChildren(r.tasks.PIDs)}
	r.children = step.tasks
	return r.release(ctx, spec, result, func() (api.Record, error) {
		record := r.Fallback.Follow(step)
		// The tasks can die of a Ctrl-C before our own copy of the signal has been handled.
		r.interrupted = r.interrupted || step.GroupHad(syscall.SIGINT)
		return record, nil
	})
}

// Supervised is what a Supervisor needs of a Run. Only one goroutine may use it.
type Supervised struct {
	run   *Run
	tasks *children
	// lastExit is when a task was last reaped.
	lastExit time.Time
}

// Signals has the signals that this process receives. Each must be given to Forward.
func (s *Supervised) Signals() <-chan os.Signal { return s.run.relay.incoming }

// Forward passes a signal on to the tasks that have not had it. If the signal should cancel
// the step instead, it returns true.
func (s *Supervised) Forward(sig os.Signal) (cancels bool) {
	onlyStragglers := func() bool { return len(s.tasks.reaped) == len(s.tasks.pids) && time.Since(s.lastExit) >= settleTime }
	s.run.forward(sig, onlyStragglers, func(bool) { cancels = true })
	return cancels
}

// GroupHad reports whether a signal that Forward has not yet handled was sent to this
// process's whole group. For SIGTERM, it stays true after Forward too.
func (s *Supervised) GroupHad(sig syscall.Signal) bool {
	toGroup, _ := s.run.relay.witnesses.Seen()
	return (toGroup | s.run.relay.toGroup).Has(sig)
}

// SignalTasks signals the tasks, and not what they have forked.
func (s *Supervised) SignalTasks(sig syscall.Signal) { s.tasks.signal(sig, false) }

// IsWitness reports whether a child is one of the Run's own, which must be neither signalled nor reaped.
func (s *Supervised) IsWitness(pid int) bool {
	return pid == s.run.relay.witnesses.Inside || pid == s.run.relay.witnesses.Outside
}

// Reap collects a task or another child if it has ended, and never waits.
func (s *Supervised) Reap(pid int) (status syscall.WaitStatus, usage syscall.Rusage, ended bool) {
	if found, _ := syscall.Wait4(pid, &status, syscall.WNOHANG|syscall.WUNTRACED|syscall.WALL, &usage); found != pid {
		return status, usage, false
	}
	switch isTask := slices.Contains(s.tasks.pids, pid) && !s.tasks.reaped[pid]; {
	case isTask && status.Stopped():
		stopAlongWith(pid)
	case isTask:
		s.tasks.reaped[pid], s.lastExit = true, time.Now()
	}
	return status, usage, !status.Stopped()
}
