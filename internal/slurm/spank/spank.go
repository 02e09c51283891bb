// Package spank handles the jobs and steps that the SPANK plugin in packaging/slurm
// reports. The plugin starts a new process for each of Slurm's callbacks.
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

// Items are the facts that Slurm has given the plugin. Each callback has only some of them.
type Items struct {
	ID  inspect.ID
	UID uint32
	// Node is Slurm's name for this node.
	Node string
	// Stepd is the pid of the step's slurmstepd. Tasks are its children, which are waiting to exec.
	Stepd int
	Tasks []int
	// Statuses are those of the tasks that have exited. TaskCount is the number of the
	// step's tasks on this node.
	Statuses  []syscall.WaitStatus
	TaskCount int
	// Told is true if the user has already been told of an OOM kill in this step.
	Told bool

	Job, Step Allocation
	// OOMKillStep is the user's --oom-kill-step. At a task's exit, the plugin passes it
	// only for a step that spans several nodes. At a step's start, only a plugin from an
	// earlier release passes it.
	OOMKillStep bool
	// CanUnset is true if the plugin understands the order "unsetenv". A plugin from an
	// earlier release does not.
	CanUnset bool
}

// An Allocation is a job's or a step's share of this node, in Slurm's terms.
type Allocation struct {
	MemoryMiB uint64
	// Cores and GPUs are lists of Slurm's own numbers for the cores and the cards.
	Cores, GPUs string
}

// A Callback answers one call from the plugin.
type Callback struct {
	Items
	Manager *client.Client
	// Timeout limits the wait for the manager. It applies a second time to the wait for
	// Slurm's commands.
	Timeout time.Duration
	// Runs is the directory in which the prolog saves each run for the later callbacks.
	Runs string
	// Reply receives the orders for the plugin, one on each line: "say TEXT", "setenv
	// NAME=VALUE", "unsetenv NAME", "fail-job", "kill-step" or "fail-prolog".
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
