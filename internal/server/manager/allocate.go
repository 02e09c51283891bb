package manager

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
	"github.com/stepmgr/stepmgr/internal/node/store"
)

// Who holds what is never kept apart from the steps' own saved state, so it
// survives a crash with them, and ends exactly when a step is empty.
// m.mu must be held throughout this file.

// name is the step's id, or the job's for a main step.
func (s *step) name() string { return strings.TrimSuffix(s.Record.ID, "."+api.MainStep) }

// holders lists the steps, among those given, that keep selects and that may still have processes.
func holders(steps map[string]*step, keep func(*step) bool) []*step {
	return slices.DeleteFunc(slices.Collect(maps.Values(steps)), func(s *step) bool { return s.Phase == store.Finished || !keep(s) })
}

// heldCPUs includes those of an update that is under way.
func (s *step) heldCPUs() (cpus cgroup.CPUSet, exclusive bool) {
	cpus, exclusive = limits.Held(s.Own)
	if s.Attempted != nil {
		more, alone := limits.Held(*s.Attempted)
		return cpus.Union(more), exclusive || alone
	}
	return cpus, exclusive
}

func allHeldCPUs(steps []*step) (all cgroup.CPUSet) {
	for _, s := range steps {
		cpus, _ := s.heldCPUs()
		all = all.Union(cpus)
	}
	return all
}

// assignCPUs completes own limits whose request has changed their CPUs. j is nil
// for a new job, and self for anything new.
func (m *Manager) assignCPUs(t terms, own api.Limits, j *job, self *step) (api.Limits, error) {
	isJob := j == nil || self == j.main
	if !asksForCPUs(own) {
		if isJob && t.needsCPUs {
			return own, api.Errorf(api.InvalidArgument, "--cpus 0: with defaults.cpus in the configuration, every job has CPUs of its own; ask for 1 or more")
		}
		if isJob && len(t.reserved) > 0 {
			if len(t.usable) == 0 {
				return own, api.Errorf(api.InvalidArgument, "reserved.cpus keeps every CPU for the system; leave some for jobs in the configuration")
			}
			return limits.WithSharedCPUs(own, t.usable), nil
		}
		return own, nil
	}
	offer, where, rivals := m.cpusOnOffer(t, j, self)
	if own.CPUSet != nil {
		wanted := limits.CPUSet(own)
		if outside := wanted.Minus(offer); len(outside) > 0 {
			return own, api.Errorf(api.InvalidArgument, "--cpuset: CPU %s is reserved for the system; choose from %s", outside, offer)
		}
		rivals = slices.DeleteFunc(rivals, func(s *step) bool { _, exclusive := s.heldCPUs(); return !exclusive })
		if taken := wanted.Intersect(allHeldCPUs(rivals)); len(taken) > 0 {
			return own, takenBy("--cpuset: CPU "+taken.String()+" is taken", holdersOf(rivals, taken))
		}
		return own, nil
	}
	count, free := int(*own.CPUs), offer.Minus(allHeldCPUs(rivals))
	if count > len(offer) {
		return own, api.Errorf(api.InvalidArgument, "--cpus %d is more than the %d that %s has to give; ask for fewer", count, len(offer), where)
	} else if count > len(free) {
		return own, takenBy(fmt.Sprintf("--cpus %d: %s has %d of %d free", count, where, len(free), len(offer)), holdersOf(rivals, offer))
	}
	// An update keeps the CPUs that it can, and first those of the job's steps.
	var below, current cgroup.CPUSet
	if self != nil {
		current, _ = self.heldCPUs()
		below = allHeldCPUs(holders(j.steps, func(s *step) bool { return isJob && s != self }))
	}
	own.CPUSet = new(t.topology.Choose(free, count, below, current).String())
	return own, nil
}

// cpusOnOffer returns what a request chooses from, whose that is, and who else
// does. The steps of a job without CPUs of its own take from the node's.
func (m *Manager) cpusOnOffer(t terms, j *job, self *step) (offer cgroup.CPUSet, where string, rivals []*step) {
	if j == nil || self == j.main {
		return t.usable, "the node", holders(m.steps, func(s *step) bool { return s.job != j })
	}
	if held, exclusive := limits.Held(j.main.Own); exclusive {
		return held, "the job", holders(j.steps, func(s *step) bool { return s != self && !s.isMain() })
	} else if len(held) > 0 {
		// Other jobs may have named the same CPUs.
		return held, "the job", holders(m.steps, func(s *step) bool { return s != self && s != j.main })
	}
	if offer = t.usable; j.main.Own.CPUSet != nil {
		offer = offer.Intersect(limits.CPUSet(j.main.Own))
	}
	return offer, "the node", holders(m.steps, func(s *step) bool { return s != self })
}

// holdersOf names those who hold any of the CPUs, and a job in place of its steps.
func holdersOf(steps []*step, cpus cgroup.CPUSet) (names []string) {
	holds := func(s *step) bool { held, _ := s.heldCPUs(); return len(held.Intersect(cpus)) > 0 }
	for _, s := range steps {
		if holds(s) && (s.isMain() || !holds(s.job.main) || !slices.Contains(steps, s.job.main)) {
			names = append(names, s.name())
		}
	}
	slices.Sort(names)
	return names
}

func takenBy(problem string, names []string) error {
	const shown = 8
	list := strings.Join(names[:min(len(names), shown)], ", ")
	if len(names) > shown {
		list += fmt.Sprintf(" and %d more", len(names)-shown)
	}
	return api.Errorf(api.Taken, "%s; held by %s. Nothing queues: ask for less, or again once \"stepmgr node\" shows enough free", problem, list)
}

func holdings(steps []*step) (held []gres.Holding) {
	for _, s := range steps {
		for _, resource := range s.Record.Gres {
			held = append(held, gres.Holding{Holder: s.name(), Resource: resource})
		}
	}
	return held
}

// assignGres picks the resources of a new job, or of a new step in j.
func (m *Manager) assignGres(t terms, j *job, requester uint32) ([]api.Resource, error) {
	request := limits.Gres(t.request)
	switch {
	case j != nil && t.request.Gres == nil:
		return j.main.Record.Gres, nil
	case len(request) == 0:
		return []api.Resource{}, nil
	}
	if fault := t.pool.Fault(request); fault != nil {
		return nil, api.Errorf(api.Unenforceable, "%v; load its driver, or correct gres in the configuration", fault)
	}
	offer, where, rivals := t.pool.Resources, "the node", holders(m.steps, (*step).isMain)
	remedy := "\"stepmgr node\" shows the pool, which gres in the configuration defines"
	if j != nil {
		offer, where, remedy = j.main.Record.Gres, "the job", "a step takes from what its job was given with --gres"
		rivals = holders(j.steps, func(s *step) bool { return !s.isMain() && s.Own.Gres != nil })
	} else if !m.placer.System {
		where, remedy = "your own manager", "ask an administrator to run stepmgr.service and add you to the stepmgr group"
	}
	// Whoever names the devices of two holders has decided that they share them.
	rivals = slices.DeleteFunc(rivals, func(s *step) bool {
		return s.Requester == requester && request.Named() && limits.Gres(s.Own).Named()
	})
	taken, err := gres.Take(offer, holdings(rivals), request)
	short, _ := errors.AsType[gres.Shortage](err)
	switch {
	case err == nil:
		return taken, nil
	case len(short.Holders) > 0:
		return nil, takenBy(fmt.Sprintf("--gres %s: %s has %d of %d free", short.Item, where, short.Free, short.Total), short.Holders)
	case short.Total > 0:
		return nil, api.Errorf(api.InvalidArgument, "--gres %s is more than %s can give, even with nothing held; %s", request, where, remedy)
	}
	has := "none at all"
	if kinds := gres.Kinds(offer); len(kinds) > 0 {
		has = "only " + strings.Join(kinds, ", ")
	}
	return nil, api.Errorf(api.InvalidArgument, "--gres %s: %s has %s; %s", short.Item, where, has, remedy)
}

// allocate gives a new job, or a new step of j, its CPUs and resources.
func (m *Manager) allocate(t terms, saved *store.Step, j *job) (err error) {
	if saved.Own, err = m.assignCPUs(t, saved.Own, j, nil); err != nil {
		return err
	}
	if saved.Record.Gres, err = m.assignGres(t, j, saved.Requester); err != nil {
		return err
	}
	if j != nil {
		return m.checkCPUCeiling(t, saved.Own, nil)
	}
	return m.checkCeilings(t, saved.Own, saved.Record.Gres, nil)
}
