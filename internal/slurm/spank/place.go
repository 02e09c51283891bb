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

// place puts a step's tasks under its limits, and makes the job if it is the first.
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
		// The job was requeued, and its last epilog found no manager.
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

// turnOnOOMKillStep runs in a task, as its user, because Slurm reveals the flag no earlier.
func (c Callback) turnOnOOMKillStep(ctx context.Context) error {
	_, err := c.Manager.Update(ctx, c.step(), api.Limits{OOMKillStep: new(true)}, false)
	return err
}

// checkCgroupPlugins goes by where Slurm has put the processes, whatever its files say now.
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

// placeholders finds the sleep that stands for an extern step, of which Slurm
// tells a plugin nothing. It has its parent's name until it execs. From Slurm 25.05
// there is none, and the step begins empty.
func placeholders(stepd int) (pids []int) {
	entries, _ := os.ReadDir("/proc") // The step is of use without it.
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
