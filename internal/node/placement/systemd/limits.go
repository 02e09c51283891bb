package systemd

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/migrate"
)

// AllowedCPUs implements placement.Driver.
func (d *Driver) AllowedCPUs(ctx context.Context, site placement.Site) (cgroup.CPUSet, error) {
	if site.Job != nil {
		return d.tree.Node.Group(site.Job.Parent()).AllowedCPUs()
	} else if h, _ := d.tree.Node.Layout.Find("cpuset"); h.Version != 2 || d.tree.Node.Layout.Mode != migrate.Unified {
		return d.tree.Node.Group(site.Root).AllowedCPUs()
	}
	// The kernel learns of the slice's AllowedCPUs only when the slice starts.
	if top := d.top.Load(); top == nil || !top.Exists() {
		path, err := d.conn.ControlGroup(ctx, placement.TopSlice)
		if err != nil {
			return nil, explainTimeout(err)
		}
		d.top.Store(d.tree.Node.Group(migrate.Location{"": path}))
	}
	return d.top.Load().AllowedCPUs()
}

// SetStepLimit implements placement.Driver.
func (d *Driver) SetStepLimit(ctx context.Context, site placement.Site, r cgroup.Resource, limits cgroup.Limits) error {
	if r == cgroup.CPUQuota && site.CPU != nil {
		return d.setLateQuota(ctx, site, limits)
	}
	return d.tree.Node.Group(site.Payload()).Set(r, limits)
}

// LimitScope implements placement.Driver. It writes the limits directly first, since
// processes are already running. It then tells systemd, which would otherwise lift them at
// its next reload.
func (d *Driver) LimitScope(ctx context.Context, site placement.Site, limits cgroup.Limits) error {
	err := d.tree.LimitScope(site, limits)
	if d.conn == nil || !d.tree.Node.Group(site.Anchor()).Exists() {
		return err
	}
	return errors.Join(err, d.conn.SetLimits(ctx, site.Scope, withoutStackedDisks(limits)))
}

// RequestJobLimits implements placement.Driver.
func (d *Driver) RequestJobLimits(ctx context.Context, site placement.Site, limits cgroup.Limits) error {
	if err := d.checkSliceExists(site); err != nil {
		return err
	}
	return d.conn.SetLimits(ctx, site.Slice, withoutStackedDisks(limits))
}

// withoutStackedDisks drops the limits on volumes of LVM, LUKS and md, which EnforceJobLimit
// writes directly. systemd would limit the disk beneath such a volume instead, and so that
// disk's other volumes too.
func withoutStackedDisks(limits cgroup.Limits) cgroup.Limits {
	limits.IO = slices.DeleteFunc(slices.Clone(limits.IO), func(l cgroup.IOLimit) bool { return len(l.Disk.Beneath()) > 0 })
	return limits
}

// checkSliceExists must be called before a change of the slice's properties. If the slice
// has gone, systemd would keep the properties for the next job with that id.
func (d *Driver) checkSliceExists(site placement.Site) error {
	if !d.tree.Node.Group(site.Main().Anchor()).Exists() {
		return errors.New("the job's scope has gone")
	} else if d.conn == nil {
		return noSystemd()
	}
	return nil
}

// EnforceJobLimit implements placement.Driver.
func (d *Driver) EnforceJobLimit(site placement.Site, r cgroup.Resource, limits cgroup.Limits) error {
	if r == cgroup.CPUQuota && site.CPU != nil {
		site = site.InCPU()
	}
	return d.tree.Node.Group(site.Job).Confirm(r, limits)
}

// Remedy implements placement.Driver.
func (d *Driver) Remedy(site placement.Site, r cgroup.Resource, err error) string {
	return d.tree.Remedy(site, r, err, "")
}

// CapMemory implements placement.Driver.
func (d *Driver) CapMemory(ctx context.Context, site placement.Site, bytes *uint64) error {
	if d.conn == nil {
		return noSystemd()
	}
	d.capping.Lock()
	defer d.capping.Unlock()
	noted, err := os.ReadFile(d.capFile)
	if bytes == nil {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err := d.conn.SetMemoryMax(ctx, placement.TopSlice, nil); err != nil {
			return err
		}
		return os.Remove(d.capFile)
	}
	top, limits, wanted := d.tree.Node.Group(site.Job.Parent()), cgroup.Limits{Memory: bytes}, strconv.FormatUint(*bytes, 10)
	if string(noted) == wanted && top.Confirm(cgroup.Memory, limits) == nil {
		return nil
	}
	// Create capFile first. If the manager is killed at any later point, the next one then
	// knows that it may lift the cap.
	if err := os.WriteFile(d.capFile, nil, 0o644); err != nil {
		return err
	}
	if err := d.conn.SetMemoryMax(ctx, placement.TopSlice, bytes); err != nil {
		return err
	}
	return errors.Join(os.WriteFile(d.capFile, []byte(wanted), 0o644), top.Confirm(cgroup.Memory, limits))
}
