package resources

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// A Lack is why a queued claim does not fit at present.
type Lack struct {
	// Resource is one of the Lacks constants, or empty if only Detail gives the reason.
	Resource string
	// Ceiling says that the claim is held back only by its owner's ceiling.
	Ceiling bool
	Detail  string
	Holders []*Holding
}

func everyHolding(*Holding) bool { return true }

// Fit returns what a queued claim would hold if it started now, or else what it lacks. It does
// not change the ledger.
func (l *Ledger) Fit(c Claim) (*Holding, *Lack) {
	all := l.visible(c, everyHolding)
	meters := l.meters(c)
	short := slices.IndexFunc(meters, func(m meter) bool { return m.isShort(all) })
	// Report a lack of devices in preference to one of CPUs or memory, since the job that frees
	// the devices frees those too.
	if short < 0 || !meters[short].ceiling {
		if _, err := l.assignGres(c); err != nil {
			return nil, &Lack{Resource: LacksGres, Detail: causeOf(err), Holders: l.deviceRivals(c)}
		}
	}
	if short >= 0 {
		m := meters[short]
		return nil, &Lack{Resource: m.resource, Ceiling: m.ceiling, Detail: m.describe(all), Holders: oldestFirst(m.holders(all))}
	}
	grant, err := l.grantNew(c)
	switch {
	case api.CodeOf(err) == api.TooMany:
		return nil, &Lack{Ceiling: true, Detail: err.Error()}
	case err != nil:
		return nil, &Lack{Resource: LacksCPUs, Detail: causeOf(err), Holders: l.cpuRivals(c)}
	}
	c.Limits, c.Gres = grant.Limits, grant.Gres
	return &c.Holding, nil
}

func causeOf(err error) string {
	if t, ok := errors.AsType[taken](err); ok {
		return t.problem
	}
	return err.Error()
}

// CheckFit refuses a queued claim that would not fit even if all others had ended.
func (l *Ledger) CheckFit(c Claim) error {
	idle := new(Ledger)
	if !c.isJob() {
		// The job and this step's ancestors will still be running when it starts, so they keep
		// their holdings.
		idle.Set(*l.holdings[c.JobKey])
		for h := l.holdings[c.booked().Parent]; h != nil && idle.holdings[h.Key] == nil; h = l.holdings[h.booked().Parent] {
			idle.Set(*h)
		}
	}
	all := idle.visible(c, everyHolding)
	for _, m := range idle.meters(c) {
		if m.isShort(all) {
			return api.Errorf(api.InvalidArgument, "it could never start: it needs %s, and %s has only %s to give; ask for less",
				m.format(m.need), m.of, m.format(m.capacity-min(m.capacity, m.used(all))))
		}
	}
	if _, err := idle.grantNew(c); api.CodeOf(err) == api.Taken {
		return api.Errorf(api.InvalidArgument, "it could never start, because the step that it is started from holds what it needs (%s); ask for less in one of them", causeOf(err))
	} else if err != nil {
		return err
	}
	return nil
}

// takesDevicesFrom reports whether a holding has something that a claim could use.
func (h *Holding) takesDevicesFrom(c Claim) bool {
	if h.isJob() != c.isJob() || (!c.isJob() && (h.JobKey != c.JobKey || h.Limits.Gres == nil)) {
		return false
	}
	held, request := gresOf([]*Holding{h}), limits.Gres(c.Request.Limits)
	return slices.ContainsFunc(c.Request.Node.Pool.Resources, func(r api.Resource) bool {
		free, _ := gres.Free(r, held)
		return free < r.Count && slices.ContainsFunc(request, func(item gres.Item) bool { return item.Matches(r) })
	})
}

func (l *Ledger) deviceRivals(c Claim) []*Holding {
	return l.holders(c, func(h *Holding) bool { return len(h.Gres) > 0 && h.takesDevicesFrom(c) })
}

// takesCPUsFrom reports whether a holding has CPUs that a claim could use.
func (h *Holding) takesCPUsFrom(c Claim) bool {
	cpus, _ := h.cpus()
	if c.Limits.CPUSet != nil {
		cpus = cpus.Intersect(limits.CPUSet(c.Limits))
	}
	return len(cpus) > 0 && asksForCPUs(c.Limits) && h.Key != c.JobKey
}

func (l *Ledger) cpuRivals(c Claim) []*Holding {
	return l.holders(c, func(h *Holding) bool { return h.takesCPUsFrom(c) })
}

// LeavesRoom reports whether starting the newcomer cannot delay a waiting claim, in whatever
// order the present holders end. That is so if there is enough for both of each resource that
// both need. What is certain to be freed before the waiting claim can start counts as
// available.
func (l *Ledger) LeavesRoom(newcomer *Holding, waiting Claim) bool {
	return l.leavesRoom(newcomer, waiting, func(meter) bool { return true })
}

// LeavesCPUsAndDevices is like LeavesRoom, for a newcomer that has not come through the queue.
// It considers only the CPUs and devices that the newcomer has explicitly asked for.
func (l *Ledger) LeavesCPUsAndDevices(newcomer *Holding, waiting Claim) bool {
	return l.leavesRoom(newcomer, waiting, func(m meter) bool { return m.resource == LacksCPUs && newcomer.booked().CPUs > 0 })
}

func (l *Ledger) leavesRoom(newcomer *Holding, waiting Claim, counts func(meter) bool) bool {
	if l.takesNamedThings(newcomer, waiting) {
		return false
	}
	all, meters := l.visible(waiting, everyHolding), l.meters(waiting)
	// Of each of these groups, at least one member must end before the claim can start.
	var awaited [][]*Holding
	for _, m := range meters {
		if m.isShort(all) {
			awaited = append(awaited, m.holders(all))
		}
	}
	if _, err := l.assignGres(waiting); err != nil {
		awaited = append(awaited, l.deviceRivals(waiting))
	}
	return !slices.ContainsFunc(meters, func(m meter) bool {
		var givenBack uint64
		for _, group := range awaited {
			if len(group) > 0 {
				givenBack = max(givenBack, m.held(slices.MinFunc(group, func(a, b *Holding) int { return cmp.Compare(m.held(a), m.held(b)) })))
			}
		}
		return counts(m) && m.held(newcomer) > 0 && m.used(all)+m.held(newcomer)+m.need > m.capacity+givenBack
	})
}

// takesNamedThings reports whether the newcomer takes particular devices or CPUs that the
// waiting claim needs. A meter cannot tell, because it only counts.
func (l *Ledger) takesNamedThings(newcomer *Holding, waiting Claim) bool {
	devices := len(newcomer.Gres) > 0 && newcomer.takesDevicesFrom(waiting)
	cpus := newcomer.takesCPUsFrom(waiting) && (waiting.Limits.CPUSet != nil || !waiting.isJob())
	if !devices && !cpus {
		return false
	}
	with := l.Clone()
	with.Set(*newcomer)
	_, errDevices := with.assignGres(waiting)
	_, errCPUs := with.assignCPUs(waiting, waiting.Limits)
	return (devices && errDevices != nil) || (cpus && errCPUs != nil)
}

// Ends lists, in order, the times by which the holdings with a time limit will have ended.
func (l *Ledger) Ends() (ends []time.Duration) {
	for _, h := range l.holdings {
		if !h.Empty && h.EndsBy != 0 {
			ends = append(ends, h.EndsBy)
		}
	}
	slices.Sort(ends)
	return slices.Compact(ends)
}

// Expire removes the holdings that will have ended by a given time, and returns the keys of the
// jobs among them.
func (l *Ledger) Expire(at time.Duration) (jobs []string) {
	ended := map[string]bool{}
	for _, h := range l.holders(Claim{}, func(h *Holding) bool { return h.isJob() && h.EndsBy != 0 && h.EndsBy <= at }) {
		jobs, ended[h.Key] = append(jobs, h.Key), true
	}
	l.removeAll(func(h *Holding) bool { return (h.EndsBy != 0 && h.EndsBy <= at) || ended[h.JobKey] })
	return jobs
}

// FitsBy returns the earliest time by which the holdings' time limits guarantee room for a
// claim, or 0 if they never do.
func (l *Ledger) FitsBy(c Claim) time.Duration {
	ends := l.Ends()
	first, _ := slices.BinarySearchFunc(ends, c, func(at time.Duration, c Claim) int {
		then := l.Clone()
		// If a step's job has ended by then, so has the step, and there is nothing to fit.
		if then.Expire(at); c.isJob() || then.holdings[c.JobKey] != nil {
			if _, lack := then.Fit(c); lack != nil {
				return -1
			}
		}
		return 1
	})
	if first == len(ends) {
		return 0
	}
	return ends[first]
}
