package placement

import (
	"context"
	"errors"

	"github.com/stepmgr/stepmgr/cgroup"
)

// RequestJobLimits tells systemd, if it owns the slice, about the job's new
// limits. Follow it with EnforceJobLimit.
func (p *Placer) RequestJobLimits(ctx context.Context, site Site, limits cgroup.Limits) error {
	if !site.Systemd {
		return nil
	}
	// For a slice that has gone, systemd would keep the limits for the next job of that id.
	if !p.Node.Group(site.Job.Child(site.jobScope()).Child(anchorLeaf)).Exists() {
		return errors.New("the job's scope has gone")
	}
	return p.Systemd.SetLimits(ctx, site.Slice, limits)
}

// EnforceJobLimit makes sure that the kernel has the job's limit on r.
func (p *Placer) EnforceJobLimit(site Site, r cgroup.Resource, limits cgroup.Limits) error {
	if site.Systemd {
		return p.Node.Group(site.Job).Confirm(r, limits)
	}
	return p.Node.Group(site.Job).Set(r, limits)
}

// Remedy says what would make a limit enforceable at a site where it failed with err.
func (p *Placer) Remedy(site Site, r cgroup.Resource, err error) string {
	switch {
	case !errors.Is(err, cgroup.ErrUnsupported):
		return "ask for no more than the cgroups above the job allow"
	case r == cgroup.Swap && p.Node.Group(site.Job).Controls(cgroup.Memory):
		return "boot the node with swapaccount=1"
	case !site.Systemd && p.Node.Group(site.Root).Occupied():
		return "the cgroup " + site.Root.Path() + " holds processes, and so cannot pass controllers on; let stepmgr move them to a leaf with \"direct: {move_processes: true}\" in its configuration"
	case !p.System:
		return "your own manager has not been given it; ask an administrator to run stepmgr.service and add you to the stepmgr group"
	}
	return "\"stepmgr doctor\" tells how to enable it"
}
