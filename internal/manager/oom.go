package manager

import (
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/explain"
	"github.com/stepmgr/stepmgr/internal/limits"
	"github.com/stepmgr/stepmgr/oomd"
)

// judgeOOM reads a step's counters and attributes any new kill. It is false if
// they cannot be read.
func (m *Manager) judgeOOM(s *step) bool {
	report, err := s.payload.OOM()
	if err != nil {
		return false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if s.Counted || !s.Judge.Observe(time.Now(), report, s.limitOwners()) {
		return true
	}
	s.showOOM()
	m.save(s)
	m.publish(api.EventOutOfMemory, s)
	s.log.Warn(explain.OOM(s.Record))
	if limits.KillsStep(s.Record.Limits) {
		m.endLocked(s, ending{cause: api.EndOOMKillStep, grace: new(time.Duration(0))})
	}
	m.shareHit(s)
	return true
}

// limitOwners says whose limit is on the payload, the scope and the slice. m.mu must be held.
func (s *step) limitOwners() []oomd.Cause {
	payload := oomd.JobLimit
	if !s.isMain() && limits.OwnsMemoryLimit(s.Own, s.job.main.Own) {
		payload = oomd.StepLimit
	}
	return []oomd.Cause{payload, oomd.StepLimit, oomd.JobLimit}
}

// shareHit has the steps under the same limit note its hit now, or they would
// blame it for a kill of their own much later. m.mu must be held.
func (m *Manager) shareHit(s *step) {
	var neighbours map[string]*step
	switch s.Judge.Verdict.Cause {
	case oomd.JobLimit:
		neighbours = s.job.steps
	case oomd.ParentLimit:
		neighbours = m.steps
	}
	for _, other := range neighbours {
		cgroup.Notify(other.oomChanged)
	}
}

// showOOM copies the verdict into the record. m.mu must be held.
func (s *step) showOOM() {
	verdict := s.Judge.Verdict
	s.Record.OOM = &api.OOM{Kills: verdict.Kills, LimitBytes: verdict.Limit}
	if verdict.Kills > 0 {
		s.Record.OOM.Cause = &verdict.Cause
	}
}
