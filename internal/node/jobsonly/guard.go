package jobsonly

import (
	"log/slog"
	"sync"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/node/hardware"
	"github.com/stepmgr/stepmgr/migrate"
)

// A Guard keeps the filters up to date with the settings and with the node's devices. The
// filters remain in force after the Guard's process has exited.
type Guard struct {
	paths  paths.Paths
	layout migrate.Layout
	log    *slog.Logger

	mu sync.Mutex
	// entries is nil while no filter is wanted.
	entries []gres.Entry
	top     cgroup.Dir
	// watch is nil while no filter is wanted, or if no inotify instance was available.
	watch *creationWatch
}

// NewGuard returns a guard that does nothing until it is configured.
func NewGuard(p paths.Paths, layout migrate.Layout, log *slog.Logger) *Guard {
	return &Guard{paths: p, layout: layout, log: log}
}

// Configure applies the settings, and replaces any filters that this or an earlier manager
// has attached. It only logs a failure, since jobs can run without the filters.
func (g *Guard) Configure(settings config.Config) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.watch != nil {
		g.watch.close()
	}
	g.entries, g.watch = nil, nil
	if !Wanted(settings) {
		g.remove()
	} else if obstacle := FindObstacle(settings, g.paths, g.layout); obstacle != nil {
		g.log.Warn(obstacle.String())
		g.remove()
	} else if top, found := systemdTop(g.paths, g.layout); !found {
		g.log.Error("jobs_only is not in force, because no mount of cgroup v2 shows systemd's slices")
	} else {
		g.entries, g.top = settings.Gres, top
		var err error
		if g.watch, err = newCreationWatch(g.fileCreated); err != nil {
			g.log.Error(lateDevicesMissed, "error", err)
		}
		g.apply()
	}
}

const lateDevicesMissed = "jobs_only will cover a device that appears later only after a reload"

func (g *Guard) remove() {
	if err := Remove(g.paths, g.layout); err != nil {
		g.log.Error("the device filters of jobs_only may still be in force; reload to try again", "error", err)
	}
}

func (g *Guard) fileCreated() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.entries != nil {
		g.apply()
	}
}

// apply attaches the filters. It adds the watches before it looks for devices, so that it
// cannot miss a device that appears in between. g.mu must be held.
func (g *Guard) apply() {
	if g.watch != nil {
		// Watch the top cgroup too, because a slice that is restarted gets a new cgroup
		// without the filter.
		if err := g.watch.add(append(deviceDirectories(g.entries), string(g.top))); err != nil {
			g.log.Error(lateDevicesMissed, "error", err)
		}
	}
	if err := deny(g.top, rulesFor(hardware.Pool(g.entries).JobsOnlyFiles)); err != nil {
		g.log.Error("jobs_only is not in force, so users may open the devices outside jobs; reload to try again", "error", err)
	}
}
