package systemd

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strconv"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/node/placement"
)

// RequestJobLimits implements placement.Driver.
func (d *Driver) RequestJobLimits(ctx context.Context, site placement.Site, limits cgroup.Limits) error {
	// For a slice that has gone, systemd would keep the limits for the next job of that id.
	if !d.tree.Node.Group(site.Main().Anchor()).Exists() {
		return errors.New("the job's scope has gone")
	} else if d.conn == nil {
		return noSystemd()
	}
	return d.conn.SetLimits(ctx, site.Slice, limits)
}

// EnforceJobLimit implements placement.Driver.
func (d *Driver) EnforceJobLimit(site placement.Site, r cgroup.Resource, limits cgroup.Limits) error {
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
	// The note comes first, so that the cap can be lifted whenever we are killed.
	if err := os.WriteFile(d.capFile, nil, 0o644); err != nil {
		return err
	}
	if err := d.conn.SetMemoryMax(ctx, placement.TopSlice, bytes); err != nil {
		return err
	}
	return errors.Join(os.WriteFile(d.capFile, []byte(wanted), 0o644), top.Confirm(cgroup.Memory, limits))
}
