package unified

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
)

// OOM implements cgroup.Controller. Kills come from the group's memory.events
// and each level's hits from its memory.events.local.
func (g *Group) OOM() (cgroup.OOMReport, error) {
	kills, err := g.oomKills()
	if err != nil {
		return cgroup.OOMReport{}, err
	}
	top := cgroup.Dir(g.hierarchy.Mountpoint)
	// Only the true root lacks cgroup.events. Above a namespace's root there may
	// be limits that we cannot see.
	report := cgroup.OOMReport{Kills: kills, Durable: true, Complete: !top.Has("cgroup.events")}
	for _, dir := range g.dir.Lineage(top) {
		events, err := dir.Counters("memory.events.local")
		if cgroup.Gone(err) {
			events, err = dir.Counters("memory.events")
		}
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
	return report, nil
}

func (g *Group) oomKills() (uint64, error) {
	events, err := g.dir.Counters("memory.events")
	if cgroup.Gone(err) {
		return 0, fmt.Errorf("%s is %w", g.dir.File("memory.events"), cgroup.ErrUnsupported)
	} else if err != nil {
		return 0, err
	}
	// Kernels from before memory.events.local count only locally, too.
	if !g.hierarchy.LocalEvents && g.dir.Has("memory.events.local") {
		return events["oom_kill"], nil
	}
	tree, err := g.dir.Tree()
	kills := events["oom_kill"]
	for _, dir := range tree {
		if dir != g.dir {
			below, err := dir.Counters("memory.events")
			if cgroup.Shortage(err) {
				return 0, err
			}
			kills += below["oom_kill"]
		}
	}
	return kills, err
}

// WatchOOM implements cgroup.Controller. It also fires while the group merely
// reclaims at its limit, up to a hundred times a second.
func (g *Group) WatchOOM(changed chan<- struct{}) (stop func(), err error) {
	return g.hierarchy.Watcher.watch(g.dir.File("memory.events"), unix.IN_MODIFY, changed)
}
