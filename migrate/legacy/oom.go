package legacy

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
)

// WatchOOM implements cgroup.Controller. Until it is stopped, OOM can also tell
// which level was hit. Stop it before the group is removed.
func (g *Group) WatchOOM(changed chan<- struct{}) (stop func(), err error) {
	memory, ok := g.member("memory")
	if !ok {
		return nil, fmt.Errorf("the memory controller is %w", cgroup.ErrUnsupported)
	}
	bell, err := registerEventfd(memory.Dir)
	if err != nil {
		return nil, err
	}
	alarms, err := alarmsUpFrom(memory)
	if err != nil {
		unix.Close(bell)
		return nil, err
	}
	g.mu.Lock()
	g.alarms = alarms
	g.mu.Unlock()

	ctx, cancel := context.WithCancel(context.Background())
	file := os.NewFile(uintptr(bell), "oom_control")
	go g.relay(ctx, file, changed)
	return func() {
		cancel()
		file.Close()
		g.mu.Lock()
		defer g.mu.Unlock()
		closeAlarms(g.alarms)
		g.alarms = nil
	}, nil
}

// relay passes on each OOM notification. The kernel sends the notification before it kills,
// and sends none afterwards. So relay then polls the kill counter for a while.
func (g *Group) relay(ctx context.Context, bell *os.File, changed chan<- struct{}) {
	const killDelay = 10 * time.Second
	announced, _ := g.oomKills()
	var count [8]byte
	for {
		if _, err := bell.Read(count[:]); err != nil {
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
	hits := g.hits()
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
		if reached, err := reachedLimit(dir, limit); err != nil {
			return cgroup.OOMReport{}, err
		} else if reached {
			report.Complete = false
		}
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

// hits returns the number of hits of each level's own limit. A notification reaches every
// descendant too, so each level's count is reduced by its parent's.
func (g *Group) hits() []uint64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	hits := make([]uint64, len(g.alarms))
	// The kernel notifies parents before children. Reading from child to parent therefore
	// never sees an event in the child without also seeing it in the parent.
	for i, level := range g.alarms {
		hits[i] = level.sinceStart()
		if i > 0 {
			hits[i-1] -= min(hits[i-1], hits[i])
		}
	}
	return hits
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
