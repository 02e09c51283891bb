package manager

import (
	"cmp"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
	"github.com/stepmgr/stepmgr/internal/explain"
	"github.com/stepmgr/stepmgr/oomd"
)

// judgeOOM reads a step's counters and attributes any new kill. It is false if
// they cannot be read.
func (m *Manager) judgeOOM(s *step) bool {
	s.judging.Lock()
	defer s.judging.Unlock()
	report, err := s.payload.OOM()
	if err != nil {
		return false
	}
	m.watchPressure(s)
	var victims []api.Process
	var siblings []api.Sibling
	if saved := m.snapshot(s); report.Kills+saved.Judge.Condemned > saved.Judge.Verdict.Kills {
		if saved.Judge.Verdict.Kills == 0 {
			siblings = m.siblingsOf(s)
		}
		victims = m.victimsOf(s, saved.Record)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if s.Counted || !s.Judge.Observe(time.Now(), report, s.limitOwners()) {
		return true
	}
	s.showOOM()
	if s.Record.OOM.Victims = victims; siblings != nil {
		s.Record.OOM.Siblings = siblings
	}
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

// showOOM gives the record a new OOM with the verdict. m.mu must be held.
func (s *step) showOOM() {
	verdict, earlier := s.Judge.Verdict, cmp.Or(s.Record.OOM, &api.OOM{})
	s.Record.OOM = &api.OOM{Kills: verdict.Kills, LimitBytes: verdict.Limit, Victims: earlier.Victims, Siblings: earlier.Siblings}
	if verdict.Kills > 0 {
		s.Record.OOM.Cause = &verdict.Cause
	}
}
