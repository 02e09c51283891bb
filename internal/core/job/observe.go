package job

import (
	"cmp"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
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
	// owners has the cause to record for a hit of the payload's, the scope's and the slice's
	// limit, in that order.
	owners := []oomd.Cause{oomd.JobLimit, oomd.StepLimit, oomd.JobLimit}
	if s != j.main && limits.OwnsMemoryLimit(s.Own, j.main.Own) {
		owners[0] = oomd.StepLimit
	}
	if s.Counted {
		return
	} else if !s.Judge.Observe(j.now.Steady(), e.Report, owners) {
		j.noticeImmunity(s, e.Report.Below, e.Report.Levels[:min(len(owners), len(e.Report.Levels))])
		return
	}
	j.lastOOMKill = j.now.Mono
	s.showOOM()
	if s.Record.OOM.Victims = e.Victims; s.Record.OOM.Siblings == nil {
		s.Record.OOM.Siblings = e.Siblings
	}
	j.save(s)
	j.announce(s, api.EventOutOfMemory)
	if limits.KillsStep(s.Record.Limits) {
		j.end(s, reason{cause: api.EndOOMKillStep, grace: noGrace})
	} else if limits.TermsStep(s.Record.Limits) {
		j.end(s, reason{cause: api.EndOOMTerm})
	}
	if s != j.main && s.Judge.Verdict.Cause == oomd.JobLimit && !j.main.Record.StepHitJobLimit && j.main.phase < Finished {
		j.main.Record.StepHitJobLimit = true
		j.save(j.main)
	}
	// The other steps under the same limit must see this hit now. Otherwise they would find
	// it at an unrelated kill much later, and blame that kill on this limit.
	if cause := s.Judge.Verdict.Cause; cause == oomd.JobLimit || cause == oomd.ParentLimit {
		j.do(s, RecheckOOM{WholeNode: cause == oomd.ParentLimit})
	}
}

// If the kernel finds a victim, the kill follows a hit within oomKillDelay. A hit that comes
// more than hitGap after the first one starts a new count.
const (
	oomKillDelay = time.Second
	hitGap       = 10 * time.Second
)

// noticeImmunity acts when a limit keeps invoking the OOM killer without any kill. That
// means that all processes under the limit are immune, and would spin there for ever, so
// their immunity is lifted. A process stays immune as long as the kernel can choose another
// victim.
func (j *Job) noticeImmunity(s *step, below cgroup.OOMLevel, upToJob []cgroup.OOMLevel) {
	hits := below.Hits
	for _, level := range upToJob {
		hits += level.Hits
	}
	rose := hits > s.oomHits
	switch waited := j.now.Mono - s.unansweredAt; {
	case !rose || !s.phase.mayWork():
	case s.unansweredAt <= j.lastOOMKill || waited > hitGap:
		s.unansweredAt = j.now.Mono
	case waited >= oomKillDelay:
		s.unansweredAt = 0
		j.do(s, LiftOOMImmunity{WholeJob: s == j.main && len(upToJob) > 0 && upToJob[len(upToJob)-1].Hits > 0})
	}
	s.oomHits = hits
}

// noteHitWithoutKill checks the last OOM report for a hit that killed nothing. If an immune
// process hits the limit inside a system call, it gets an error or a short read. It may then
// exit before noticeImmunity sees anything.
func (s *step) noteHitWithoutKill(last cgroup.OOMReport) {
	if oom := s.Record.OOM; oom == nil || oom.Kills > 0 || len(last.Levels) == 0 {
		return
	}
	ofJob := s.jobHitsAtStart != nil && len(s.Tasks) > 0 && jobHits(last) > *s.jobHitsAtStart
	if ofJob || last.Below.Hits+last.Levels[0].Hits > 0 {
		s.Record.OOM = &api.OOM{HitWithoutKill: true}
	}
}

// jobHits returns the hits of the slice's limit, which lies above the payload and the scope.
func jobHits(report cgroup.OOMReport) uint64 {
	const slice = 2
	if len(report.Levels) <= slice {
		return 0
	}
	return report.Levels[slice].Hits
}

// noteConcurrentSteps is called when processes enter a step. If another step has processes
// too, it stops blaming hits of the job's limit on either. The kernel does not say which
// step caused such a hit, and a guess could blame a healthy step.
func (j *Job) noteConcurrentSteps(s *step) {
	for _, other := range j.steps {
		if idleMain := other == j.main && len(other.Tasks) == 0 && !other.refilled; other != s && !idleMain && !other.Counted {
			s.jobHitsAtStart, other.jobHitsAtStart = nil, nil
		}
	}
}

// showOOM copies the judge's verdict to the record. It allocates a new value, because
// published views share the old one.
func (s *step) showOOM() {
	verdict, earlier := s.Judge.Verdict, cmp.Or(s.Record.OOM, &api.OOM{})
	s.Record.OOM = &api.OOM{Kills: verdict.Kills, LimitBytes: verdict.Limit, Victims: earlier.Victims, Siblings: earlier.Siblings}
	if verdict.Kills > 0 {
		s.Record.OOM.Cause = &verdict.Cause
	}
}

// The kernel keeps no peak of memory without the page cache, so take the highest sample.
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
	// Saving every rise would be wasteful. Saving each rise of a sixteenth means that a
	// restart loses little.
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
