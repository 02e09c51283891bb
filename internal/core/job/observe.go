package job

import (
	"cmp"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
	"github.com/stepmgr/stepmgr/oomd"
)

// The state and the clocks follow the kernel's freezer, whether the manager or
// "systemctl freeze" moved it.
func (e FreezerRead) apply(j *Job, s *step) {
	if !s.phase.mayWork() || s.frozen == e.Frozen {
		return
	}
	s.frozen = e.Frozen
	j.save(s)
	if s.phase == Running {
		j.announce(s, api.EventStepChanged)
	}
}

func (e OOMRead) apply(j *Job, s *step) {
	// The limits of the payload, the scope and the slice belong to these.
	owners := []oomd.Cause{oomd.JobLimit, oomd.StepLimit, oomd.JobLimit}
	if s != j.main && limits.OwnsMemoryLimit(s.Own, j.main.Own) {
		owners[0] = oomd.StepLimit
	}
	if s.Counted || !s.Judge.Observe(j.now.Steady(), e.Report, owners) {
		return
	}
	s.showOOM()
	if s.Record.OOM.Victims = e.Victims; s.Record.OOM.Siblings == nil {
		s.Record.OOM.Siblings = e.Siblings
	}
	j.save(s)
	j.announce(s, api.EventOutOfMemory)
	if limits.KillsStep(s.Record.Limits) {
		j.end(s, reason{cause: api.EndOOMKillStep, grace: noGrace})
	}
	// The other steps under the same limit must note its hit now, or they would
	// blame it for a kill of their own much later.
	if cause := s.Judge.Verdict.Cause; cause == oomd.JobLimit || cause == oomd.ParentLimit {
		j.do(s, RecheckOOM{WholeNode: cause == oomd.ParentLimit})
	}
}

// showOOM copies the judge's verdict to the record. Views share the old value, so it makes a new one.
func (s *step) showOOM() {
	verdict, earlier := s.Judge.Verdict, cmp.Or(s.Record.OOM, &api.OOM{})
	s.Record.OOM = &api.OOM{Kills: verdict.Kills, LimitBytes: verdict.Limit, Victims: earlier.Victims, Siblings: earlier.Siblings}
	if verdict.Kills > 0 {
		s.Record.OOM.Cause = &verdict.Cause
	}
}

// The kernel keeps no peak of memory without page cache, so the samples make one.
func (e Sampled) apply(j *Job, s *step) {
	if s.Counted {
		return
	}
	s.heldBytes = *cmp.Or(e.HeldBytes, &s.heldBytes)
	j.publish(s)
	ofStep, ofJob := &s.Record.Usage.MemorySampledPeakBytes, &j.usage.MemorySampledPeakBytes
	*ofStep = higher(*ofStep, e.HeldBytes)
	if peak := higher(*ofJob, higher(*ofStep, e.JobHeldBytes)); peak != *ofJob {
		*ofJob = peak
		j.publish(j.main)
	}
	peak := *ofStep
	if s == j.main {
		peak = *ofJob
	}
	// Saving every rise would be wasteful, and this way a restart forgets little.
	if peak != nil && *peak > s.savedPeak+s.savedPeak/16 {
		s.savedPeak = *peak
		j.save(s)
	}
}

func higher(a, b *uint64) *uint64 {
	if a == nil || (b != nil && *b > *a) {
		return b
	}
	return a
}

func (e PressureRead) apply(j *Job, s *step) {
	if s.phase != Running {
		return
	}
	now := j.now.Steady()
	_, already := s.detector.Thrashing(now)
	s.detector.Observe(now, e.Pressure, e.Threshold)
	j.publish(s)
	episode, thrashing := s.detector.Thrashing(now)
	if !thrashing {
		return
	}
	s.Record.Pressure = &api.Pressure{
		Since:        j.now.Wall.Add(episode.Since.Sub(now)).Truncate(time.Microsecond),
		LastSeen:     j.now.Wall,
		StallPercent: episode.Percent,
		WouldKill:    s.Record.Pressure != nil && s.Record.Pressure.WouldKill,
	}
	if !already {
		j.save(s)
		j.announce(s, api.EventMemoryPressure)
	}
	if e.Act {
		j.do(s, RelievePressure{})
	}
}

func (e Condemned) apply(j *Job, s *step) {
	if s.phase != Running || s.Record.Pressure == nil {
		return
	}
	if e.DryRun {
		marked := *s.Record.Pressure
		marked.WouldKill, s.Record.Pressure = true, &marked
		j.save(s)
		j.announce(s, api.EventMemoryPressure)
		return
	}
	s.Judge.Condemn(uint64(max(1, e.Processes)), s.Record.Limits.MemoryBytes)
	s.showOOM()
	j.end(s, reason{cause: api.EndPressure, grace: noGrace})
	j.announce(s, api.EventOutOfMemory)
}
