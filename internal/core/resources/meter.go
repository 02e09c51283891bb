package resources

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// The names of what a queued job can lack.
const (
	LacksCPUs   = "cpus"
	LacksMemory = "mem"
	LacksGres   = "gres"
	LacksSteps  = "steps"
)

// A meter is one limited amount, such as the node's memory. A queued claim fits if its need,
// plus what the holdings hold, is within the capacity.
type meter struct {
	resource string
	// of names whose capacity it is: the node's, the job's or, for a ceiling, the owner's.
	of             string
	ceiling        bool
	capacity, need uint64
	held           func(*Holding) uint64
	format         func(uint64) string
}

func (m meter) used(holdings []*Holding) (sum uint64) {
	for _, h := range holdings {
		sum += m.held(h)
	}
	return sum
}

func (m meter) isShort(holdings []*Holding) bool { return m.used(holdings)+m.need > m.capacity }

func (m meter) holders(holdings []*Holding) []*Holding {
	return slices.DeleteFunc(slices.Clone(holdings), func(h *Holding) bool { return m.held(h) == 0 })
}

func (m meter) describe(holdings []*Holding) string {
	free := m.capacity - min(m.capacity, m.used(holdings))
	return fmt.Sprintf("it needs %s, and %s has %s free of %s", m.format(m.need), m.of, m.format(free), m.format(m.capacity))
}

func formatCPUs(count uint64) string { return quantity.FormatCount(count, "CPU") }

// meters lists what a claim is measured by, its owner's ceilings first.
func (l *Ledger) meters(c Claim) []meter {
	all := []meter{{
		resource: LacksSteps, of: theCeiling, ceiling: true, capacity: uint64(c.Request.maxSteps), need: 1,
		format: func(count uint64) string { return quantity.FormatCount(count, "step") },
		held:   onlyOf(c.Owner, func(*Holding) uint64 { return 1 }),
	}}
	if c.isJob() {
		node := l.nodeMeters(c)
		all = slices.Concat(all, ceilingMeters(c, node[0]), node)
	} else {
		all = append(all, l.jobMeters(c)...)
	}
	return slices.DeleteFunc(all, func(m meter) bool { return m.need == 0 })
}

const theCeiling = "its owner's ceiling"

func onlyOf(owner uint32, held func(*Holding) uint64) func(*Holding) uint64 {
	return func(h *Holding) uint64 {
		if h.Owner != owner {
			return 0
		}
		return held(h)
	}
}

func onlyJobs(held func(*Holding) uint64) func(*Holding) uint64 {
	return func(h *Holding) uint64 {
		if !h.isJob() {
			return 0
		}
		return held(h)
	}
}

func bookedMemory(h *Holding) uint64 { return h.booked().MemoryBytes }

// nodeMeters returns the node's CPUs, and then its memory.
func (l *Ledger) nodeMeters(c Claim) []meter {
	// The steps of a job without CPUs of its own take theirs from the node.
	ofSteps := map[string]uint64{}
	for _, h := range l.holdings {
		if !h.isJob() && !h.Empty {
			ofSteps[h.JobKey] += h.booked().CPUs
		}
	}
	cpus := onlyJobs(func(h *Holding) uint64 { return cmp.Or(h.booked().CPUs, ofSteps[h.Key], 1) })
	node := c.Request.Node
	return []meter{
		{resource: LacksCPUs, of: theNode, capacity: uint64(len(node.usableCPUs())), need: cpus(&c.Holding), held: cpus, format: formatCPUs},
		{resource: LacksMemory, of: theNode, capacity: node.memoryForJobs(), need: bookedMemory(&c.Holding), held: onlyJobs(bookedMemory), format: quantity.FormatSize},
	}
}

// ceilingMeters returns the meters for the ceilings of a job's owner. cpus is the meter of the
// node's CPUs.
func ceilingMeters(c Claim, cpus meter) (all []meter) {
	add := func(resource string, capacity, need uint64, held func(*Holding) uint64, format func(uint64) string) {
		all = append(all, meter{resource, theCeiling, true, capacity, need, onlyOf(c.Owner, onlyJobs(held)), format})
	}
	ceilings := c.Request.ceilings
	if ceilings.CPUs != nil {
		add(LacksCPUs, *ceilings.CPUs, cpus.need, cpus.held, formatCPUs)
	}
	if ceilings.MemoryBytes != nil {
		add(LacksMemory, *ceilings.MemoryBytes, c.memory(), (*Holding).memory, quantity.FormatSize)
	}
	for _, most := range limits.Gres(ceilings) {
		// A request for any type does not count against the ceiling on one type here.
		// checkCeilings checks the devices that it is actually given.
		var need uint64
		for _, item := range limits.Gres(c.Limits) {
			if item.Name == most.Name && (most.Type == "" || most.Type == item.Type) {
				need += item.Count
			}
		}
		add(LacksGres, most.Count, need, func(h *Holding) uint64 { return gres.Count(most, h.Gres) },
			func(count uint64) string {
				return gres.Kind(most.Name, most.Type) + ":" + strconv.FormatUint(count, 10)
			})
	}
	return all
}

// jobMeters returns the meters for a step, which shares its job's CPUs and memory with the
// job's other steps, not counting main. If the job has no limit on a resource, the node's
// capacity applies.
func (l *Ledger) jobMeters(c Claim) []meter {
	// A step that has started other steps is assumed to wait for them, and counts as using no
	// CPU unless it has asked for some. Otherwise a recursive make could fill its job with
	// steps that wait forever.
	parents := map[string]bool{c.booked().Parent: true}
	for _, h := range l.holdings {
		if h.JobKey == c.JobKey && !h.Empty {
			parents[h.booked().Parent] = true
		}
	}
	ofSteps := func(held func(*Holding) uint64) func(*Holding) uint64 {
		return func(h *Holding) uint64 {
			if h.JobKey != c.JobKey || h.isJob() {
				return 0
			}
			return held(h)
		}
	}
	cpus := ofSteps(func(h *Holding) uint64 {
		if parents[h.Key] {
			return h.booked().CPUs
		}
		return max(1, h.booked().CPUs)
	})
	job, node := l.holdings[c.JobKey].booked(), c.Request.Node
	return []meter{
		{resource: LacksCPUs, of: "the job", capacity: cmp.Or(job.CPUs, uint64(len(node.usableCPUs()))), need: cpus(&c.Holding), held: cpus, format: formatCPUs},
		{resource: LacksMemory, of: "the job", capacity: cmp.Or(job.MemoryBytes, node.memoryForJobs()), need: bookedMemory(&c.Holding), held: ofSteps(bookedMemory), format: quantity.FormatSize},
	}
}
