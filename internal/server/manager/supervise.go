package manager

import (
	"context"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/store"
)

// oomQuiet spaces out looks at a step that keeps reclaiming at its limit.
const oomQuiet = 100 * time.Millisecond

// watch subscribes to the payload's events. Without them a step is still
// sampled, and its counters are always read at its end.
func (m *Manager) watch(s *step) {
	var stops []func()
	if stop, err := s.payload.WatchFrozen(s.freezeChanged); err == nil {
		stops = append(stops, stop)
	}
	if stop, err := s.payload.WatchOOM(s.oomChanged); err == nil {
		stops = append(stops, stop)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	s.unwatch = append(s.unwatch, stops...)
}

func (m *Manager) stopWatching(s *step) {
	m.mu.Lock()
	stops := s.unwatch
	s.unwatch = nil
	m.mu.Unlock()
	for _, stop := range stops {
		stop()
	}
}

// supervise follows a running or ending step until it is over.
func (m *Manager) supervise(s *step) {
	ctx, cancel := context.WithCancel(m.life)
	m.mu.Lock()
	s.unwatch = append(s.unwatch, cancel)
	m.mu.Unlock()
	go func() {
		// What happened while no manager looked is taken in order of certainty:
		// tasks that have exited did not run into the time limit that has since passed.
		if s.tasksHaveExited() {
			m.tasksExited(s)
		} else {
			m.followProcesses(ctx, s)
		}
		context.AfterFunc(s.ending, func() { m.finish(s) })
		m.monitor(ctx, s)
	}()
}

func (m *Manager) followProcesses(ctx context.Context, s *step) {
	if len(s.tasks) == 0 {
		m.followSupervisor(ctx, s)
		s.anchor.AfterExit(ctx, func() { m.end(s, ending{cause: api.EndAnchorLost}) })
		return
	}
	afterAllExit(ctx, s.tasks, func() { m.tasksExited(s) })
	if s.client != nil {
		s.client.AfterExit(ctx, func() { m.end(s, ending{cause: api.EndClientGone}) })
	}
}

// afterAllExit waits for one task at a time, so that many cost no more than one.
func afterAllExit(ctx context.Context, tasks []*proc.Handle, then func()) {
	if len(tasks) == 0 {
		then()
		return
	}
	tasks[0].AfterExit(ctx, func() { afterAllExit(ctx, tasks[1:], then) })
}

// noteExit keeps a later event from being taken for the cause of the step's end.
func (m *Manager) noteExit(s *step) ending {
	stragglers, _ := s.payload.Procs() // Uncounted stragglers are ended all the same.
	exit := ending{cause: api.EndExit, stragglers: stragglers, sample: nameProcesses(stragglers)}
	m.mu.Lock()
	defer m.mu.Unlock()
	s.exit = &exit
	return exit
}

func (m *Manager) tasksExited(s *step) {
	m.readStatuses(s)
	if s.ending.Err() != nil {
		return
	}
	why := m.noteExit(s)
	// systemd's SIGTERM can reach the tasks before its word reaches us.
	ctx, cancel := context.WithTimeout(s.ending, briefly)
	defer cancel()
	if m.placer.For(m.snapshot(s).Site).Stopping(ctx, m.snapshot(s).Site) {
		why = ending{cause: api.EndSystemdStop}
	} else if s.client != nil && s.client.Exited() && !m.readStatuses(s) {
		why = ending{cause: api.EndClientGone}
	}
	m.end(s, why)
}

// onScopeStop treats "systemctl stop" as a cancel. Otherwise it would hang on the anchor.
func (m *Manager) onScopeStop(unit string) func() {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.scopes[unit]
	if s == nil || !s.Site.Systemd || s.Phase == store.Finished {
		return nil
	}
	return func() { m.end(s, ending{cause: api.EndSystemdStop}) }
}

// monitor keeps a step's clock, state and counters until its payload is removed.
func (m *Manager) monitor(ctx context.Context, s *step) {
	deadline, sampling := time.NewTimer(0), time.NewTimer(firstSample)
	defer deadline.Stop()
	defer sampling.Stop()
	oomChanged, oomReopens := (<-chan struct{})(s.oomChanged), (<-chan time.Time)(nil)
	for {
		select {
		case <-ctx.Done():
			return
		case <-oomChanged:
			m.judgeOOM(s)
			oomChanged, oomReopens = nil, time.After(oomQuiet)
		case <-oomReopens:
			oomChanged = s.oomChanged
		case <-s.freezeChanged:
			m.observeFreeze(s)
		case <-s.clockChanged:
			deadline.Reset(0)
		case <-deadline.C:
			if left := m.checkClock(s); left > 0 {
				deadline.Reset(left)
			}
		case <-sampling.C:
			sampling.Reset(m.sample(s))
		}
	}
}

// checkClock ends a step that is out of time, or returns how much it has left.
// That is 0 if the clock is stopped or has no limit.
func (m *Manager) checkClock(s *step) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s.Own.TimeUSec == nil {
		return 0
	}
	left := quantity.Duration(s.Own.TimeUSec) - s.Clock.Elapsed(monotonic())
	if left <= 0 {
		m.endLocked(s, ending{cause: api.EndTimeLimit})
	}
	if s.Clock.Since == nil {
		return 0
	}
	return left
}

// observeFreeze makes the state and the clock follow the kernel's freezer,
// whether we or "systemctl freeze" moved it.
func (m *Manager) observeFreeze(s *step) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !s.active() {
		return
	}
	// Reading under the lock keeps two observers from crossing. The file never blocks.
	state := api.Running
	if s.payload.Frozen() {
		state = api.Suspended
	}
	if state == s.Record.State {
		return
	}
	s.Record.State = state
	s.Clock.Run(state == api.Running, monotonic())
	cgroup.Notify(s.clockChanged)
	m.save(s)
	m.publish(api.EventStepChanged, s)
	s.log.Info(string(state))
}
