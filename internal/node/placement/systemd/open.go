package systemd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/migrate"
	"github.com/stepmgr/stepmgr/scope"
)

// Open implements placement.Driver.
func (d *Driver) Open(ctx context.Context, site placement.Site, request placement.Request) (placement.Site, error) {
	if d.conn == nil {
		return site, noSystemd()
	}
	site, err := d.makeSite(ctx, site, request)
	if err != nil {
		return site, d.tree.BlameMemory(site, d.payer(site), request.JobID, err)
	}
	// On cgroup v1, systemd goes on without a hierarchy in which mkdir failed.
	if site.IsMain() && !d.tree.Node.Group(site.Job).Controls(cgroup.Memory) {
		return site, d.tree.RefuseIfFull(site, d.payer(site), request.JobID)
	}
	return site, nil
}

func (d *Driver) makeSite(ctx context.Context, site placement.Site, request placement.Request) (placement.Site, error) {
	made, err := d.startUnits(ctx, site, request)
	if err != nil {
		return site, err
	}
	if site.IsMain() {
		site.Job = site.Root.Child(site.Slice)
		maps.Copy(site.Job, made)
		if d.withholdsCPU(site, request.JobLimits) {
			site = d.splitOffCPU(site)
		}
		if err := d.tree.Node.Group(site.Root.Child(site.Slice)).Create(); err != nil {
			return site, err
		}
	}
	d.countCPU(ctx, site, request.Anchor)
	return site, d.tree.MakeStep(site, request.Anchor)
}

// startUnits returns the job's slice in the hierarchies where systemd made it.
func (d *Driver) startUnits(ctx context.Context, site placement.Site, request placement.Request) (migrate.Location, error) {
	unit := scope.Scope{
		Name:        site.Scope,
		Description: "stepmgr step " + request.StepID,
		Slice:       site.Slice,
		PID:         request.Anchor,
		Controllers: d.tree.Node.SystemdControllers(),
		StopTimeout: request.StopTimeout,
	}
	if d.withholdsCPU(site, request.JobLimits) {
		unit.Controllers, unit.OnlyControllers = d.tree.Node.SystemdControllersButCPU(), true
	}
	var slice *scope.Slice
	if site.IsMain() {
		slice = &scope.Slice{Name: site.Slice, Description: "stepmgr job " + request.JobID, Limits: withoutStackedDisks(request.JobLimits)}
	} else {
		// Otherwise a step that joins a job which has just ended would get an
		// implicit slice without limits.
		unit.Requisite = site.JobScope()
	}
	switch err := d.conn.StartScope(ctx, unit, slice); {
	case errors.Is(err, scope.ErrExists):
		return nil, api.Errorf(api.Exists, "systemd already has a unit %s or %s that is not this job's; choose another id, or stop it with systemctl", site.Scope, site.Slice)
	case errors.Is(err, context.DeadlineExceeded):
		return nil, explainTimeout(err)
	case err != nil:
		return nil, fmt.Errorf("%w; %w", err, placement.ErrNotMade)
	}
	at, err := migrate.Locate(request.Anchor)
	if err != nil {
		return nil, fmt.Errorf("find the new scope: %w", err)
	}
	maps.DeleteFunc(at, func(_, own string) bool { return path.Base(own) != site.Scope })
	if at, err = d.tree.Node.Writable(at); err != nil {
		return nil, placement.CannotPlace(err)
	}
	return at.Parent(), nil
}

func explainTimeout(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return api.Errorf(api.TimedOut, "%v; check it with \"systemctl status\", or allow longer with timeouts.start", err)
	}
	return err
}

// payer returns the cgroup that is charged for a new site, as far as it is known.
func (d *Driver) payer(site placement.Site) migrate.Location {
	switch {
	case !site.IsMain():
		return site.Job
	case !d.tree.System:
		return site.Root
	}
	top := migrate.Location{}
	for _, h := range d.tree.Node.Layout.Hierarchies {
		top[h.Key()] = "/" + placement.TopSlice
	}
	return top
}

// Add implements placement.Driver.
func (d *Driver) Add(ctx context.Context, site placement.Site, pid int) error {
	if d.conn != nil && d.tree.System && len(d.tree.Node.SystemdControllers()) > 0 {
		// systemd pulls a unit's processes back into these hierarchies whenever it rearranges
		// them, so only systemd can take a process from another unit without a race. If it
		// refuses, the direct move below is the best that can be done, and that move is
		// checked.
		_ = d.conn.Attach(ctx, site.Scope, "/"+site.TasksPath(), pid)
	}
	err := d.tree.Add(site, pid)
	if d.conn != nil && !d.tree.System && errors.Is(err, fs.ErrPermission) {
		// Only systemd may take a process out of a login session.
		return d.conn.Attach(ctx, site.Scope, "/"+site.TasksPath(), pid)
	} else if err == nil && site.CPU != nil {
		return d.addToCPU(site, pid)
	}
	return err
}
