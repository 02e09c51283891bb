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

// These bound waits that only improve a record or a reply.
const (
	systemdPatience  = 2 * time.Second
	evidencePatience = 2 * time.Second
	// A task can leave its cgroup just before it becomes a zombie.
	zombiePatience = 2 * time.Second
	// A "stepmgr run" that has its answer may be stopped, and then never exits.
	clientPatience = 200 * time.Millisecond
)

// warnBatch is how many processes get their SIGTERM together or not at all.
const warnBatch = 512

func (s *step) stopping() bool {
	ctx, cancel := context.WithTimeout(s.life, systemdPatience)
	defer cancel()
	return s.runner.driver.Stopping(ctx, s.site())
}

// systemdSendsTerm reports whether a stop of the scope brings the step its SIGTERM. A stop
// that waits for other units may come after the grace, so it is not awaited for long.
func (s *step) systemdSendsTerm() bool {
	ctx, cancel := context.WithTimeout(s.life, systemdPatience)
	defer cancel()
	return s.runner.driver.AwaitStopping(ctx, s.site())
}

// warn fails only for a shortage. Other errors would come again, as for a setuid
// process that a user's own manager may not signal.
func (s *step) warn(a job.Warn) error {
	failpoint.Reach("end-reason")
	if a.Thaw {
		ctx, cancel := context.WithTimeout(s.life, systemdPatience)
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
		// A step that is stuck must not keep what has left it alive.
		escaped := make(chan error, 1)
		go func() { escaped <- s.killEscaped(s.life) }()
		return cmp.Or(s.members().Kill(s.life), <-escaped)
	}
	return s.members().Kill(s.life)
}

func (s *step) gatherEvidence() job.EvidenceGathered {
	ctx, cancel := context.WithTimeout(s.life, evidencePatience)
	defer cancel()
	pids, _ := s.members().Procs() // A report without tasks still has to go out.
	return job.EvidenceGathered{Tasks: evidence.Gather(ctx, pids), SiteStuckAfter: s.m.settings.Load().StuckAfter}
}

func (s *step) readCounters() job.CountersRead {
	unwatched := !s.flushMoves()
	s.monitor.stop()
	read := job.CountersRead{Unwatched: unwatched, Statuses: zombieStatuses(s.tasks)}
	if read.Statuses == nil && s.killTasks() == nil {
		ctx, cancel := context.WithTimeout(s.life, zombiePatience)
		defer cancel()
		if s.awaitTasks(ctx) == nil {
			read.Statuses = zombieStatuses(s.tasks)
		}
	}
	// Usage hides its errors, so a shortage is noticed by the reading after it.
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

// zombieStatuses returns nil unless /proc tells them all for certain.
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
	statuses, _ := anchor.Statuses(s.life, s.anchor, len(s.tasks)) // The job knows what to do without.
	return job.AnchorAnswered{Statuses: statuses}
}

func (s *step) release() error {
	failpoint.Reach("end-recorded")
	if s.view().Announced && s.client != nil {
		// Let "stepmgr run" exit before systemd competes with it for a CPU.
		ctx, cancel := context.WithTimeout(s.life, clientPatience)
		defer cancel()
		_ = s.client.Wait(ctx)
	}
	// While the anchor lives, the scope's name is nobody else's.
	ours := !s.anchor.Exited()
	if err := anchor.Stop(s.life, s.anchor); err != nil {
		return err
	} else if ours {
		// Root may have put a process with the anchor, where nothing has seen it.
		if err := s.members().KillInScope(s.life); err != nil {
			return err
		}
	}
	s.removePrivateDirs()
	failpoint.Reach("end-anchor")
	defer failpoint.Reach("end-released")
	return s.runner.driver.Release(s.life, s.site())
}

// runHook runs hooks one at a time, and counts the stuck steps only at a hook's
// turn. Otherwise one step's "resume the node" could overtake another's "drain it".
// s is nil for a step of an earlier boot.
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
