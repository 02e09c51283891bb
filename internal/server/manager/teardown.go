package manager

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/failpoint"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/evidence"
	"github.com/stepmgr/stepmgr/internal/node/hooks"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/spawn/anchor"
)

// These bound waits that only add detail to a record or a reply, so a timeout does no harm.
const (
	systemdTimeout  = 2 * time.Second
	evidenceTimeout = 2 * time.Second
	// A task can leave its cgroup just before it becomes a zombie.
	zombieTimeout = 2 * time.Second
	// A "stepmgr run" may be stopped after it has had its answer, and then does not exit.
	clientTimeout = 200 * time.Millisecond
)

// warnBatch is the size of the batches in which SIGTERM is sent. In a shortage, either all
// processes of a batch get it or none does.
const warnBatch = 512

func (s *step) stopping() bool {
	ctx, cancel := context.WithTimeout(s.life, systemdTimeout)
	defer cancel()
	return s.runner.driver.Stopping(ctx, s.site())
}

// systemdSendsTerm reports whether systemd is stopping the scope, and so sends the step its
// SIGTERM. It waits only briefly for a stop that is queued behind other units, since that stop
// may come after the grace.
func (s *step) systemdSendsTerm() bool {
	ctx, cancel := context.WithTimeout(s.life, systemdTimeout)
	defer cancel()
	return s.runner.driver.AwaitStopping(ctx, s.site())
}

// warn thaws the step and sends it SIGTERM. It returns an error only in a shortage. A retry
// would not help with other errors, such as a setuid process that a user's own manager may not
// signal.
func (s *step) warn(a job.Warn) error {
	failpoint.Reach("end-reason")
	if a.Thaw {
		ctx, cancel := context.WithTimeout(s.life, systemdTimeout)
		defer cancel()
		if err := s.thaw(ctx, a.ThawUnit); cgroup.Shortage(err) {
			return err
		}
	}
	pids, err := s.members().Procs()
	if !a.Signal || (len(pids) > 0 && a.UnlessStopping && s.systemdSendsTerm()) {
		return nil
	}
	s.warned = append(s.warned, s.spareSecondTerm(pids)...)
	for batch := range slices.Chunk(slices.DeleteFunc(pids, func(pid int) bool { return slices.Contains(s.warned, pid) }), warnBatch) {
		failure := s.signalListed(batch, unix.SIGTERM, unix.SIGCONT)
		if err = cmp.Or(failure, err); cgroup.Shortage(err) {
			break
		}
		s.warned = append(s.warned, batch...)
	}
	if err != nil && !cgroup.Shortage(err) {
		s.log().Warn("cannot send SIGTERM to every process", "error", err)
		return nil
	}
	return err
}

func (s *step) awaitEmpty() error {
	failpoint.Reach("end-warned")
	return s.members().WaitEmpty(s.life)
}

func (s *step) kill() error {
	// A step without any grace comes here first.
	failpoint.Reach("end-reason")
	failpoint.Reach("end-warned")
	defer failpoint.Reach("end-empty")
	if s.endsEscaped() {
		// Kill the escaped processes in parallel, so that they die even if the step is stuck.
		escaped := make(chan error, 1)
		go func() { escaped <- s.killEscaped(s.life) }()
		return cmp.Or(s.members().Kill(s.life), <-escaped)
	}
	return s.members().Kill(s.life)
}

func (s *step) gatherEvidence() job.EvidenceGathered {
	ctx, cancel := context.WithTimeout(s.life, evidenceTimeout)
	defer cancel()
	pids, _ := s.members().Procs() // The step must be reported as stuck even if its tasks cannot be listed.
	return job.EvidenceGathered{Tasks: evidence.Gather(ctx, pids), SiteStuckAfter: s.m.settings.Load().StuckAfter}
}

func (s *step) readCounters() job.CountersRead {
	unwatched := !s.flushMoves()
	s.monitor.stop()
	read := job.CountersRead{Unwatched: unwatched, Statuses: zombieStatuses(s.tasks)}
	if read.Statuses == nil && s.killTasks() == nil {
		ctx, cancel := context.WithTimeout(s.life, zombieTimeout)
		defer cancel()
		if s.awaitTasks(ctx) == nil {
			read.Statuses = zombieStatuses(s.tasks)
		}
	}
	// usage does not return errors, so read the OOM counters after it, to notice a shortage.
	read.Usage, read.ClientDying = s.usage(), s.client != nil && s.client.Dying()
	read.PidsHits = s.payload().PidsHits()
	oom, err := s.readOOM()
	if cgroup.Shortage(err) {
		return job.CountersRead{Err: err}
	} else if err == nil {
		read.OOM = &oom
	}
	return read
}

// zombieStatuses reads the wait statuses of exited tasks from /proc. It returns nil unless all
// of them are known for certain.
func zombieStatuses(tasks []*proc.Handle) (statuses []uint32) {
	for _, task := range tasks {
		status, known := task.ExitStatus()
		if !known {
			return nil
		}
		statuses = append(statuses, uint32(status))
	}
	return statuses
}

func (s *step) remove() error {
	failpoint.Reach("end-counted")
	defer failpoint.Reach("end-removed")
	s.monitor.stop()
	s.monitor.stopWatching()
	if err := s.removeContainers(); err != nil {
		return err
	}
	s.m.placer.LimitDelegated(s.site(), 0)
	return s.members().Remove(s.life)
}

func (s *step) askAnchor() job.AnchorAnswered {
	statuses, _ := anchor.Statuses(s.life, s.anchor, len(s.tasks)) // The job handles missing statuses.
	return job.AnchorAnswered{Statuses: statuses}
}

func (s *step) release() error {
	failpoint.Reach("end-recorded")
	if s.view().Announced && s.client != nil {
		// Let "stepmgr run" exit before systemd competes with it for a CPU.
		ctx, cancel := context.WithTimeout(s.life, clientTimeout)
		defer cancel()
		_ = s.client.Wait(ctx)
	}
	// While the anchor lives, no other step can have a scope of this name.
	ours := !s.anchor.Exited()
	if err := anchor.Stop(s.life, s.anchor); err != nil {
		return err
	} else if ours {
		// Root may have moved a process into the anchor's cgroup, which the step's kill does
		// not cover.
		if err := s.members().KillInScope(s.life); err != nil {
			return err
		}
	}
	s.removePrivateDirs()
	failpoint.Reach("end-anchor")
	defer failpoint.Reach("end-released")
	return s.runner.driver.Release(s.life, s.site())
}

// runHook runs the hook for a stuck or recovered step. Hooks run one at a time, and the stuck
// steps are counted just before each runs. Otherwise one step's "resume the node" could
// overtake another's "drain it". s is nil for a step of an earlier boot.
func (m *Manager) runHook(a job.RunHook, s *step) {
	settings, log := m.Settings(), m.logFor(a.Record)
	notice, argv := hooks.Notice{Kind: hooks.Stuck, Record: a.Record}, settings.StuckHook
	if a.Recovered {
		log.Warn("no longer stuck: the kernel has let go")
		notice.Kind, argv = hooks.Recovered, settings.RecoveredHook
	}
	if len(argv) == 0 {
		return
	}
	m.hookTurn <- struct{}{}
	defer func() { <-m.hookTurn }()
	if !a.Recovered && s.view().Phase >= job.Finished {
		return
	}
	for _, other := range m.started(m.steps) {
		if v := other.view(); v.StuckHookBegun && v.Phase < job.Finished {
			notice.StuckSteps++
		}
	}
	if err := hooks.Run(m.life, argv, settings.HookTimeout, notice); err != nil {
		log.Error("hook "+string(notice.Kind), "error", err)
	} else {
		log.Info("hook " + string(notice.Kind) + " has run")
	}
}
