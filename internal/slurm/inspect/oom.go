package inspect

import (
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/oomd"
	"github.com/stepmgr/stepmgr/unified"
)

// readOOM goes by the kill counter alone. It is nil if the step has none.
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
	return blame(report)
}

// blame names a limit only if no other was hit. The levels are the step's user/,
// the step, the job, and what lies above.
func blame(report cgroup.OOMReport) *api.OOM {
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

// readV1OOM sums the leaves, since v1 counts a kill only where the victim was.
// It does not keep which limit was hit.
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
