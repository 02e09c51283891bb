package inspect

import (
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/oomd"
	"github.com/stepmgr/stepmgr/unified"
)

// readOOM reports a step's OOM kills, judging only by the kernel's kill counter. It
// returns nil if the step has no such counter.
func readOOM(places []place) *api.OOM {
	at := slices.IndexFunc(places, func(p place) bool { return slices.Contains(p.hierarchy.Controllers, "memory") })
	if at < 0 {
		return nil
	}
	p := places[at]
	if p.hierarchy.Version == 1 {
		return readV1OOM(p.dir)
	}
	h := unified.Hierarchy{Mountpoint: p.hierarchy.Mounts[0].Point, LocalEvents: p.hierarchy.LocalEvents}
	report, err := h.Group(p.dir.Child("user")).OOM()
	if err != nil {
		return nil
	}
	return attributeOOM(report)
}

// attributeOOM names the limit that caused the kills, but only if no other limit was hit
// too. The report's levels are the step's user/ cgroup, the step, the job, and then the
// cgroups above the job.
func attributeOOM(report cgroup.OOMReport) *api.OOM {
	oom := &api.OOM{Kills: report.Kills}
	if oom.Kills == 0 {
		return oom
	}
	oom.Cause = new(oomd.Unknown)
	causes, hit := []oomd.Cause{oomd.StepLimit, oomd.StepLimit, oomd.JobLimit, oomd.ParentLimit}, 0
	if report.Below.Hits > 0 {
		hit++
		oom.Cause, oom.LimitBytes = new(oomd.InnerLimit), report.Below.Limit
	}
	for i, level := range report.Levels {
		if level.Hits > 0 {
			hit++
			oom.Cause, oom.LimitBytes = &causes[min(i, len(causes)-1)], level.Limit
		}
	}
	if hit > 1 {
		oom.Cause, oom.LimitBytes = new(oomd.Unknown), nil
	} else if hit == 0 && report.Complete {
		oom.Cause = new(oomd.Node)
	}
	return oom
}

// readV1OOM sums the kills in the whole subtree, because cgroup v1 counts a kill only in
// the victim's own cgroup. v1 does not record which limit was hit, so the cause is
// unknown.
func readV1OOM(step cgroup.Dir) *api.OOM {
	kills, _ := step.Total("memory.oom_control", "oom_kill")
	if kills == nil {
		return nil
	}
	oom := &api.OOM{Kills: *kills}
	if oom.Kills > 0 {
		oom.Cause = new(oomd.Unknown)
	}
	return oom
}
