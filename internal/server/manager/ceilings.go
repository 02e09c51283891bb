package manager

import (
	"cmp"
	"strconv"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

func aboveCeiling(flag, total, ceiling string, owner uint32) error {
	return api.Errorf(api.TooMany, "--%s: the jobs of user %d would hold %s together, and the configuration allows %s; ask for less, or wait for some to end", flag, owner, total, ceiling)
}

// checkCeilings refuses a job's limits that take its owner above a ceiling. self
// is nil for a new job. Only what the request names counts, so a ceiling that was
// lowered blocks no other update. m.mu must be held.
func (m *Manager) checkCeilings(t terms, own api.Limits, given []api.Resource, self *step) error {
	if t.ceilings == (api.Limits{}) {
		return nil
	}
	within := func(asked, have, most *uint64) bool {
		return asked == nil || most == nil || (have != nil && *have <= *most)
	}
	if most := t.ceilings.TimeUSec; !within(t.request.TimeUSec, own.TimeUSec, most) {
		return api.Errorf(api.TooMany, "--time: the configuration allows a job of user %d at most %s; ask for that or less", t.owner, quantity.FormatDuration(quantity.Duration(most)))
	}
	if most := t.ceilings.GraceUSec; !within(t.request.GraceUSec, own.GraceUSec, most) {
		return api.Errorf(api.TooMany, "--grace: under a ceiling on --time, the configuration allows a job of user %d at most %s; ask for that or less", t.owner, quantity.FormatDuration(quantity.Duration(most)))
	}
	if most := t.ceilings.Pids; !within(t.request.Pids, own.Pids, most) {
		return api.Errorf(api.TooMany, "--pids: the configuration allows a job of user %d at most %d; ask for that or less", t.owner, *most)
	}
	others := holders(m.steps, func(s *step) bool { return s.isMain() && s != self && s.Record.UID == t.owner })
	if most := t.ceilings.MemoryBytes; most != nil && t.request.MemoryBytes != nil {
		if own.MemoryBytes == nil {
			return api.Errorf(api.TooMany, "the configuration allows the jobs of user %d %s of memory together, so each needs a limit; give --mem", t.owner, quantity.FormatSize(*most))
		}
		total := *own.MemoryBytes
		for _, s := range others {
			total += s.promisedMemory()
		}
		if total > *most && (self == nil || self.Own.MemoryBytes != nil && *own.MemoryBytes > *self.Own.MemoryBytes) {
			return aboveCeiling("mem", quantity.FormatSize(total), quantity.FormatSize(*most), t.owner)
		}
	}
	for _, most := range limits.Gres(t.ceilings) {
		total := gres.Count(most, given)
		if total == 0 {
			continue
		}
		for _, s := range others {
			total += gres.Count(most, s.Record.Gres)
		}
		if total > most.Count {
			return aboveCeiling("gres", strconv.FormatUint(total, 10), most.String(), t.owner)
		}
	}
	return m.checkCPUCeiling(t, own, self)
}

// checkCPUCeiling is for steps too, since they can take CPUs from the node. m.mu must be held.
func (m *Manager) checkCPUCeiling(t terms, own api.Limits, self *step) error {
	most := t.ceilings.CPUs
	if most == nil || !asksForCPUs(t.request) {
		return nil
	}
	wanted, _ := limits.Held(own)
	before := allHeldCPUs(holders(m.steps, func(s *step) bool { return s.Record.UID == t.owner }))
	after := allHeldCPUs(holders(m.steps, func(s *step) bool { return s != self && s.Record.UID == t.owner })).Union(wanted)
	if uint64(len(after)) > *most && len(after) > len(before) {
		return aboveCeiling("cpus", strconv.Itoa(len(after))+" CPUs", strconv.FormatUint(*most, 10), t.owner)
	}
	return nil
}

// promisedMemory is the job's limit, or that of an update under way if it is higher. m.mu must be held.
func (s *step) promisedMemory() uint64 {
	none := new(uint64(0))
	return max(*cmp.Or(s.Own.MemoryBytes, none), *cmp.Or(cmp.Or(s.Attempted, &s.Own).MemoryBytes, none))
}
