package manager

import (
	"sync"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/evidence"
	"github.com/stepmgr/stepmgr/internal/node/hooks"
	"github.com/stepmgr/stepmgr/internal/node/store"
	"github.com/stepmgr/stepmgr/oomd"
)

// diagnosis is what all steps share to explain and act on their troubles.
type diagnosis struct {
	kernelLog *evidence.KernelLog
	// hookTurn is held while a hook runs. Take it before m.mu.
	hookTurn sync.Mutex
	// picker is guarded by m.mu.
	picker oomd.Picker
}

// beginDiagnosis comes before any step is resumed or started.
func (m *Manager) beginDiagnosis(saved []store.Step) {
	m.diagnosis.kernelLog = evidence.OpenKernelLog(monotonic())
	for _, state := range saved {
		// A reboot is the commonest end of a stuck step.
		if state.BootID != m.bootID && owesRecoveredHook(state) {
			log := m.log.With("job_id", state.Record.Job, "step_id", state.Record.ID)
			go m.runHook(hooks.Recovered, log, func() (api.Record, bool) { return state.Record, true })
		}
	}
}
