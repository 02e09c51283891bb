package manager

import (
	"sync/atomic"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/node/hooks"
)

// finishedBacklog bounds how many finished jobs may wait for a slow hook.
const finishedBacklog = 4096

// finishedHooks runs hooks.finished for one job after another. It is independent of the hooks
// for stuck steps, which must not wait behind a large array.
type finishedHooks struct {
	jobs chan *api.Record
	// owed counts the hooks that are waiting or running.
	owed atomic.Int32
}

// announce tells the subscribers and the hook of an event. It never waits.
func (m *Manager) announce(event api.Event) {
	m.events.publish(event)
	if event.Type != api.EventJobFinished || len(m.settings.Load().FinishedHook) == 0 {
		return
	}
	if m.finished.owed.Add(1) <= finishedBacklog {
		m.finished.jobs <- &event.Record
	} else {
		m.finished.owed.Add(-1)
		go m.logFor(event.Record).Error("hook finished is left out, because too many jobs wait for it; make it quicker")
	}
}

func (m *Manager) runFinishedHooks() {
	for {
		select {
		case <-m.life.Done():
			return
		case record := <-m.finished.jobs:
			if settings := m.Settings(); len(settings.FinishedHook) > 0 {
				notice := hooks.Notice{Kind: hooks.Finished, Record: *record, StuckSteps: m.Counts().Stuck}
				if err := hooks.Run(m.life, settings.FinishedHook, settings.HookTimeout, notice); err != nil {
					m.logFor(*record).Error("hook finished", "error", err)
				}
			}
			m.finished.owed.Add(-1)
			cgroup.Notify(m.activity)
		}
	}
}
