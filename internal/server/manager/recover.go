package manager

import (
	"fmt"
	"os"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/store"
)

// Recover reconciles the saved steps with the kernel, and carries on with each
// from where the last manager was.
func (m *Manager) Recover() error {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return fmt.Errorf("read the boot id: %w", err)
	}
	m.bootID = strings.TrimSpace(string(bootID))
	saved, err := m.store.Load()
	if err != nil {
		return err
	}
	m.beginDiagnosis(saved)
	var live []*step
	for _, state := range m.archiveTheOver(saved) {
		s := m.newStep(state)
		s.settled = state.Phase != store.Starting
		s.payload = m.placer.Node.Group(state.Site.Payload())
		s.anchor = proc.Open(state.Anchor)
		for _, task := range state.Tasks {
			s.tasks = append(s.tasks, proc.Open(task))
		}
		if state.Client != nil {
			s.client = proc.Open(*state.Client)
		}
		if state.Phase == store.Running && s.tasksHaveExited() {
			m.noteExit(s)
		}
		live = append(live, s)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range live {
		if s.Record.Step == api.MainStep {
			m.register(s, nil)
		}
	}
	for _, s := range live {
		if s.job != nil {
			continue
		}
		if m.jobs[s.Record.Job] == nil {
			m.register(m.standIn(s), nil)
			live = append(live, m.jobs[s.Record.Job].main)
		}
		main := m.jobs[s.Record.Job].main
		if main.standsIn {
			main.Record.Gres = append(main.Record.Gres, s.Record.Gres...)
		}
		m.register(s, main.job)
		if number, numbered := s.number(); numbered && s.Phase != store.Starting {
			main.NextStep = max(main.NextStep, number+1)
		}
	}
	for _, s := range live {
		if s.Phase == store.Ending {
			m.armEnd(s)
		} else if s.Announced {
			m.store.ArchiveEarly(s.Step)
		}
		go m.resume(s)
	}
	m.placer.WatchStops(m.onScopeStop)
	return nil
}

// archiveTheOver returns the steps that still need a manager. The others were
// ended by a reboot, or were finished and released, and only wait for the history.
func (m *Manager) archiveTheOver(saved []store.Step) (live []store.Step) {
	latestJob, latestStep := map[string]string{}, map[string]string{}
	for _, state := range saved {
		// An id is free for reuse only once its last holder has been released, or is a spare.
		if state.Record.Step == api.MainStep {
			latestJob[state.Record.Job] = state.JobKey
		}
		latestStep[state.JobKey+state.Record.Step] = state.Record.Key
	}
	for _, state := range saved {
		replaced := latestStep[state.JobKey+state.Record.Step] != state.Record.Key
		superseded := replaced || latestJob[state.Record.Job] != state.JobKey
		switch rebooted := state.BootID != m.bootID; {
		case state.Phase == store.Starting && (rebooted || replaced):
			m.store.Forget(state.Record.Key)
		case state.Phase == store.Finished && (rebooted || superseded):
			m.store.Archive(state)
		case rebooted:
			m.store.Archive(endedByReboot(state))
			m.log.Warn("lost in a reboot", "job_id", state.Record.Job, "step_id", state.Record.ID)
		default:
			live = append(live, state)
		}
	}
	return live
}

// endedByReboot keeps what was known. When the step ended is not among that, so
// its end is the moment at which the loss is noticed.
func endedByReboot(state store.Step) store.Step {
	record := &state.Record
	if record.Ending == nil {
		record.Ending = &api.Ending{Cause: api.EndReboot, At: wallClock()}
	}
	if !state.Counted && state.Judge.Verdict.Kills == 0 {
		record.OOM = nil
	}
	record.ExitCode, record.Signal = outcome(state.Statuses)
	record.State, record.Ended = verdict(*record), new(wallClock())
	return state
}

// standIn makes up a main step for a job whose own state was lost. Its limits
// and clock are unknown, so the job ends, and is cleaned up in the usual way.
// m.mu must be held.
func (m *Manager) standIn(orphan *step) *step {
	state := m.draft(order{owner: orphan.Record.UID, spec: api.StepSpec{Key: orphan.JobKey}}, orphan.Record.Job, api.MainStep)
	state.JobKey, state.Site = orphan.JobKey, orphan.Site.Main()
	state.Own, state.Record.Limits = orphan.Record.Limits, orphan.Record.Limits
	state.Record.Placement, state.Record.Cgroup = state.Site.Placement(), state.Site.Payload().Path()
	state.Phase, state.Record.State, state.KillAt = store.Ending, api.Completing, monotonic()+briefly
	state.Record.Ending = &api.Ending{Cause: api.EndAnchorLost, At: wallClock()}
	s := m.newStep(state)
	s.standsIn, s.settled, s.payload = true, true, m.placer.Node.Group(state.Site.Payload())
	s.anchor = m.placer.FindAnchor(state.Site)
	s.Anchor = s.anchor.ID()
	s.log.Error("the job's saved state is lost, so the job is ended")
	return s
}

func (m *Manager) resume(s *step) {
	saved := m.snapshot(s)
	switch saved.Phase {
	case store.Starting:
		m.undo(s, nil)
		return
	case store.Finished:
		m.release(s)
		return
	case store.Running:
		if saved.Record.Detached {
			m.releaseTasks(s)
		}
		// A suspension that was never confirmed is rolled back. Its caller asks again.
		if saved.SuspendedBy != nil && !s.payload.Frozen() {
			m.thaw(s)
		}
		if saved.Attempted != nil {
			go m.reapply(s)
		}
	}
	m.watch(s)
	m.observeFreeze(s)
	cgroup.Notify(s.oomChanged)
	m.supervise(s)
}
