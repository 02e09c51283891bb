// Package unmanaged supervises a command with no manager and no cgroup. That is what
// "stepmgr run --best-effort" does inside a Slurm job in which no manager makes steps.
//
// The calling process becomes a child subreaper, so all that the tasks fork stays
// among its descendants. Package attach still forks the tasks, and looks after their
// signals and their terminal. The type course makes the decisions, and does no I/O.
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

// evidencePatience bounds the reading of a stuck process's files, which can itself hang.
const evidencePatience = 2 * time.Second

// A Supervisor runs one step. It implements attach.Supervisor.
type Supervisor struct {
	spec   api.StepSpec
	record api.Record
	family *family
	course course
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
	s.record, s.course = newRecord(s.spec, pids, inForce, unenforced), course{limits: inForce}
	return job.Result(s.record, warnings(unenforced)...), nil
}

// Follow implements attach.Supervisor.
func (s *Supervisor) Follow(step *attach.Supervised) api.Record {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	childChanged := make(chan os.Signal, 1)
	signal.Notify(childChanged, syscall.SIGCHLD)
	defer signal.Stop(childChanged)
	clock, looks := startClock(ctx), make(chan job.StragglersSeen, 1)
	s.family.step = step
	for {
		s.family.reap()
		if s.family.tasksExited() && !s.course.exited {
			// The tasks can die of a SIGTERM to the process group before our own copy comes in.
			if step.GroupHad(syscall.SIGTERM) {
				s.course.end(api.EndCancel)
			}
			s.course.tasksExited(clock.now(), s.family.statuses)
		}
		if s.family.empty() {
			return s.finalRecord(clock.now())
		}
		action, wait := s.course.next(clock.now())
		switch action {
		case warnTasks:
			step.SignalTasks(syscall.Signal(s.record.Limits.Signal.Number))
		case lookAtStragglers:
			// A look can block on a process that is stuck, and must not hold up a deadline.
			go func(pids []int, reaped time.Duration) { looks <- look(ctx, pids, reaped) }(s.family.living(), s.family.user+s.family.system)
		case terminate:
			s.noteEnding()
			s.family.terminate()
		case kill:
			s.family.kill()
		case giveUp:
			ctx, cancel := context.WithTimeout(ctx, evidencePatience)
			defer cancel()
			return s.stuckRecord(clock.now(), evidence.Gather(ctx, s.family.all()))
		}
		select {
		case <-time.After(wait):
		case <-childChanged:
		case seen := <-looks:
			s.course.stragglersSeen(clock.now(), seen)
		case sig := <-step.Signals():
			if step.Forward(sig) {
				s.course.end(api.EndCancel)
			}
		}
	}
}
