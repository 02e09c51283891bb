// Package slurm places a job inside a job of Slurm that has Slurm's own cgroups:
//
//	slurmstepd.scope/job_7/               Slurm's job, with its limits
//	  step_0/user/                        one of Slurm's steps, with narrower limits
//	  stepmgr-slurm\x2d7\x2d0.slice/      our job for the callers in that step
//
// Our job is beside Slurm's step and not inside it, because Slurm fails a step for any
// OOM kill beneath it. So nothing that Slurm does to its step reaches our job by itself.
// The job gets a copy of the step's limits and device filter, and a guard passes on the
// step's suspension and its end.
package slurm

import (
	"context"
	"errors"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/internal/node/placement/direct"
	"github.com/stepmgr/stepmgr/scope"
)

// A Driver implements placement.Driver. Below the job's slice, it works like the direct driver.
type Driver struct {
	*direct.Driver
	tree    placement.Tree
	systemd *scope.Conn
}

// New returns a Driver. It needs systemd only to open a new job.
func New(tree placement.Tree, systemd *scope.Conn) *Driver {
	return &Driver{Driver: direct.New(tree), tree: tree, systemd: systemd}
}

// Open implements placement.Driver.
func (d *Driver) Open(ctx context.Context, site placement.Site, request placement.Request) (placement.Site, error) {
	if !site.IsMain() {
		return d.Driver.Open(ctx, site, request)
	}
	site.Job = site.Root.Child(site.Slice)
	// Start the guard first, so that a crash cannot leave a slice that nobody removes.
	err := startGuard(ctx, d.systemd, site, request.JobID)
	if err == nil {
		err = d.makeJob(site)
	}
	if err == nil {
		err = d.tree.MakeStep(site, request.Anchor)
	}
	// If Slurm's step has ended, the guard may have cleaned up before the slice was
	// created. Fail the start, so that undoing it removes the slice.
	if step := StepOf(d.tree.Node, site); step.Ended() {
		return site, step.errEnded()
	}
	return site, d.tree.BlameMemory(site, site.Root, request.JobID, err)
}

// makeJob creates the job's slice. It enables no controller in Slurm's own cgroup, so the
// job has only the controllers that Slurm's steps have.
func (d *Driver) makeJob(site placement.Site) error {
	job := d.tree.Node.Group(site.Job)
	if err := job.Create(); err != nil {
		return err
	} else if err := StepOf(d.tree.Node, site).copyDeviceFilter(job); err != nil {
		return err
	}
	return job.EnableControllers()
}

// Remedy implements placement.Driver.
func (d *Driver) Remedy(site placement.Site, r cgroup.Resource, err error) string {
	enable := "Slurm does not give its jobs that controller"
	if r == cgroup.Pids || r == cgroup.IO {
		enable += "; from Slurm 25.05, an administrator can add it with EnableExtraControllers in cgroup.conf"
	}
	return d.tree.Remedy(site, r, err, enable)
}

// Abandon implements placement.Driver.
func (d *Driver) Abandon(ctx context.Context, site placement.Site) error {
	err := d.Driver.Abandon(ctx, site)
	// The guard may have finished before the slice was created, so do its last task here.
	if step := StepOf(d.tree.Node, site); err == nil && site.IsMain() && step.Ended() {
		withTimeout, cancel := context.WithTimeout(ctx, managerTimeout)
		defer cancel()
		if err = step.finishRemovalOfJob(withTimeout); errors.Is(err, context.DeadlineExceeded) {
			err = nil // A wedged slurmstepd must not keep the job's id in use.
		}
	}
	return err
}

func (s Step) errEnded() error {
	return api.Errorf(api.WrongState, "Slurm's step %s has ended on this node, or its slurmstepd has died, so it takes nothing new; start another with srun or sbatch", s)
}
