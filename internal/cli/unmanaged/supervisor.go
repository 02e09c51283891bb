// Package unmanaged supervises a command without a manager and without a cgroup. "stepmgr
// run --best-effort" uses it inside a Slurm job on a node where no manager can start
// steps.
//
// The calling process becomes a child subreaper, so every process that the tasks fork
// remains its descendant. Package attach still forks the tasks, and handles their signals
// and their terminal. The type lifecycle makes the decisions, and does no I/O.
package unmanaged

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/cli/attach"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/evidence"
	"github.com/stepmgr/stepmgr/internal/node/hardware"
)

// evidenceTimeout limits the time for reading a stuck process's files in /proc, since such
// a read can hang too.
const evidenceTimeout = 2 * time.Second

// A Supervisor runs one step. It implements attach.Supervisor.
type Supervisor struct {
	spec      api.StepSpec
	record    api.Record
	family    *family
	lifecycle lifecycle
}

// New returns the Supervisor of a step. It does nothing until Accept is called.
func New(spec api.StepSpec) *Supervisor { return &Supervisor{spec: spec} }

// Accept implements attach.Supervisor.
func (s *Supervisor) Accept(pids []int) (api.Result, error) {
	online, err := hardware.OnlineCPUs(hardware.System())
	if err != nil && (s.spec.Limits.CPUs != nil || s.spec.Limits.CPUSet != nil) {
		return api.Result{}, fmt.Errorf("cannot tell which CPUs are online: %w; mount /sys, or leave out --cpus and --cpuset", err)
	}
	inForce, unenforced, err := splitLimits(s.spec, len(pids), online)
	if err != nil {
		return api.Result{}, err
	}
	if s.family, err = newFamily(pids); err != nil {
		return api.Result{}, err
	}
	terminateOnOurDeath(pids)
	s.record, s.lifecycle = newRecord(s.spec, pids, inForce, unenforced), lifecycle{limits: inForce}
	return job.Result(s.record, warnings(unenforced)...), nil
}

// Follow implements attach.Supervisor.
func (s *Supervisor) Follow(step *attach.Supervised) api.Record {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	childChanged := make(chan os.Signal, 1)
	signal.Notify(childChanged, syscall.SIGCHLD)
	defer signal.Stop(childChanged)
	clock, samples := startClock(ctx), make(chan job.StragglersSeen, 1)
	s.family.step = step
	for {
		s.family.reap()
		if s.family.tasksExited() && !s.lifecycle.exited {
			// A SIGTERM to the process group can kill the tasks before this process has
			// received it too.
			if step.GroupHad(syscall.SIGTERM) {
				s.lifecycle.end(api.EndCancel)
			}
			s.lifecycle.tasksExited(clock.now(), s.family.statuses)
		}
		if s.family.empty() {
			return s.finalRecord(clock.now())
		}
		action, wait := s.lifecycle.next(clock.now())
		switch action {
		case warnTasks:
			step.SignalTasks(syscall.Signal(s.record.Limits.Signal.Number))
		case sampleStragglers:
			// Reading /proc can block on a stuck process, which must not delay a deadline.
			go func(pids []int, reaped time.Duration) { samples <- measureStragglers(ctx, pids, reaped) }(s.family.living(), s.family.user+s.family.system)
		case terminate:
			s.noteEnding()
			s.family.terminate()
		case kill:
			s.family.kill()
		case giveUp:
			ctx, cancel := context.WithTimeout(ctx, evidenceTimeout)
			defer cancel()
			return s.stuckRecord(clock.now(), evidence.Gather(ctx, s.family.all()))
		}
		select {
		case <-time.After(wait):
		case <-childChanged:
		case seen := <-samples:
			s.lifecycle.stragglersSeen(clock.now(), seen)
		case sig := <-step.Signals():
			if step.Forward(sig) {
				s.lifecycle.end(api.EndCancel)
			}
		}
	}
}
