package manager

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

// These bound what a record names.
const (
	maxVictims  = 8
	maxSiblings = 8
)

// victimsOf adds to the known victims those that the kernel has logged since.
func (m *Manager) victimsOf(s *step, record api.Record) (victims []api.Process) {
	if record.OOM != nil {
		victims = slices.Clone(record.OOM.Victims)
	}
	cgroups := slices.Collect(maps.Values(s.payload.Location()))
	for _, victim := range m.diagnosis.kernelLog.Victims(cgroups, monotonic()-time.Since(record.Started)) {
		if len(victims) < maxVictims && !slices.Contains(victims, victim) {
			victims = append(victims, victim)
		}
	}
	return victims
}

// siblingsOf says what the job's other steps hold, the largest first. In a large
// job the last samples choose which ones are worth a fresh reading.
func (m *Manager) siblingsOf(s *step) (siblings []api.Sibling) {
	m.mu.Lock()
	others := slices.DeleteFunc(s.job.members(), func(other *step) bool { return other == s || !other.visible() })
	slices.SortStableFunc(others, func(a, b *step) int { return cmp.Compare(b.held, a.held) })
	m.mu.Unlock()
	for _, other := range others[:min(len(others), 4*maxSiblings)] {
		if held := other.payload.HeldMemory(); held != nil && *held > 0 {
			siblings = append(siblings, api.Sibling{ID: other.Record.ID, MemoryBytes: *held})
		}
	}
	slices.SortStableFunc(siblings, func(a, b api.Sibling) int { return cmp.Compare(b.MemoryBytes, a.MemoryBytes) })
	return siblings[:min(len(siblings), maxSiblings)]
}
