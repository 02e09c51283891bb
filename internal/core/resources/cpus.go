package resources

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

const theNode = "the node"

func cpusOf(holdings []*Holding) (all cgroup.CPUSet) {
	for _, h := range holdings {
		cpus, _ := h.cpus()
		all = all.Union(cpus)
	}
	return all
}

// cpuHolders is like holders, but leaves out the holdings that have no CPUs, which are usually
// most of them.
func (l *Ledger) cpuHolders(c Claim, keep func(*Holding) bool) []*Holding {
	return l.holders(c, func(h *Holding) bool { return (h.Limits.CPUSet != nil || h.Attempted != nil) && keep(h) })
}

// assignCPUs fills in which CPUs the claimed limits get.
func (l *Ledger) assignCPUs(c Claim, own api.Limits) (api.Limits, error) {
	node := c.Request.Node
	if !asksForCPUs(own) {
		switch {
		case c.isJob() && c.Request.needsCPUs:
			return own, api.Errorf(api.InvalidArgument, "--cpus 0: with defaults.cpus in the configuration, every job has CPUs of its own; ask for 1 or more")
		case !c.isJob() || len(node.ReservedCPUs) == 0:
			return own, nil
		case len(node.usableCPUs()) == 0:
			return own, api.Errorf(api.InvalidArgument, "reserved.cpus keeps every CPU that jobs could use for the system; leave some for jobs in the configuration")
		}
		return limits.WithSharedCPUs(own, node.usableCPUs()), nil
	}
	offer, where, rivals := l.cpusOnOffer(c)
	// A request that needs a forbidden CPU is granted here. It fails later as a limit that
	// cannot be enforced, so that --best-effort applies to it.
	forbidden := node.ForbiddenCPUs.Minus(node.ReservedCPUs)
	if own.CPUSet != nil {
		wanted := limits.CPUSet(own)
		if outside := wanted.Minus(offer).Minus(forbidden); len(outside) > 0 {
			return own, api.Errorf(api.InvalidArgument, "--cpuset: CPU %s is reserved for the system; choose from %s", outside, offer)
		}
		rivals = slices.DeleteFunc(rivals, func(h *Holding) bool { _, exclusive := h.cpus(); return !exclusive && !c.Request.Queued })
		if held := wanted.Intersect(cpusOf(rivals)); len(held) > 0 {
			return own, takenBy("--cpuset: CPU "+held.String()+" is taken", namesOfHolders(rivals, held))
		}
		return own, nil
	}
	count := int(*own.CPUs)
	if where == theNode && count > len(offer) && count <= len(offer.Union(forbidden)) {
		offer = offer.Union(forbidden)
	}
	free := offer.Minus(cpusOf(rivals))
	if count > len(offer) {
		return own, api.Errorf(api.InvalidArgument, "--cpus %d is more than the %d that %s has to give; ask for fewer", count, len(offer), where)
	} else if count > len(free) {
		return own, takenBy(fmt.Sprintf("--cpus %d: %s has %d of %d free", count, where, len(free), len(offer)), namesOfHolders(rivals, offer))
	}
	// An update keeps as many of its CPUs as it can, beginning with those that the job's steps
	// use.
	current, _ := limits.Held(c.Limits)
	ofSteps := cpusOf(l.cpuHolders(c, func(h *Holding) bool { return h.JobKey == c.Key && !h.isJob() }))
	own.CPUSet = new(node.Topology.Choose(free, count, ofSteps, current).String())
	return own, nil
}

// cpusOnOffer returns the CPUs that a claim may choose from, whether they are the node's or the
// job's, and the holdings that compete for them. If a job has no CPUs of its own, its steps
// choose from the node's.
func (l *Ledger) cpusOnOffer(c Claim) (offer cgroup.CPUSet, where string, rivals []*Holding) {
	if offer = c.Request.Node.usableCPUs(); c.isJob() {
		return offer, theNode, l.cpuHolders(c, func(h *Holding) bool { return h.JobKey != c.Key })
	}
	job := l.holdings[c.JobKey]
	if held, exclusive := limits.Held(job.Limits); len(held) > 0 {
		// Unless the job has them to itself, other jobs may have named the same CPUs.
		return held.Minus(c.Request.Node.ForbiddenCPUs), "the job", l.cpuHolders(c, func(h *Holding) bool { return h.Key != c.Key && h != job && (!exclusive || h.JobKey == c.JobKey) })
	}
	if job.Limits.CPUSet != nil {
		offer = offer.Intersect(limits.CPUSet(job.Limits))
	}
	return offer, theNode, l.cpuHolders(c, func(h *Holding) bool { return h.Key != c.Key })
}

// namesOfHolders names the holdings that have any of the CPUs. If a job is named, its steps are
// left out.
func namesOfHolders(holdings []*Holding, cpus cgroup.CPUSet) (names []string) {
	named := map[string]bool{}
	// A job is older than its steps, and so comes first.
	for _, h := range holdings {
		if held, _ := h.cpus(); len(held.Intersect(cpus)) > 0 && !named[h.JobKey] {
			named[h.Key], names = true, append(names, h.Name)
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
	return taken{problem, api.Errorf(api.Taken, "%s; held by %s. Ask for less, or wait for it with \"stepmgr submit\" or \"stepmgr run --queue\"", problem, list)}
}

// A taken is the error for resources that others hold. problem is the cause without the remedy,
// which is shown as the reason why a queued job waits.
type taken struct {
	problem string
	refusal error
}

func (t taken) Error() string { return t.refusal.Error() }
func (t taken) Unwrap() error { return t.refusal }
