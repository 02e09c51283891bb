package unified

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
)

// OOM implements cgroup.Controller. Kills come from the group's memory.events
// and each level's hits from its memory.events.local.
func (g *Group) OOM() (cgroup.OOMReport, error) {
	kills, hits, err := g.oomTotals()
	if err != nil {
		return cgroup.OOMReport{}, err
	}
	top := cgroup.Dir(g.hierarchy.Mountpoint)
	// Only the true root lacks cgroup.events. Above a namespace's root there may
	// be limits that we cannot see.
	report := cgroup.OOMReport{Kills: kills, Durable: true, Complete: !top.Has("cgroup.events")}
	for _, dir := range g.dir.Lineage(top) {
		events, err := localEvents(dir)
		if cgroup.Shortage(err) {
			return cgroup.OOMReport{}, err
		} else if err != nil && dir != top {
			report.Complete = false
		}
		level := cgroup.OOMLevel{Hits: events["oom"]}
		if level.Hits > 0 {
			if level.Limit, err = dir.ReadNumber("memory.max"); err != nil {
				return cgroup.OOMReport{}, err
			}
		}
		report.Levels = append(report.Levels, level)
	}
	// The total was read before the levels, so a hit that happens in between is never blamed
	// on a descendant.
	if report.Below.Hits = hits - min(hits, report.Levels[0].Hits); report.Below.Hits > 0 {
		report.Below.Limit, err = g.limitHitBelow()
	}
	return report, err
}

func (g *Group) limitHitBelow() (limit *uint64, err error) {
	err = g.dir.Walk(func(dir cgroup.Dir) (err error) {
		if limit != nil || dir == g.dir {
			return nil
		}
		if events, _ := localEvents(dir); events["oom"] > 0 {
			limit, err = dir.ReadNumber("memory.max")
		}
		return err
	})
	return limit, err
}

// localEvents reads the memory events of one cgroup, without those of its descendants. On
// kernels that lack memory.events.local, memory.events has those local counts.
func localEvents(dir cgroup.Dir) (cgroup.Counters, error) {
	events, err := dir.Counters("memory.events.local")
	if cgroup.Gone(err) {
		return dir.Counters("memory.events")
	}
	return events, err
}

// oomTotals counts the kills and the hits of limits in the group and its descendants.
func (g *Group) oomTotals() (kills, hits uint64, err error) {
	events, err := g.dir.Counters("memory.events")
	if cgroup.Gone(err) {
		return 0, 0, fmt.Errorf("%s is %w", g.dir.File("memory.events"), cgroup.ErrUnsupported)
	} else if err != nil || (!g.hierarchy.LocalEvents && g.dir.Has("memory.events.local")) {
		return events["oom_kill"], events["oom"], err
	}
	err = g.dir.Walk(func(dir cgroup.Dir) error {
		events, err := dir.Counters("memory.events")
		if kills, hits = kills+events["oom_kill"], hits+events["oom"]; cgroup.Shortage(err) {
			return err
		}
		return nil
	})
	return kills, hits, err
}

// WatchOOM implements cgroup.Controller. It also fires while the group merely
// reclaims at its limit, up to a hundred times a second.
func (g *Group) WatchOOM(changed chan<- struct{}) (stop func(), err error) {
	return g.hierarchy.Watcher.watch(g.dir.File("memory.events"), unix.IN_MODIFY, changed)
}
