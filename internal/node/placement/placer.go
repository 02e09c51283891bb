package placement

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/migrate"
	"github.com/stepmgr/stepmgr/scope"
)

// A Placer chooses the site of each job, and knows the driver of each site.
type Placer struct {
	Node *migrate.Node
	// Systemd is nil where there is none.
	Systemd *scope.Conn
	// System is false for a user's own manager.
	System bool
	// Drivers has a driver for each value of Site.Placement.
	Drivers map[string]Driver
}

// For returns the driver of a site.
func (p *Placer) For(site Site) Driver { return p.Drivers[site.Placement()] }

// PlanJob chooses the site of a new job, whose creator is at the given location.
func (p *Placer) PlanJob(id string, creator migrate.Location, placement string) (Site, error) {
	site := newSite(id)
	if placement == config.PlacementSystemd && p.Systemd == nil {
		return Site{}, CannotPlace(errors.New("the configuration says \"placement: systemd\", but no systemd is running; set it to auto"))
	}
	if p.Systemd != nil && placement != config.PlacementDirect {
		site.Systemd = true
		if p.System {
			site.Root = p.Node.BesideSystemd()
		}
		return site, nil
	}
	creator = maps.Clone(creator)
	for key, own := range creator {
		if path.Base(own) == VacatedLeaf {
			creator[key] = path.Dir(own)
		}
	}
	var err error
	if site.Root, err = p.Node.Writable(creator); err != nil {
		if !p.System {
			err = fmt.Errorf("%w; or get a systemd of your own, by logging in through ssh or with \"loginctl enable-linger\"", err)
		}
		return Site{}, CannotPlace(err)
	}
	return site, nil
}

// PlanJobInSlurm returns the site of a new job for one of Slurm's steps.
func (*Placer) PlanJobInSlurm(id string, step SlurmStep) Site {
	site := newSite(id)
	site.Root, site.Slurm = migrate.Location{"": step.Cgroup}.Parent(), &step
	return site
}

func newSite(id string) Site {
	return Site{Slice: scope.Name("slice", prefix, id), Scope: scope.Name("scope", prefix, id)}
}

// FindAnchor finds a site's anchor when its pid is not known. If there is none,
// the handle is that of a process that has gone.
func (p *Placer) FindAnchor(site Site) *proc.Handle {
	pids, _ := p.Node.Group(site.Anchor()).Procs()
	for _, pid := range pids {
		if handle, _, err := proc.Pin(pid); err == nil {
			return handle
		}
	}
	return proc.Open(proc.ID{})
}

// CPUUsage reads a step's CPU counters from the v1 hierarchies of Site.CPU. With wholeJob,
// it reads those of the job. A counter is nil unless it is known to be complete.
func (p *Placer) CPUUsage(site Site, wholeJob bool) cgroup.Usage {
	if site.CPU == nil {
		return cgroup.Usage{}
	}
	// systemd may remove an empty payload in these hierarchies, so the CPU time is read from
	// the scope.
	counted, throttled := site.CPU.Child(site.Scope), site.InCPU().Payload()
	if wholeJob {
		counted, throttled = site.CPU, site.CPU
	}
	usage := p.Node.Group(counted).Usage()
	if !site.CountsCPU(p.Node) {
		usage = cgroup.Usage{}
	}
	usage.CPUThrottledUSec = p.Node.Group(throttled).Usage().CPUThrottledUSec
	return usage
}

// WatchStops is [scope.Conn.WatchStops] where there is a systemd.
func (p *Placer) WatchStops(onStop scope.StopWatch) {
	if p.Systemd != nil {
		p.Systemd.WatchStops(onStop)
	}
}

// ReleaseTop stops the slice that holds all jobs, if nothing runs in it.
func (p *Placer) ReleaseTop(ctx context.Context) error {
	if p.Systemd == nil {
		return nil
	}
	if occupied, err := p.Systemd.Occupied(ctx, TopSlice); err != nil || occupied {
		return err
	}
	return p.Systemd.Stop(ctx, TopSlice)
}
