package spank

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/hardware"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/migrate"
)

// place puts a step's tasks under the step's limits. For a job's first step, it also creates the job.
func (c Callback) place(ctx context.Context) error {
	if c.ID.Step == api.ExternStep {
		c.Tasks = placeholders(c.Stepd)
	}
	if err := checkCgroupPlugins(append([]int{c.Stepd}, c.Tasks...)); err != nil {
		return err
	}
	r, err := c.currentRun()
	if err != nil {
		return err
	}
	c.Job.GPUs = r.GPUs
	order, err := coreOrder(hardware.System())
	if err != nil {
		return err
	}
	ofJob, ofStep, err := c.limits(order)
	if err != nil {
		return err
	}
	spec := api.JobSpec{Key: r.Key, ID: jobID(c.ID.Job), Owner: strconv.FormatUint(uint64(c.UID), 10), Limits: ofJob}
	if _, err = c.Manager.CreateJob(ctx, spec); api.CodeOf(err) == api.Exists {
		// The job was requeued, and the epilog of its previous run could not reach the manager.
		if err = c.endRetiredRuns(ctx, c.ID.Job); err == nil {
			_, err = c.Manager.CreateJob(ctx, spec)
		}
	}
	if err != nil {
		return err
	}
	_, err = c.Manager.Enclose(ctx, api.Enclosure{
		Job: api.Target{ID: spec.ID, Key: r.Key}, Name: c.ID.Step, PIDs: c.Tasks, Supervisor: c.Stepd, Limits: ofStep,
	})
	return err
}

// turnOnOOMKillStep applies the user's --oom-kill-step. It runs inside a task, as the
// task's user, because Slurm does not reveal the flag any earlier.
func (c Callback) turnOnOOMKillStep(ctx context.Context) error {
	_, err := c.Manager.Update(ctx, c.step(), api.Limits{OOMKillStep: new(true)}, false)
	return err
}

// checkCgroupPlugins returns an error if Slurm's own cgroup plugins are on. It looks at
// the cgroups that the processes are in, because Slurm's configuration files may have
// changed since slurmd read them.
func checkCgroupPlugins(pids []int) error {
	for _, pid := range pids {
		at, err := migrate.Locate(pid)
		if err != nil {
			return fmt.Errorf("process %d has ended before it could be placed", pid)
		} else if placement.Enclosing(at).Slurm {
			return errors.New("Slurm's own cgroup plugins are on, and stepmgr takes nothing out of their cgroups; " + //nolint:staticcheck // It is a name.
				"set CgroupPlugin=disabled, proctrack/linuxproc and task/none, or take stepmgr out of plugstack.conf")
		}
	}
	return nil
}

// placeholders finds the "sleep" process that Slurm runs for an extern step, since Slurm
// does not tell a plugin its pid. Until its exec, that process is still named slurmstepd.
// Slurm 25.05 and later run no such process, so there the step begins empty.
func placeholders(stepd int) (pids []int) {
	entries, _ := os.ReadDir("/proc") // The step also works without its placeholder.
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == os.Getppid() {
			continue
		}
		if comm := proc.Comm(pid); comm != "sleep" && comm != "slurmstepd" {
			continue
		}
		if stat, err := proc.ReadStat(pid); err == nil && stat.Parent == stepd {
			pids = append(pids, pid)
		}
	}
	return pids
}
