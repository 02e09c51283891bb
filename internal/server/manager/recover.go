package manager

import (
	"cmp"
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/escape"
	"github.com/stepmgr/stepmgr/internal/node/evidence"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/store"
)

// Recover continues each saved job from where the last manager left it.
func (m *Manager) Recover() error {
	m.bootID, m.kernelLog = m.store.BootID(), evidence.OpenKernelLog(monotonic())
	spool := m.readSpool()
	saved, err := m.store.Load()
	if err != nil {
		return err
	}
	m.openEscapes()
	for _, steps := range m.archiveFinished(m.archiveEarlierBoots(saved)) {
		m.recoverJob(steps)
	}
	m.watchEscapes()
	if m.abilities.Mounts {
		go m.sweepPrivateDirs()
	}
	go m.outputs.Run(m.life)
	m.placer.WatchStops(m.onScopeStop)
	go func() {
		for copies := range m.store.LateCopies() {
			m.archiveEarlierBoots(copies)
		}
		close(m.earlierBootsArchived)
	}()
	m.recoverQueue(spool())
	return nil
}

// archiveEarlierBoots moves the steps of earlier boots to the history, and returns the steps of
// this boot.
func (m *Manager) archiveEarlierBoots(saved []store.Step) (current []store.Step) {
	for _, state := range saved {
		if state.BootID == m.bootID {
			current = append(current, state)
			continue
		}
		// Most stuck steps are ended by a reboot, so the hook must run for those too.
		if state.OwesRecoveredHook() {
			go m.runHook(job.RunHook{Record: state.Record, Recovered: true}, nil)
		}
		switch state.Phase {
		case job.StageStarting:
			m.store.Forget(state.Record.Key)
		case job.StageFinished:
			m.store.Archive(state)
		default:
			state.Record = job.EndedByReboot(now(), state.SavedStep)
			m.store.Archive(state)
			m.logFor(state.Record).Warn("lost in a reboot")
		}
	}
	return current
}

// archiveFinished archives the saved steps whose id has since been reused. Such a step was
// released, and only its record remains to be stored. It returns the other steps by job, each
// job's main step first.
func (m *Manager) archiveFinished(saved []store.Step) map[string][]store.Step {
	latestJob, latestStep, jobs := map[string]string{}, map[string]string{}, map[string][]store.Step{}
	for _, state := range saved {
		if state.Record.Step == api.MainStep {
			latestJob[state.Record.Job] = state.JobKey
		}
		latestStep[state.JobKey+state.Record.Step] = state.Record.Key
	}
	for _, state := range saved {
		replaced := latestStep[state.JobKey+state.Record.Step] != state.Record.Key
		switch {
		case state.Phase == job.StageStarting && replaced:
			m.store.Forget(state.Record.Key)
		case state.Phase == job.StageFinished && (replaced || latestJob[state.Record.Job] != state.JobKey):
			m.store.Archive(state)
		case state.Record.Step == api.MainStep:
			jobs[state.JobKey] = slices.Insert(jobs[state.JobKey], 0, state)
		default:
			jobs[state.JobKey] = append(jobs[state.JobKey], state)
		}
	}
	return jobs
}

func (m *Manager) recoverJob(saved []store.Step) {
	if saved[0].Record.Step != api.MainStep {
		saved = slices.Insert(saved, 0, m.standIn(saved))
	}
	var r *runner
	var recovered job.Recovered
	for _, state := range saved {
		s := m.newStep(state.Record.Key)
		s.anchor = proc.Open(state.Anchor)
		s.setSite(state.Site)
		s.escapeID = cmp.Or(escape.StepID(state.EscapeID), s.escapeID)
		if state.Spread {
			s.members().MarkSpread()
		}
		s.resumeOutput(state.Record)
		s.revision, s.tasks = state.Revision, openAll(state.Tasks)
		if state.Client != nil {
			s.client = proc.Open(*state.Client)
		}
		if r == nil {
			r = m.newRunner(state.Record.Job, s, state.Site)
		}
		m.mu.Lock()
		s.runner, m.jobs[r.id], m.steps[s.key] = r, r.main, s
		m.mu.Unlock()
		found := job.Found{Saved: state.SavedStep, Frozen: state.SuspendedBy != nil}
		if found.Unwatched = m.escapes == nil || !m.escapes.Continued || state.EscapeID == 0; found.Unwatched && m.escapes != nil {
			s.followAll()
		}
		if frozen, err := s.payload().ReadFrozen(); err == nil {
			found.Frozen = frozen
		}
		if s.tasksHaveExited() {
			found.Exit = new(s.observeExit(zombieStatuses(s.tasks)))
		}
		recovered.Steps = append(recovered.Steps, found)
	}
	// This call is synchronous, so the ledger has the job's holdings before the manager takes
	// any request.
	r.call(func() { r.apply("", recovered) })
}

func (m *Manager) standIn(orphans []store.Step) store.Step {
	saved := mapped(orphans, func(orphan store.Step) job.SavedStep { return orphan.SavedStep })
	main := store.Step{SavedStep: job.StandIn(now(), saved), Site: orphans[0].Site.Main()}
	anchor := m.placer.FindAnchor(main.Site)
	defer anchor.Close()
	main.Anchor, main.Record.Cgroup = anchor.ID(), main.Site.Payload().Path()
	m.logFor(main.Record).Error("the job's saved state is lost, so the job is ended")
	return main
}
