package resources

import (
	"slices"
	"strconv"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

func aboveCeiling(flag, total, ceiling string, owner uint32) error {
	return api.Errorf(api.TooMany, "--%s: the jobs of user %d would hold %s together, and the configuration allows %s; ask for less, or wait for some to end", flag, owner, total, ceiling)
}

// JobMustHave names the setting that forbids a job to run without a limit on a resource, or
// returns "".
func (r Request) JobMustHave(resource cgroup.Resource) string {
	switch {
	case resource == cgroup.Memory && r.ceilings.MemoryBytes != nil:
		return "the ceiling on memory"
	case resource == cgroup.Memory && r.capsMemory:
		return "memory.max_ram_percent"
	case resource == cgroup.Pids && r.ceilings.Pids != nil:
		return "the ceiling on pids"
	case resource == cgroup.CPUs && r.needsCPUs:
		return "defaults.cpus"
	}
	return ""
}

// HasGresCeiling reports whether the owner has a ceiling on devices of the pool. A step that
// could open every device would evade that ceiling.
func (r Request) HasGresCeiling() bool {
	return slices.ContainsFunc(limits.Gres(r.ceilings), func(most gres.Item) bool {
		return slices.ContainsFunc(r.Node.Pool.Resources, func(one api.Resource) bool {
			return len(one.Devices) > 0 && gres.Count(most, []api.Resource{one}) > 0
		})
	})
}

// checkCeilings refuses a grant that takes its owner above a ceiling. It checks only the limits
// that the request names, so that a lowered ceiling does not block an update of another limit.
func (l *Ledger) checkCeilings(c Claim, grant Grant) error {
	asked, ceilings, own := c.Request.Limits, c.Request.ceilings, grant.Limits
	if !c.isJob() || ceilings == (api.Limits{}) {
		return l.checkCPUCeiling(c, own)
	}
	within := func(asked, have, most *uint64) bool {
		return asked == nil || most == nil || (have != nil && *have <= *most)
	}
	if most := ceilings.TimeUSec; !within(asked.TimeUSec, own.TimeUSec, most) {
		return api.Errorf(api.TooMany, "--time: the configuration allows a job of user %d at most %s; ask for that or less", c.Owner, quantity.FormatDuration(quantity.Duration(most)))
	}
	if most := ceilings.GraceUSec; !within(asked.GraceUSec, own.GraceUSec, most) {
		return api.Errorf(api.TooMany, "--grace: under a ceiling on --time, the configuration allows a job of user %d at most %s; ask for that or less", c.Owner, quantity.FormatDuration(quantity.Duration(most)))
	}
	if most := ceilings.Pids; !within(asked.Pids, own.Pids, most) {
		return api.Errorf(api.TooMany, "--pids: the configuration allows a job of user %d at most %d; ask for that or less", c.Owner, *most)
	}
	otherJobs := l.visible(c, func(h *Holding) bool { return h.isJob() && h.Key != c.Key && h.Owner == c.Owner })
	if most := ceilings.MemoryBytes; most != nil && asked.MemoryBytes != nil {
		if own.MemoryBytes == nil {
			return api.Errorf(api.TooMany, "the configuration allows the jobs of user %d %s of memory together, so each needs a limit; give --mem", c.Owner, quantity.FormatSize(*most))
		}
		total := *own.MemoryBytes
		for _, h := range otherJobs {
			total += h.memory()
		}
		if grows := c.Attempted == nil || (c.Limits.MemoryBytes != nil && *own.MemoryBytes > *c.Limits.MemoryBytes); grows && total > *most {
			return aboveCeiling("mem", quantity.FormatSize(total), quantity.FormatSize(*most), c.Owner)
		}
	}
	for _, most := range limits.Gres(ceilings) {
		total := gres.Count(most, grant.Gres)
		if total == 0 {
			continue
		}
		for _, h := range otherJobs {
			total += gres.Count(most, h.Gres)
		}
		if total > most.Count {
			return aboveCeiling("gres", strconv.FormatUint(total, 10), most.String(), c.Owner)
		}
	}
	return l.checkCPUCeiling(c, own)
}

// checkCPUCeiling checks the owner's ceiling on CPUs. It applies to steps as well as jobs,
// since a step can take CPUs from the node.
func (l *Ledger) checkCPUCeiling(c Claim, own api.Limits) error {
	most := c.Request.ceilings.CPUs
	if most == nil || !asksForCPUs(c.Request.Limits) {
		return nil
	}
	wanted, _ := limits.Held(own)
	before := cpusOf(l.cpuHolders(c, func(h *Holding) bool { return h.Owner == c.Owner }))
	after := cpusOf(l.cpuHolders(c, func(h *Holding) bool { return h.Owner == c.Owner && h.Key != c.Key })).Union(wanted)
	if uint64(len(after)) > *most && len(after) > len(before) {
		return aboveCeiling("cpus", strconv.Itoa(len(after))+" CPUs", strconv.FormatUint(*most, 10), c.Owner)
	}
	return nil
}
