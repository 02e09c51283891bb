package limits

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
)

const (
	// MinMemory is the lowest limit on memory.
	MinMemory = 1 << 20
	maxBytes  = 1 << 60
	maxQuota  = 100 * 8192
	// MaxPids is the kernel's highest value for pids.max.
	MaxPids = 4 << 20
	// maxListBytes bounds the lists that become part of a step's saved state.
	maxListBytes = 16 << 10
	maxUSec      = uint64(quantity.MaxDuration / time.Microsecond)
)

func invalid(format string, args ...any) error {
	return api.Errorf(api.InvalidArgument, format, args...)
}

// Check refuses a request that is wrong in itself, or names CPUs that are not online.
func Check(request api.Limits, online cgroup.CPUSet) error {
	above := func(value *uint64, most uint64) bool { return value != nil && *value > most }
	switch memory, swap := request.MemoryBytes, request.SwapBytes; {
	case above(memory, 0) && *memory < MinMemory:
		return invalid("--mem: no program runs in %s; ask for 1M or more", quantity.FormatSize(*memory))
	case above(memory, maxBytes):
		return invalid("--mem: %d bytes is more than any machine has; 0 means no limit", *memory)
	case above(swap, maxBytes) && *swap != api.UnlimitedSwap:
		return invalid("--swap: %d bytes is more than any machine has; ask for less, or for unlimited", *swap)
	case above(request.CPUQuotaPercent, maxQuota):
		return invalid("--cpu-quota: %d%% is more than any machine has; 100 is one CPU, and 0 means no limit", *request.CPUQuotaPercent)
	case above(request.Pids, MaxPids):
		return invalid("--pids: the kernel allows at most %d; 0 means no limit", MaxPids)
	case above(request.TimeUSec, maxUSec), above(request.GraceUSec, maxUSec), above(request.StuckAfterUSec, maxUSec), above(request.WaitStragglersUSec, maxUSec):
		return invalid("--time, --grace, --stuck-after and --wait-stragglers may be at most 20 years; check the unit")
	case request.StuckAfterUSec != nil && *request.StuckAfterUSec == 0:
		return invalid("--stuck-after: even SIGKILL takes a moment; give a duration such as 60s")
	case request.CPUs != nil && request.CPUSet != nil:
		return invalid("--cpus has stepmgr choose the CPUs, and --cpuset names them; give only one")
	case above(request.CPUs, uint64(len(online))):
		return invalid("--cpus: this node has only %d online; ask for fewer", len(online))
	}
	if err := cmp.Or(checkEnding(request), checkContainment(request)); err != nil {
		return err
	}
	if len(*cmp.Or(request.IOMax, new(""))) > maxListBytes || len(*cmp.Or(request.Gres, new(""))) > maxListBytes {
		return invalid("--io-max and --gres may each be at most %d bytes long; name fewer disks or resources", maxListBytes)
	}
	if _, err := cgroup.ParseIOLimits(*cmp.Or(request.IOMax, new(""))); err != nil {
		return invalid("--io-max: %v", err)
	}
	if _, err := gres.ParseRequest(*cmp.Or(request.Gres, new(gres.None))); err != nil {
		return invalid("--gres: %v", err)
	}
	if request.CPUSet == nil {
		return nil
	}
	set, err := cgroup.ParseCPUSet(*request.CPUSet)
	if err != nil {
		return invalid("--cpuset: %v", err)
	} else if len(set) == 0 {
		return invalid("--cpuset: the list is empty; write one such as 0-3,8")
	} else if missing := set.Minus(online); len(missing) > 0 {
		return invalid("--cpuset: this node has no CPU %s online; choose from %s", missing, online)
	}
	return nil
}

// checkEnding checks --on-oom and --signal.
func checkEnding(request api.Limits) error {
	const lastSignal = 64
	if action := request.OnOOM; action != nil && !slices.Contains(OOMActions(), *action) {
		return invalid("--on-oom: %.80q is not an action; give continue, term or kill", *action)
	}
	switch warning := request.Signal; {
	case warning == nil || warning.Number == 0:
	case warning.Number < 0 || warning.Number > lastSignal:
		return invalid("--signal: there is no signal %d; give a number from 1 to %d", warning.Number, lastSignal)
	case warning.BeforeUSec > maxUSec:
		return invalid("--signal may come at most 20 years before the time limit; check the unit")
	}
	return nil
}

// OOMActions lists the values of --on-oom.
func OOMActions() []api.OOMAction { return []api.OOMAction{api.OOMContinue, api.OOMTerm, api.OOMKill} }

// A ceiling is one numeric limit.
type ceiling struct {
	flag   string
	value  func(api.Limits) *uint64
	format func(uint64) string
}

func ceilings() []ceiling {
	return []ceiling{
		{"mem", func(l api.Limits) *uint64 { return l.MemoryBytes }, quantity.FormatSize},
		{"swap", swap, quantity.FormatSize},
		{"cpu-quota", func(l api.Limits) *uint64 { return l.CPUQuotaPercent }, func(n uint64) string { return fmt.Sprintf("%d%%", n) }},
		{"pids", func(l api.Limits) *uint64 { return l.Pids }, func(n uint64) string { return strconv.FormatUint(n, 10) }},
		{"time", func(l api.Limits) *uint64 { return l.TimeUSec }, func(n uint64) string { return quantity.FormatDuration(quantity.Duration(&n)) }},
	}
}

// Number returns the limit on memory, swap, CPU time or pids, and how to write such a number. It is 0 if l has none.
func Number(l api.Limits, r cgroup.Resource) (value uint64, format func(uint64) string) {
	all := ceilings()
	c := all[slices.IndexFunc(all, func(c ceiling) bool { return c.flag == string(r) })]
	return *cmp.Or(c.value(l), new(uint64(0))), c.format
}

// Within refuses a request that asks for more than the job has.
func Within(request, job api.Limits) error {
	return within(request, job, "ask for less, or have the job raised with \"stepmgr update\"")
}

// WithinSlurmStep is Within for a job that has the limits of a step of Slurm.
func WithinSlurmStep(request, job api.Limits) error {
	return within(request, job, "that is what Slurm gives this step on this node, so ask for less, or ask Slurm for more")
}

func within(request, job api.Limits, remedy string) error {
	for _, c := range ceilings() {
		if asked, has := c.value(request), c.value(job); asked != nil && has != nil && *asked > *has {
			return invalid("--%s %s is more than the job's %s; %s", c.flag, c.format(*asked), c.format(*has), remedy)
		}
	}
	if request.SwapBytes != nil && swap(request) == nil && swap(job) != nil {
		return invalid("--swap unlimited is more than the job's %s; %s", quantity.FormatSize(*swap(job)), remedy)
	}
	if outside := CPUSet(request).Minus(CPUSet(job)); job.CPUSet != nil && len(outside) > 0 {
		return invalid("--cpuset: CPU %s is not among the job's %s; choose from those", outside, *job.CPUSet)
	}
	for _, asked := range disks(request) {
		for rate, has := range disks(job).On(asked.Disk).Rates {
			if has != 0 && asked.Rates[rate] > has {
				return invalid("--io-max %s=%d is more than the job's %d; %s", cgroup.IORate(rate), asked.Rates[rate], has, remedy)
			}
		}
	}
	return nil
}

// Exceeded names a flag whose value in asked is higher than its value in most, or returns "".
func Exceeded(asked, most api.Limits) string {
	count := ceiling{flag: cpusFlag, value: func(l api.Limits) *uint64 { return l.CPUs }}
	for _, c := range append(ceilings(), count) {
		if have, allowed := c.value(asked), c.value(most); c.flag != "swap" && have != nil && allowed != nil && *have > *allowed {
			return c.flag
		}
	}
	return ""
}

// Consistent refuses effective limits that contradict each other or the number of tasks.
func Consistent(effective api.Limits, tasks int) error {
	if effective.SwapBytes != nil && effective.MemoryBytes == nil {
		return invalid("--swap is on top of a memory limit, and there is none; give --mem too")
	}
	if effective.Pids != nil && uint64(tasks) > *effective.Pids {
		return invalid("%d tasks do not fit in --pids %d; raise it, or run fewer", tasks, *effective.Pids)
	}
	return nil
}

// Raised names a flag that allows more in next than in old, or returns "".
func Raised(old, next api.Limits) string {
	for _, c := range ceilings() {
		if was, now := c.value(old), c.value(next); was != nil && (now == nil || *now > *was) {
			return c.flag
		}
	}
	switch {
	case next.CPUs != nil && *next.CPUs > *cmp.Or(old.CPUs, new(uint64(0))):
		return cpusFlag
	case !slices.Equal(disks(next).Lesser(disks(old)), disks(next)):
		return string(cgroup.IO)
	case old.CPUSet != nil && (next.CPUSet == nil || len(CPUSet(next).Minus(CPUSet(old))) > 0):
		return "cpuset"
	case old.GraceUSec != nil && quantity.Duration(next.GraceUSec) > quantity.Duration(old.GraceUSec):
		return "grace"
	case old.StuckAfterUSec != nil && quantity.Duration(next.StuckAfterUSec) > quantity.Duration(old.StuckAfterUSec):
		return "stuck-after"
	case StragglerWait(next) > StragglerWait(old):
		return "wait-stragglers"
	case KillsStep(old) && !KillsStep(next):
		return "oom-kill-step"
	case TermsStep(old) && !TermsStep(next) && !KillsStep(next):
		return "on-oom"
	}
	return ""
}

// defaultStragglerWait is the most that working stragglers get without --wait-stragglers.
const defaultStragglerWait = 30 * time.Second

// StragglerWait returns the most time that processes may outlive a step's tasks.
func StragglerWait(l api.Limits) time.Duration {
	return quantity.Duration(cmp.Or(l.WaitStragglersUSec, quantity.USec(defaultStragglerWait)))
}

// KillsStep reports whether one OOM kill ends the whole step.
func KillsStep(l api.Limits) bool { return l.OOMKillStep != nil && *l.OOMKillStep }

// TermsStep reports whether one OOM kill ends the whole step with its grace.
func TermsStep(l api.Limits) bool { return l.OnOOM != nil && *l.OnOOM == api.OOMTerm && !KillsStep(l) }
