package manager

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/oomd"
)

// These bound how many OOM victims and other steps a record names.
const (
	maxVictims  = 8
	maxSiblings = 8
)

func (s *step) observeOOM() {
	if read, err := s.readOOM(); err == nil {
		s.post(read)
	} else if cgroup.Shortage(err) {
		time.AfterFunc(shortagePause, func() { cgroup.Notify(s.monitor.oomChanged) })
	}
}

// readOOM reads the step's OOM counters. If they show new kills, it also looks for the victims
// in the kernel's log. At the first kill it notes the memory use of the job's other steps.
func (s *step) readOOM() (read job.OOMRead, err error) {
	w := &s.monitor
	if read.Report, err = s.members().OOM(); err == nil && read.Report.Kills > w.kills {
		if w.kills == 0 {
			read.Siblings = s.siblings()
		}
		// The first release did not save when a step began on the monotonic clock.
		began := cmp.Or(s.view().Began, monotonic()-time.Since(s.view().Record.Started))
		for _, victim := range s.m.kernelLog.Victims(slices.Collect(maps.Values(s.members().Counted().Location())), began) {
			if len(w.victims) < maxVictims && !slices.Contains(w.victims, victim) {
				w.victims = append(slices.Clip(w.victims), victim)
			}
		}
		w.kills = read.Report.Kills
	}
	read.Victims = w.victims
	return read, err
}

// siblings returns the memory use of the job's other steps, the largest first. In a large job
// it reads only the steps whose last samples were the highest.
func (s *step) siblings() (siblings []api.Sibling) {
	others := slices.DeleteFunc(s.m.started(s.runner.steps), func(other *step) bool { return other == s })
	slices.SortStableFunc(others, func(a, b *step) int { return cmp.Compare(b.view().HeldBytes, a.view().HeldBytes) })
	for _, other := range others[:min(len(others), 4*maxSiblings)] {
		if held := other.members().HeldMemory(); held != nil && *held > 0 {
			siblings = append(siblings, api.Sibling{ID: other.view().Record.ID, MemoryBytes: *held})
		}
	}
	slices.SortStableFunc(siblings, func(a, b api.Sibling) int { return cmp.Compare(b.MemoryBytes, a.MemoryBytes) })
	return siblings[:min(len(siblings), maxSiblings)]
}

func (r *runner) recheckOOM(wholeNode bool) {
	r.m.mu.Lock()
	defer r.m.mu.Unlock()
	steps := r.steps
	if wholeNode {
		steps = r.m.steps
	}
	for _, s := range steps {
		cgroup.Notify(s.monitor.oomChanged)
	}
}

func (s *step) liftOOMImmunity(a job.LiftOOMImmunity) {
	steps := []*step{s}
	if a.WholeJob {
		steps = s.m.started(s.runner.steps)
	}
	for _, s := range steps {
		pids, _ := s.members().Procs() // The job asks again as long as the limit is hit.
		for _, pid := range pids {
			if proc.OOMImmune(pid) && proc.SetOOMScoreAdj(pid, 0) == nil {
				s.log().Warn(fmt.Sprintf("process %d is no longer immune to the OOM killer, because it is under a memory limit", pid))
			}
		}
	}
}

func (s *step) mayThrash() bool {
	v := s.view()
	return v.Phase == job.Running && v.Record.Limits.MemoryBytes != nil && s.m.settings.Load().PressureAction != config.PressureOff
}

func (s *step) observePressure() {
	if reading, err := s.payload().Pressure(limitLevels); err == nil && s.mayThrash() {
		settings := s.m.settings.Load()
		threshold := oomd.Threshold{Percent: settings.PressureStallPercent, For: settings.PressureDuration}
		s.post(job.PressureRead{Pressure: reading, Threshold: threshold, Act: settings.PressureAction != config.PressureReport})
	}
}

// relievePressure picks one of the node's thrashing steps, and tells its job to kill it.
func (m *Manager) relievePressure() {
	settings, at := m.settings.Load(), now().Steady()
	dryRun := settings.PressureAction == config.PressureDryRun
	var candidates []oomd.Candidate
	m.mu.Lock()
	for key, s := range m.steps {
		// A dry run skips the steps that a real run would already have killed.
		v := s.view()
		if _, thrashing := v.Detector.Thrashing(at); thrashing && v.Phase == job.Running && (!dryRun || !v.Record.Pressure.WouldKill) {
			candidates = append(candidates, oomd.Candidate{Name: key, HeldBytes: v.HeldBytes})
		}
	}
	key, picked := m.picker.Pick(at, settings.PressurePause, candidates)
	victim := m.steps[key]
	m.mu.Unlock()
	if picked {
		pids, _ := victim.members().Procs() // The count is only for the record.
		victim.post(job.Condemned{DryRun: dryRun, Processes: len(pids)})
	}
}
