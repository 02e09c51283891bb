package manager

import (
	"cmp"
	"context"
	"os"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/resources/cores"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
	"github.com/stepmgr/stepmgr/internal/node/hardware"
	"github.com/stepmgr/stepmgr/internal/node/placement"
)

// A purpose is what limits are asked for.
type purpose int

const (
	forNewJob purpose = iota
	forNewStep
	forJobUpdate
	forStepUpdate
)

// terms are a checked request for limits, with all that it takes to decide on it
// under the manager's lock.
type terms struct {
	// request has the defaults and the memory rule applied.
	request api.Limits
	// asked is what must fit in the job: request without the swap that the rule adds.
	asked api.Limits
	owner uint32
	// ceilings is empty for root, who may give a user more.
	ceilings api.Limits
	// needsCPUs forbids a job without CPUs of its own, and does not bind root either.
	needsCPUs bool

	// usable are the online CPUs that are not reserved. They and the topology are
	// read only if the request needs them.
	usable, reserved cgroup.CPUSet
	topology         cores.Topology
	// memoryCap is the memory that is not reserved, or nil if none is.
	memoryCap *uint64
	// pool is empty for an update, which cannot change resources.
	pool gres.Pool
}

func (m *Manager) readTerms(ctx context.Context, c Caller, owner uint32, request api.Limits, what purpose) (terms, error) {
	settings := m.Settings()
	policy, err := m.logins.Policy(ctx, settings, owner)
	if err != nil {
		return terms{}, err
	}
	t := terms{owner: owner, reserved: settings.ReservedCPUs}
	if !c.root() {
		t.ceilings, t.needsCPUs = policy.Ceilings, policy.Defaults.CPUs != nil
		if t.ceilings.TimeUSec != nil {
			// A job can go on working all through its grace.
			t.ceilings.GraceUSec = quantity.USec(settings.Grace)
		}
	}
	if what == forNewJob {
		request = withDefaults(request, policy.Defaults, t.ceilings)
	}
	if err := t.readCPUs(request); err != nil {
		return terms{}, err
	}
	if err := checkDisks(request); err != nil {
		return terms{}, err
	}
	rule, physical := settings.Memory, physicalMemory()
	rule.NodeMemory = cmp.Or(rule.NodeMemory, physical)
	t.request = rule.Apply(request, what == forNewJob || what == forJobUpdate)
	if t.asked = t.request; request.SwapBytes == nil {
		t.asked.SwapBytes = nil
	}
	if reserved := settings.ReservedMemory; reserved > 0 {
		t.memoryCap = new(physical - min(reserved, physical))
		if most := *t.memoryCap; most < limits.MinMemory || *cmp.Or(request.MemoryBytes, &most) > most {
			return terms{}, api.Errorf(api.InvalidArgument, "--mem: the node has %s for jobs, after the %s that reserved.memory keeps for the system; ask for less", quantity.FormatSize(most), quantity.FormatSize(reserved))
		}
	}
	if what == forNewJob || what == forNewStep {
		t.pool = gres.Survey(settings.Gres, cgroup.StatDevice)
	}
	return t, nil
}

// withDefaults completes a new job's request. A ceiling that is for each job
// also serves as its default.
func withDefaults(request, defaults, ceilings api.Limits) api.Limits {
	request.MemoryBytes = cmp.Or(request.MemoryBytes, defaults.MemoryBytes, new(uint64(0)))
	request.Pids = cmp.Or(request.Pids, defaults.Pids, ceilings.Pids)
	request.TimeUSec = cmp.Or(request.TimeUSec, defaults.TimeUSec, ceilings.TimeUSec)
	if request.CPUSet == nil {
		request.CPUs = cmp.Or(request.CPUs, defaults.CPUs)
	}
	return request
}

// readCPUs also checks the request, which takes knowing the CPUs.
func (t *terms) readCPUs(request api.Limits) (err error) {
	var online cgroup.CPUSet
	if asksForCPUs(request) || len(t.reserved) > 0 {
		if online, err = hardware.OnlineCPUs(hardware.System()); err != nil {
			return err
		}
	}
	t.usable = online.Minus(t.reserved)
	if err = limits.Check(request, online); err == nil && request.CPUs != nil {
		t.topology, err = hardware.Topology(hardware.System(), online)
	}
	return err
}

// capped keeps reserved.memory from a job that has no slice above it to do so.
func (t terms) capped(own api.Limits, site placement.Site) api.Limits {
	if !site.Systemd {
		own.MemoryBytes = cmp.Or(own.MemoryBytes, t.memoryCap)
	}
	return own
}

// checkDisks refuses numbers that are no disk's, which systemd would accept and ignore.
func checkDisks(request api.Limits) error {
	for _, limit := range limits.Kernel(request).IO {
		if _, err := os.Stat("/sys/dev/block/" + limit.Disk.String() + "/queue"); err != nil {
			return api.Errorf(api.InvalidArgument, "--io-max: %s is not a whole disk of this node; name one that lsblk lists", limit.Disk)
		}
	}
	return nil
}

func asksForCPUs(request api.Limits) bool { return request.CPUs != nil || request.CPUSet != nil }

func sysinfo() (info unix.Sysinfo_t) {
	_ = unix.Sysinfo(&info) // It fails only for a bad pointer.
	return info
}

func physicalMemory() uint64 {
	info := sysinfo()
	return info.Totalram * uint64(info.Unit)
}

func nodeHasSwap() bool { return sysinfo().Totalswap > 0 }
