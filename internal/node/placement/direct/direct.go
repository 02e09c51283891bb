// Package direct places a job in plain cgroups beneath the cgroup of its creator.
package direct

import (
	"context"
	"errors"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/migrate"
)

// A Driver implements placement.Driver without systemd.
type Driver struct{ tree placement.Tree }

// New returns a Driver.
func New(tree placement.Tree) *Driver { return &Driver{tree: tree} }

// Traits implements placement.Driver.
func (*Driver) Traits(placement.Site) placement.Traits { return placement.Traits{} }

// AllowedCPUs implements placement.Driver.
func (d *Driver) AllowedCPUs(_ context.Context, site placement.Site) (cgroup.CPUSet, error) {
	return d.tree.Node.Group(site.Root).AllowedCPUs()
}

// Open implements placement.Driver.
func (d *Driver) Open(_ context.Context, site placement.Site, request placement.Request) (placement.Site, error) {
	payer := site.Job
	if site.IsMain() {
		payer, site.Job = site.Root, site.Root.Child(site.Slice)
		var err error
		if site, err = d.makeJob(site, request); err != nil {
			return site, d.tree.BlameMemory(site, payer, request.JobID, err)
		}
	}
	return site, d.tree.BlameMemory(site, payer, request.JobID, d.tree.MakeStep(site, request.Anchor))
}

// makeJob makes the job's slice, and returns the site without the hierarchies that it does not need.
func (d *Driver) makeJob(site placement.Site, request placement.Request) (placement.Site, error) {
	node := d.tree.Node
	job := node.Group(site.Job)
	if empty, err := job.Empty(); cgroup.Shortage(err) {
		return site, err
	} else if !empty {
		return site, api.Errorf(api.Exists, "the cgroup %s holds processes that are not this job's; choose another id, or end them", site.Job.Path())
	}
	if err := enableControllers(node.Group(site.Root), request.Vacate); err != nil {
		return site, placement.CannotPlace(err)
	}
	// Create the v2 cgroup first, because only a cgroup below the root shows whether the
	// kernel counts CPU time on v2. Inside another job, such as a Slurm job, keep every hierarchy,
	// because that job may be tracked through any of them.
	if v2 := job.V2(); v2 != nil && v2.Create() == nil && v2.Dir().Has("cpu.stat") && placement.Enclosing(site.Root).Path == "" {
		forkedIn, _ := migrate.Locate(request.Anchor) // If that is not known, no hierarchy is left out.
		site.Root = node.WithoutRedundant(site.Root, forkedIn)
		site.Job = site.Root.Child(site.Slice)
		job = node.Group(site.Job)
	}
	if err := job.Create(); err != nil {
		return site, placement.CannotPlace(err)
	}
	return site, job.EnableControllers()
}

// enableControllers lets the jobs beneath a cgroup have limits, if the cgroup can pass controllers on.
func enableControllers(root *migrate.Group, vacate bool) error {
	err := root.EnableControllers()
	if errors.Is(err, cgroup.ErrUnsupported) && vacate {
		if err = root.Vacate(placement.VacatedLeaf); err == nil {
			err = root.EnableControllers()
		}
	}
	// Without controllers, a job can still be tracked and killed. Any limit is refused later,
	// when it is set.
	if errors.Is(err, cgroup.ErrUnsupported) {
		return nil
	}
	return err
}

// Add implements placement.Driver.
func (d *Driver) Add(_ context.Context, site placement.Site, pid int) error {
	return d.tree.Add(site, pid)
}

// SetStepLimit implements placement.Driver.
func (d *Driver) SetStepLimit(_ context.Context, site placement.Site, r cgroup.Resource, limits cgroup.Limits) error {
	return d.tree.Node.Group(site.Payload()).Set(r, limits)
}

// LimitScope implements placement.Driver.
func (d *Driver) LimitScope(_ context.Context, site placement.Site, limits cgroup.Limits) error {
	return d.tree.LimitScope(site, limits)
}

// RequestJobLimits implements placement.Driver. Nobody else owns the slice.
func (*Driver) RequestJobLimits(context.Context, placement.Site, cgroup.Limits) error { return nil }

// EnforceJobLimit implements placement.Driver.
func (d *Driver) EnforceJobLimit(site placement.Site, r cgroup.Resource, limits cgroup.Limits) error {
	return d.tree.Node.Group(site.Job).Set(r, limits)
}

// Remedy implements placement.Driver.
func (d *Driver) Remedy(site placement.Site, r cgroup.Resource, err error) string {
	var vacate string
	if d.tree.Node.Group(site.Root).Occupied() {
		vacate = "the cgroup " + site.Root.Path() + " holds processes, and so cannot pass controllers on; let stepmgr move them to a leaf with \"direct: {move_processes: true}\" in its configuration"
	}
	return d.tree.Remedy(site, r, err, vacate)
}

// CapMemory implements placement.Driver. No cgroup of stepmgr's is above all jobs.
func (*Driver) CapMemory(context.Context, placement.Site, *uint64) error { return nil }

// Release implements placement.Driver.
func (d *Driver) Release(ctx context.Context, site placement.Site) error {
	return d.tree.Remove(ctx, site)
}

// Abandon implements placement.Driver.
func (d *Driver) Abandon(ctx context.Context, site placement.Site) error {
	if occupied, err := d.tree.Occupied(site); err != nil || occupied {
		return err
	}
	return d.Release(ctx, site)
}

// Stopping implements placement.Driver. The job has no unit to stop.
func (*Driver) Stopping(context.Context, placement.Site) bool { return false }

// AwaitStopping implements placement.Driver.
func (*Driver) AwaitStopping(context.Context, placement.Site) bool { return false }

// Thaw implements placement.Driver. The job has no unit to freeze.
func (*Driver) Thaw(context.Context, placement.Site) error { return nil }
