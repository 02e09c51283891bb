package manager

import (
	"context"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/explain"
	"github.com/stepmgr/stepmgr/oomd"
)

// limitLevels are the cgroups that can carry a step's limit: payload, scope and slice.
const limitLevels = 3

// watchPressure arms a PSI trigger once a step with a memory limit has first
// stalled. The kernel runs a thread for each cgroup with a trigger, which most
// steps never need. Where there is no PSI, nothing happens.
func (m *Manager) watchPressure(s *step) {
	m.mu.Lock()
	wanted := s.active() && !s.pressureWatched && s.Record.Limits.MemoryBytes != nil && m.config.PressureAction != config.PressureOff
	m.mu.Unlock()
	if !wanted || !s.payload.HasStalled() {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if !s.active() || s.pressureWatched {
		return
	}
	s.pressureWatched = true
	ctx, cancel := context.WithCancel(s.ending)
	closed := make(chan struct{})
	// Older kernels cannot remove a cgroup safely while its trigger is polled.
	s.unwatch = append(s.unwatch, cancel, func() { <-closed })
	go m.followPressure(ctx, s, closed)
}

func (m *Manager) followPressure(ctx context.Context, s *step, closed chan<- struct{}) {
	defer close(closed)
	stalled := make(chan struct{}, 1)
	stop, err := s.payload.WatchPressure(oomd.Window*config.LeastStallPercent/100, oomd.Window, stalled)
	if err != nil {
		s.log.Debug("memory pressure is not watched", "error", err)
		return
	}
	defer stop()
	for {
		select {
		case <-stalled:
			m.judgePressure(s)
		case <-ctx.Done():
			return
		}
	}
}

// judgePressure reports a step that has begun to thrash, and lets the policy act.
func (m *Manager) judgePressure(s *step) {
	reading, err := s.payload.Pressure(limitLevels)
	if err != nil {
		return
	}
	now := time.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	settings := m.config
	if !s.active() || settings.PressureAction == config.PressureOff {
		return
	}
	_, already := s.detector.Thrashing(now)
	s.detector.Observe(now, reading, oomd.Threshold{Percent: settings.PressureStallPercent, For: settings.PressureDuration})
	episode, thrashing := s.detector.Thrashing(now)
	if !thrashing {
		return
	}
	s.Record.Pressure = &api.Pressure{
		Since:        episode.Since.UTC().Truncate(time.Microsecond),
		LastSeen:     wallClock(),
		StallPercent: episode.Percent,
		WouldKill:    s.Record.Pressure != nil && s.Record.Pressure.WouldKill,
	}
	if !already {
		m.reportPressure(s)
	}
	if settings.PressureAction != config.PressureReport {
		m.relievePressure(now, settings)
	}
}

// reportPressure announces a step's record of pressure. m.mu must be held.
func (m *Manager) reportPressure(s *step) {
	m.save(s)
	m.publish(api.EventMemoryPressure, s)
	s.log.Warn(explain.Pressure(s.Record))
}

// relievePressure kills one thrashing step, or says that it would. m.mu must be held.
func (m *Manager) relievePressure(now time.Time, settings config.Config) {
	dryRun := settings.PressureAction == config.PressureDryRun
	var candidates []oomd.Candidate
	for key, s := range m.steps {
		// A dry run passes over what a real one would have killed by now.
		if _, thrashing := s.detector.Thrashing(now); thrashing && s.active() && (!dryRun || !s.Record.Pressure.WouldKill) {
			candidates = append(candidates, oomd.Candidate{Name: key, HeldBytes: s.held})
		}
	}
	key, picked := m.diagnosis.picker.Pick(now, settings.PressurePause, candidates)
	if !picked {
		return
	}
	victim := m.steps[key]
	if dryRun {
		marked := *victim.Record.Pressure
		marked.WouldKill = true
		victim.Record.Pressure = &marked
		m.reportPressure(victim)
		return
	}
	pids, _ := victim.payload.Procs() // The file never blocks, and the count only informs.
	victim.Judge.Condemn(uint64(max(1, len(pids))), victim.Record.Limits.MemoryBytes)
	victim.showOOM()
	m.endLocked(victim, ending{cause: api.EndPressure, grace: new(time.Duration(0))})
	m.publish(api.EventOutOfMemory, victim)
	victim.log.Warn(explain.Pressure(victim.Record) + "; killed, as pressure.action is kill")
}
