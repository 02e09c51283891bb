// Package spank decides what becomes of the jobs and steps that the SPANK plugin
// in packaging/slurm reports. Each of Slurm's callbacks is a process of its own.
package spank

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"syscall"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/slurm/inspect"
)

// Items are what Slurm has told the plugin. Each callback knows only some.
type Items struct {
	ID  inspect.ID
	UID uint32
	// Node is Slurm's name for this node.
	Node string
	// Stepd is the step's slurmstepd, and Tasks are its children that wait to exec.
	Stepd int
	Tasks []int
	// Statuses are those of the tasks that have exited, of TaskCount on this node.
	Statuses  []syscall.WaitStatus
	TaskCount int
	// Told says that the user has heard of an OOM kill in this step.
	Told bool

	Job, Step Allocation
	// OOMKillStep is the user's --oom-kill-step. At a task's exit it is given only for a step
	// of several nodes. Only a plugin of an earlier release gives it at the step's start.
	OOMKillStep bool
	// CanUnset says that the plugin knows the order "unsetenv". One that was built for an earlier release does not.
	CanUnset bool
}

// An Allocation is a job's or a step's share of this node, in Slurm's terms.
type Allocation struct {
	MemoryMiB uint64
	// Cores lists Slurm's own numbers for cores, and GPUs its indexes for cards.
	Cores, GPUs string
}

// A Callback answers one call from the plugin.
type Callback struct {
	Items
	Manager *client.Client
	// Timeout bounds the wait for the manager, and then that for Slurm's commands.
	Timeout time.Duration
	// Runs is the directory for what the prolog passes on.
	Runs string
	// Reply takes the plugin's orders, a line each: "say TEXT", "setenv NAME=VALUE", "unsetenv NAME",
	// "fail-job", "kill-step" or "fail-prolog".
	Reply io.Writer
}

// Run carries out the callback of that name.
func (c Callback) Run(ctx context.Context, name string) error {
	if name == "check-manager" {
		return c.checkManager(ctx, commandsBeside(c.Stepd))
	}
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	err := c.runBounded(ctx, name)
	if err != nil && ctx.Err() != nil {
		return c.noAnswer()
	}
	return err
}

func (c Callback) noAnswer() error {
	return fmt.Errorf("the manager has not answered within %s; see \"systemctl status stepmgr\"", c.Timeout)
}

func (c Callback) runBounded(ctx context.Context, name string) error {
	switch name {
	case "prolog":
		return c.prolog()
	case "place":
		return c.place(ctx)
	case "oom-kill-step":
		return c.turnOnOOMKillStep(ctx)
	case "environment":
		return c.nameGPUs(ctx)
	case "task-exit":
		return c.taskExit(ctx)
	case "extern-exit":
		return c.externExit(ctx)
	case "epilog":
		return c.epilog(ctx)
	}
	return fmt.Errorf("unknown callback %.40q; build the plugin from this release of stepmgr", name)
}

// numbered is false for the steps batch, extern and interactive.
func (i Items) numbered() bool {
	_, err := strconv.Atoi(i.ID.Step)
	return err == nil
}

func jobID(slurmJob string) string { return "slurm-" + slurmJob }

func (c Callback) step() api.Target { return api.Target{ID: jobID(c.ID.Job) + "." + c.ID.Step} }

func (c Callback) order(verb, text string) { fmt.Fprintln(c.Reply, verb, safetext.Line(text)) }
