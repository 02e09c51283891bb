package manager

import (
	"log/slog"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/hooks"
	"github.com/stepmgr/stepmgr/internal/node/store"
)

// runHook runs a hook if due, which is called with m.mu held, returns true.
//
// Hooks run one at a time, and learn the count of stuck steps only at their turn.
// Otherwise one step's "resume the node" could overtake another's "drain it".
func (m *Manager) runHook(kind hooks.Kind, log *slog.Logger, due func() (api.Record, bool)) {
	m.diagnosis.hookTurn.Lock()
	defer m.diagnosis.hookTurn.Unlock()
	m.mu.Lock()
	record, run := due()
	notice := hooks.Notice{Kind: kind, Record: record}
	for _, s := range m.steps {
		if s.Record.StuckItself() && s.Phase != store.Finished {
			notice.StuckSteps++
		}
	}
	argv, timeout := m.config.StuckHook, m.config.HookTimeout
	if kind == hooks.Recovered {
		argv = m.config.RecoveredHook
	}
	m.mu.Unlock()
	if !run || len(argv) == 0 {
		return
	}
	if err := hooks.Run(m.life, argv, timeout, notice); err != nil {
		log.Error("hook "+string(kind), "error", err)
	} else {
		log.Info("hook " + string(kind) + " has run")
	}
}

// runStuckHook runs the hook at most once for a step, whichever manager does it.
func (m *Manager) runStuckHook(s *step) {
	m.runHook(hooks.Stuck, s.log, func() (api.Record, bool) {
		if s.StuckHookBegun || s.Phase == store.Finished {
			return api.Record{}, false
		}
		s.StuckHookBegun = true
		m.save(s)
		return s.Record, true
	})
}

// runRecoveredHook runs the hook at least once for a finished step that was
// stuck: a node that stays drained is worse than one that is resumed twice. The
// step's saved state is the reminder, so it must not be archived before.
func (m *Manager) runRecoveredHook(s *step) {
	saved := m.snapshot(s)
	if !owesRecoveredHook(saved) {
		return
	}
	s.log.Warn("no longer stuck: the kernel has let go")
	if len(m.Settings().RecoveredHook) > 0 {
		m.runHook(hooks.Recovered, s.log, func() (api.Record, bool) { return saved.Record, true })
	}
	m.change(s, func() { s.RecoveredHookDone = true })
}

func owesRecoveredHook(saved store.Step) bool {
	return saved.Record.StuckItself() && !saved.RecoveredHookDone
}
