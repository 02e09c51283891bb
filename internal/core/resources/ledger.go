// Package resources keeps the ledger of who holds the node's CPUs, memory and
// devices, and decides requests against it and against each user's ceilings.
//
// The ledger is the one thing that jobs share. It is never saved: each job
// enters its holdings again when it is recovered.
package resources

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// MaxStateBytes bounds the saved state of one user's live steps. It does not apply to root.
const MaxStateBytes = 32 << 20

// A Holding is what one job or step holds. A job's holding has the key of its main step.
type Holding struct {
	Key, JobKey string
	// Name is the job's or the step's id.
	Name             string
	Owner, Requester uint32
	Began            time.Duration
	// Limits are the job's or step's own limits. During an update, it also holds the new ones
	// in Attempted.
	Limits    api.Limits
	Attempted *api.Limits
	Gres      []api.Resource
	// Booking is what the queue counts it as. It is nil for a step of an earlier release.
	Booking *Booking
	// EndsBy is when its time limit and its grace will be over, or 0 if that is not known.
	EndsBy time.Duration
	// Promised says that the queue has reserved the holding for a step that has not yet claimed
	// it.
	Promised bool
	// Closed says that the job takes no new steps at present.
	Closed bool
	// StateBytes is the approximate size of its saved state.
	StateBytes int
	// Empty says that it has no process left. Only its StateBytes still count.
	Empty bool
	// Announced says that it no longer counts as one of its owner's live steps.
	Announced bool
	// InSlurm says that its job has its resources from Slurm. Such a job takes nothing from
	// the node, and Slurm may give the same CPUs to another.
	InSlurm bool
}

func (h *Holding) isJob() bool { return h.Key == h.JobKey }

func (h *Holding) cpus() (cpus cgroup.CPUSet, exclusive bool) {
	cpus, exclusive = limits.Held(h.Limits)
	if h.Attempted != nil {
		more, alone := limits.Held(*h.Attempted)
		return cpus.Union(more), exclusive || alone
	}
	return cpus, exclusive
}

func (h *Holding) memory() uint64 {
	none := new(uint64(0))
	return max(*cmp.Or(h.Limits.MemoryBytes, none), *cmp.Or(cmp.Or(h.Attempted, &h.Limits).MemoryBytes, none))
}

// A Ledger's zero value is empty and ready. It is not safe for concurrent use.
type Ledger struct {
	holdings map[string]*Holding
	// owners has each owner's totals, so that a start need not add up all holdings.
	owners map[uint32]ownerTotals
}

// ownerTotals sum up one owner's holdings.
type ownerTotals struct{ liveSteps, stateBytes int }

// count adds a holding to its owner's totals, or with a sign of -1 takes it away.
func (l *Ledger) count(h *Holding, sign int) {
	totals := l.owners[h.Owner]
	if totals.stateBytes += sign * h.StateBytes; !h.Announced {
		totals.liveSteps += sign
	}
	if l.owners[h.Owner] = totals; totals == (ownerTotals{}) {
		delete(l.owners, h.Owner)
	}
}

// Set enters a holding, in place of the one with its key.
func (l *Ledger) Set(h Holding) {
	if l.holdings == nil {
		l.holdings, l.owners = map[string]*Holding{}, map[uint32]ownerTotals{}
	}
	l.Remove(h.Key)
	l.holdings[h.Key] = &h
	l.count(&h, 1)
}

// Remove takes a holding out, if it is there.
func (l *Ledger) Remove(key string) {
	if h := l.holdings[key]; h != nil {
		delete(l.holdings, key)
		l.count(h, -1)
	}
}

func (l *Ledger) removeAll(selected func(*Holding) bool) {
	for key, h := range l.holdings {
		if selected(h) {
			l.Remove(key)
		}
	}
}

// Promised reports whether a holding was set aside for a key, and has not been claimed.
func (l *Ledger) Promised(key string) bool { return l.holdings[key] != nil && l.holdings[key].Promised }

// Len counts the holdings.
func (l *Ledger) Len() int { return len(l.holdings) }

// Has reports whether there is a holding with a key.
func (l *Ledger) Has(key string) bool { return l.holdings[key] != nil }

// Open reports whether the job with a key takes new steps.
func (l *Ledger) Open(jobKey string) bool {
	return l.holdings[jobKey] != nil && !l.holdings[jobKey].Closed
}

// Clone returns a ledger that can be changed without changing this one.
func (l *Ledger) Clone() *Ledger { return &Ledger{maps.Clone(l.holdings), maps.Clone(l.owners)} }

// Without returns a clone that lacks the holdings of one owner.
func (l *Ledger) Without(owner uint32) *Ledger {
	rest := l.Clone()
	rest.removeAll(func(h *Holding) bool { return h.Owner == owner })
	return rest
}

// holders is like visible, but sorts the holdings, the oldest first.
func (l *Ledger) holders(c Claim, keep func(*Holding) bool) []*Holding {
	return oldestFirst(l.visible(c, keep))
}

func oldestFirst(holdings []*Holding) []*Holding {
	slices.SortFunc(holdings, func(a, b *Holding) int { return cmp.Or(cmp.Compare(a.Began, b.Began), cmp.Compare(a.Name, b.Name)) })
	return holdings
}

// visible lists, in no particular order, the holdings that keep selects and that may still have
// processes. A claim inside a Slurm job sees only the holdings of its own job. Any other claim,
// including the zero Claim, sees all holdings except those inside Slurm jobs.
func (l *Ledger) visible(c Claim, keep func(*Holding) bool) (found []*Holding) {
	inSlurm := c.Request.Node.InSlurm
	for _, h := range l.holdings {
		if !h.Empty && h.InSlurm == inSlurm && (!inSlurm || h.JobKey == c.JobKey) && keep(h) {
			found = append(found, h)
		}
	}
	return found
}

// A Claim asks for resources: for a new holding, or with Attempted set, for an update of one.
type Claim struct {
	Holding
	Request Request
}

// A Grant is a claim's limits with the CPUs filled in, and its devices.
type Grant struct {
	Limits api.Limits
	Gres   []api.Resource
}

// Reserve decides a claim, and enters all of it or nothing.
func (l *Ledger) Reserve(c Claim) (grant Grant, err error) {
	if c.Attempted != nil {
		grant, err = l.grantUpdate(c)
		c.Attempted = &grant.Limits
	} else if promise := l.holdings[c.Key]; promise != nil && promise.Promised {
		c.Limits.CPUs, c.Limits.CPUSet, c.Gres = promise.Limits.CPUs, promise.Limits.CPUSet, promise.Gres
		grant = Grant{c.Limits, c.Gres}
	} else {
		grant, err = l.grantNew(c)
		c.Limits, c.Gres = grant.Limits, grant.Gres
	}
	if err != nil {
		return Grant{}, err
	}
	l.Set(c.Holding)
	return grant, nil
}

func (l *Ledger) grantNew(c Claim) (grant Grant, err error) {
	steps, stateBytes := l.owners[c.Owner].liveSteps, l.owners[c.Owner].stateBytes
	switch {
	case steps >= c.Request.maxSteps:
		return grant, api.Errorf(api.TooMany, "user %d already has %d live steps; wait for some to end, or raise per_user.steps in the configuration", c.Owner, steps)
	case c.Requester != 0 && stateBytes+c.StateBytes > max(MaxStateBytes, c.Request.maxSteps*(8<<10)):
		return grant, api.Errorf(api.TooMany, "the live steps of user %d already take %s of the manager's state; wait for some to end, or use shorter commands and fewer tasks",
			c.Owner, quantity.FormatSize(uint64(stateBytes)))
	}
	if grant.Limits, err = l.assignCPUs(c, c.Limits); err != nil {
		return grant, err
	}
	if grant.Gres, err = l.assignGres(c); err != nil {
		return grant, err
	}
	return grant, l.checkCeilings(c, grant)
}

func (l *Ledger) grantUpdate(c Claim) (grant Grant, err error) {
	if grant.Limits = *c.Attempted; asksForCPUs(c.Request.Limits) {
		if grant.Limits, err = l.assignCPUs(c, grant.Limits); err != nil {
			return grant, err
		}
	}
	return grant, l.checkCeilings(c, grant)
}
