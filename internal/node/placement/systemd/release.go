package systemd

import (
	"context"
	"errors"

	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/migrate"
)

// unitOf returns the unit to stop when a step is released. For a main step, that is the
// job's slice.
func unitOf(site placement.Site) string {
	if site.IsMain() {
		return site.Slice
	}
	return site.Scope
}

// Release implements placement.Driver.
func (d *Driver) Release(ctx context.Context, site placement.Site) error {
	if err := d.tree.Remove(ctx, site); err != nil || d.conn == nil {
		return err
	}
	unit := unitOf(site)
	err := d.conn.Stop(ctx, unit)
	if err == nil || ctx.Err() != nil {
		return err
	}
	// systemd refuses to stop a frozen unit, although an empty scope ends by itself.
	if state, _ := d.conn.ActiveState(ctx, unit); state == "inactive" {
		return nil
	}
	_ = d.Thaw(ctx, site) // If the thaw fails, so does the stop.
	return d.conn.Stop(ctx, unit)
}

// Abandon implements placement.Driver.
func (d *Driver) Abandon(ctx context.Context, site placement.Site) error {
	if occupied, err := d.tree.Occupied(site); err != nil || occupied {
		return err
	}
	if d.conn != nil {
		if occupied, err := d.conn.Occupied(ctx, unitOf(site)); err != nil || occupied {
			return err
		}
	}
	return d.Release(ctx, site)
}

// Stopping implements placement.Driver.
func (d *Driver) Stopping(ctx context.Context, site placement.Site) bool {
	if d.conn == nil {
		return false
	}
	state, _ := d.conn.ActiveState(ctx, site.Scope)
	return state == "deactivating"
}

// AwaitStopping implements placement.Driver.
func (d *Driver) AwaitStopping(ctx context.Context, site placement.Site) bool {
	return d.conn != nil && d.conn.AwaitStopping(ctx, site.Scope)
}

// Thaw implements placement.Driver.
func (d *Driver) Thaw(ctx context.Context, site placement.Site) error {
	if d.conn == nil {
		return nil
	}
	var err error
	if site.IsMain() {
		err = d.thawUnit(ctx, site.Slice, site.Job)
	}
	return errors.Join(err, d.thawUnit(ctx, site.Scope, site.Job.Child(site.Scope)))
}

func (d *Driver) thawUnit(ctx context.Context, unit string, at migrate.Location) error {
	if frozen, err := d.tree.Node.Group(at).ReadFrozen(); !frozen {
		return err
	}
	return d.conn.Thaw(ctx, unit)
}
