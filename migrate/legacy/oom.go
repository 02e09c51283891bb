package legacy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/cgroup"
)

// WatchOOM implements cgroup.Controller. Until it is stopped, OOM can also tell
// which level was hit. Stop it before the group is removed.
func (g *Group) WatchOOM(changed chan<- struct{}) (stop func(), err error) {
	memory, ok := g.member("memory")
	if !ok {
		return nil, fmt.Errorf("the memory controller is %w", cgroup.ErrUnsupported)
	}
	bell, err := newBell(memory.Dir)
	if err != nil {
		return nil, err
	}
	// The parent of a step's payload is its scope. No other step shares that alarm, and a scope
	// seldom has a limit. So the alarm is left out when descriptors are scarce.
	above, skipsParent := memory.Dir.Lineage(cgroup.Dir(memory.Mountpoint))[1:], false
	if bell.scarce && len(above) > 0 {
		if limit, err := readMemoryLimit(above[0]); limit == nil && err == nil {
			above, skipsParent = above[1:], true
		}
	}
	alarms, err := setAlarms(memory, above)
	if err != nil {
		bell.file.Close()
		return nil, err
	}
	// Count from after the ancestors' alarms began, or a hit of theirs in between would be
	// blamed on this group's limit.
	bell.before = bell.total()
	g.mu.Lock()
	g.bell, g.alarms, g.skipsParent = bell, alarms, skipsParent
	g.mu.Unlock()

	ctx, cancel := context.WithCancel(context.Background())
	go g.relay(ctx, bell, changed)
	return func() {
		cancel()
		g.mu.Lock()
		defer g.mu.Unlock()
		bell.file.Close()
		closeAlarms(g.alarms)
		g.bell, g.alarms = nil, nil
	}, nil
}

// relay passes on each OOM notification. The kernel sends the notification before it kills,
// and sends none afterwards. So relay then polls the kill counter for a while.
func (g *Group) relay(ctx context.Context, bell *bell, changed chan<- struct{}) {
	const killDelay = 10 * time.Second
	announced, _ := g.oomKills()
	for seen := uint64(0); ; {
		var err error
		if seen, err = bell.await(seen); err != nil {
			return
		}
		cgroup.Notify(changed)
		following, cancel := context.WithTimeout(ctx, killDelay)
		_ = poll(following, func() (bool, error) {
			kills, err := g.oomKills()
			if kills > announced {
				announced = kills
				cgroup.Notify(changed)
			}
			if cgroup.Shortage(err) {
				return false, nil
			}
			return false, err
		})
		cancel()
	}
}

// OOM implements cgroup.Controller. Kills come from the oom_kill counter alone.
func (g *Group) OOM() (cgroup.OOMReport, error) {
	kills, err := g.oomKills()
	if err != nil {
		return cgroup.OOMReport{}, err
	}
	memory, _ := g.member("memory")
	lineage := memory.Dir.Lineage(cgroup.Dir(memory.Mountpoint))
	hits, skipsParent := g.hits()
	reached := make([]bool, len(lineage))
	report := cgroup.OOMReport{Kills: kills, Complete: true, Levels: make([]cgroup.OOMLevel, len(lineage))}
	for i, dir := range lineage {
		limit, err := readMemoryLimit(dir)
		if err != nil {
			return cgroup.OOMReport{}, err
		}
		report.Levels[i].Limit = limit
		if i < len(hits) {
			report.Levels[i].Hits = hits[i]
		}
		// The kernel skips the notification while an ancestor or descendant is out of memory
		// too. So the lack of a notification rules out only a limit that was never reached.
		if reached[i], err = reachedLimit(dir, limit); err != nil {
			return cgroup.OOMReport{}, err
		} else if reached[i] {
			report.Complete = false
		}
	}
	if skipsParent && reached[1] {
		attributeHits(&report.Levels[0], &report.Levels[1], reached[0])
	}
	if kills == 0 || !report.Complete {
		return report, nil
	}
	// We get no notification of a descendant's limit, so any such limit that was reached may
	// have caused the kill.
	err = memory.Dir.Walk(func(dir cgroup.Dir) error {
		limit, err := readMemoryLimit(dir)
		if err != nil {
			return err
		}
		reached, err := reachedLimit(dir, limit)
		report.Complete = report.Complete && !reached
		return err
	})
	return report, err
}

// reachedLimit reports whether a cgroup's peak usage came close to its limit. It uses the
// peak and not the count of failures, because some kernels do not count failures against the
// total of memory and swap.
func reachedLimit(dir cgroup.Dir, limit *uint64) (bool, error) {
	if limit == nil {
		return false, nil
	}
	peak, err := dir.ReadNumber("memory.max_usage_in_bytes")
	return peak == nil || *peak >= *limit-*limit/10, err
}

// attributeHits is for a parent that has no alarm, but that has been given a limit since and
// has reached it. The hits that were counted for the group may then be the parent's.
func attributeHits(own, parent *cgroup.OOMLevel, ownReached bool) {
	switch {
	case !ownReached:
		own.Hits, parent.Hits = 0, own.Hits
	case *own.Limit != *parent.Limit:
		own.Hits = 0 // Nothing tells whose they are.
	}
}

// hits returns the number of hits of each level's own limit. A notification reaches every
// descendant too, so each level's count is reduced by its parent's.
func (g *Group) hits() (hits []uint64, skipsParent bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.bell == nil {
		return nil, false
	}
	// The kernel notifies parents before children. Reading from child to parent therefore
	// never sees an event in the child without also seeing it in the parent.
	hits = append(hits, g.bell.total()-g.bell.before)
	for i, level := range g.alarms {
		hits = append(hits, level.sinceStart())
		hits[i] -= min(hits[i], hits[i+1])
	}
	if g.skipsParent {
		hits = slices.Insert(hits, 1, 0)
	}
	return hits, g.skipsParent
}

// oomKills adds up the kills in the whole subtree, because each kill is counted only in the
// victim's cgroup.
func (g *Group) oomKills() (uint64, error) {
	unsupported := fmt.Errorf("the oom_kill counter is %w", cgroup.ErrUnsupported)
	memory, ok := g.member("memory")
	if !ok {
		return 0, unsupported
	}
	kills, err := memory.Dir.Total("memory.oom_control", "oom_kill")
	if err != nil || kills == nil {
		return 0, cmp.Or(err, unsupported)
	}
	return *kills, nil
}
