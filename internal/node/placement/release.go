package placement

import (
	"context"
	"errors"

	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/migrate"
)

// extent returns the unit that goes with the step, and the directories of it
// that we made ourselves. A main step takes the job's slice along.
func (s Site) extent() (unit string, own migrate.Location) {
	if s.isMain() {
		return s.Slice, s.Root.Child(s.Slice)
	}
	return s.Scope, s.Root.Child(s.Slice).Child(s.Scope)
}

// Release removes a site whose processes, the anchor included, have all exited.
// It can be repeated.
func (p *Placer) Release(ctx context.Context, site Site) error {
	unit, own := site.extent()
	group := p.Node.Group(own)
	if err := group.WaitEmpty(ctx); err != nil {
		return err
	}
	if err := group.Remove(ctx); err != nil {
		return err
	}
	if !site.Systemd || p.Systemd == nil {
		return nil
	}
	err := p.Systemd.Stop(ctx, unit)
	if err == nil || ctx.Err() != nil {
		return err
	}
	// systemd refuses to stop a frozen unit, although an empty scope ends by itself.
	if state, _ := p.Systemd.ActiveState(ctx, unit); state == "inactive" {
		return nil
	}
	_ = p.Thaw(ctx, site) // The stop tells whether it helped.
	return p.Systemd.Stop(ctx, unit)
}

// Abandon removes what a failed start may have made of a site. If other
// processes are there, the name was somebody else's, and nothing is touched.
func (p *Placer) Abandon(ctx context.Context, site Site) error {
	unit, own := site.extent()
	if pids, err := p.Node.Group(own).Procs(); err != nil || len(pids) > 0 {
		return err
	}
	if site.Systemd && p.Systemd != nil {
		if occupied, err := p.Systemd.Occupied(ctx, unit); err != nil || occupied {
			return err
		}
	}
	return p.Release(ctx, site)
}

// FindAnchor finds a site's anchor when its pid is not known. If there is none,
// the handle is that of a process that has gone.
func (p *Placer) FindAnchor(site Site) *proc.Handle {
	pids, _ := p.Node.Group(site.Job.Child(site.Scope).Child(anchorLeaf)).Procs()
	for _, pid := range pids {
		if handle, _, err := proc.Pin(pid); err == nil {
			return handle
		}
	}
	return proc.Open(proc.ID{})
}

// Stopping reports whether systemd is stopping the step's scope.
func (p *Placer) Stopping(ctx context.Context, site Site) bool {
	if !site.Systemd || p.Systemd == nil {
		return false
	}
	state, _ := p.Systemd.ActiveState(ctx, site.Scope)
	return state == "deactivating"
}

// Thaw undoes "systemctl freeze" on the step's scope, and for a main step on the slice.
func (p *Placer) Thaw(ctx context.Context, site Site) error {
	if !site.Systemd || p.Systemd == nil {
		return nil
	}
	var err error
	if site.isMain() && p.Node.Group(site.Job).Frozen() {
		err = p.Systemd.Thaw(ctx, site.Slice)
	}
	if p.Node.Group(site.Job.Child(site.Scope)).Frozen() {
		err = errors.Join(err, p.Systemd.Thaw(ctx, site.Scope))
	}
	return err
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
