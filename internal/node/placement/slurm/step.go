package slurm

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/stepd"
	"github.com/stepmgr/stepmgr/migrate"
)

// stepdPause is the pause between checks on a slurmstepd that is starting or exiting.
const stepdPause = 100 * time.Millisecond

// A Step is one of Slurm's steps on this node.
type Step struct {
	placement.SlurmStep
	node *migrate.Node
}

// StepOf returns the step that a site was made for.
func StepOf(node *migrate.Node, site placement.Site) Step { return Step{*site.Slurm, node} }

// ErrNotOwnedByRoot means that a cgroup is named like a Slurm step, but does not belong to root.
var ErrNotOwnedByRoot = errors.New("that job's cgroup does not belong to root")

// ErrNoFreezer means that Slurm suspends a step by sending signals to its processes, which
// we cannot detect.
var ErrNoFreezer = errors.New("Slurm does not use proctrack/cgroup, so \"scontrol suspend\" would miss a step") //nolint:staticcheck // It is a name.

// Find returns the live Slurm step whose cgroup has the given path.
func Find(ctx context.Context, node *migrate.Node, cgroupPath string) (Step, error) {
	s := Step{placement.SlurmStep{Cgroup: cgroupPath}, node}
	// Check the owner, because a user can create cgroups of any name in a subtree that is
	// delegated to them.
	for _, group := range []*migrate.Group{s.tasks(), node.Group(s.at()), s.job(), node.Group(s.at().Parent().Parent())} {
		var stat unix.Stat_t
		if group.V2() == nil || unix.Stat(string(group.V2().Dir()), &stat) != nil || stat.Uid != 0 {
			return s, ErrNotOwnedByRoot
		}
	}
	pids, err := node.Group(s.at().Child("slurm")).Procs()
	if err != nil {
		return s, err
	}
	s.Job, _ = strings.CutPrefix(path.Base(path.Dir(cgroupPath)), "job_")
	for _, p := range stepd.Among(ctx, pids) {
		stat, err := proc.ReadStat(p.PID)
		if err != nil {
			continue
		} else if p.TracksWithoutCgroups(ctx) {
			return s, ErrNoFreezer
		}
		// Take the job's number from slurmstepd, because the cgroup may be named by a SLUID instead.
		s.Job, s.Stepd = p.Job, stat.ID
		s.MayBeEmpty = s.Name() == api.ExternStep && len(s.children()) == 0
		return s, nil
	}
	return s, s.errEnded()
}

// Name is the step's number, or a word such as batch.
func (s Step) Name() string { return strings.TrimPrefix(path.Base(s.Cgroup), "step_") }

// String names the step as Slurm does.
func (s Step) String() string { return s.Job + "." + s.Name() }

// JobID is the id for our job beside the step.
func (s Step) JobID() string { return "slurm-" + s.Job + "-" + s.Name() }

func (s Step) at() migrate.Location { return migrate.Location{"": s.Cgroup} }
func (s Step) job() *migrate.Group  { return s.node.Group(s.at().Parent()) }

// tasks returns the cgroup of the step's tasks. It holds the step's limits, and Slurm
// freezes it to suspend the step.
func (s Step) tasks() *migrate.Group { return s.node.Group(s.at().Child("user")) }

// children lists the processes that slurmstepd has started in the step.
func (s Step) children() []int {
	inStep, _ := s.tasks().Procs() // If the cgroup cannot be read, report no children.
	return slices.DeleteFunc(proc.Children(s.Stepd.PID), func(pid int) bool { return !slices.Contains(inStep, pid) })
}

// Ended reports whether the step's processes have all gone, or its slurmstepd has.
func (s Step) Ended() bool {
	supervisor := proc.Open(s.Stepd)
	defer supervisor.Close()
	empty, _ := s.tasks().Empty() // An error, such as a shortage of descriptors, does not count as an end.
	return supervisor.Exited() || (empty && !s.MayBeEmpty)
}

// AwaitEnd returns once Ended is true, or with the context's error.
func (s Step) AwaitEnd(ctx context.Context) error {
	waiting, ended := context.WithCancel(ctx)
	defer ended()
	supervisor := proc.Open(s.Stepd)
	defer supervisor.Close()
	supervisor.AfterExit(waiting, ended)
	// If the wait fails, rely on the exit of slurmstepd, which follows a moment later.
	if s.MayBeEmpty || s.tasks().WaitEmpty(waiting) != nil {
		<-waiting.Done()
	}
	return ctx.Err()
}

// Suspended reports whether Slurm has asked for the step to be frozen.
func (s Step) Suspended() bool { return freezeRequest(s.tasks().V2().Dir()) == "1" }

// freezeRequest reads what was last written to cgroup.freeze. For a cgroup that has gone, it is "0".
func freezeRequest(dir cgroup.Dir) string {
	asked, _ := dir.Read("cgroup.freeze")
	return cmp.Or(asked, "0")
}

// finishRemovalOfJob removes the cgroup of Slurm's job if Slurm has left it behind. Slurm
// tries to remove it only once, when the job's last step ends, and that fails if our slice
// is still in it.
func (s Step) finishRemovalOfJob(ctx context.Context) error {
	dir := s.job().V2().Dir()
	// Another slurmstepd of the job may have just made the cgroup, and be about to add its step.
	mayNeedIt := func(p stepd.Process) bool { return p.Job == s.Job && p.PID != s.Stepd.PID }
	for {
		// A directory has two links, plus one for each child. If there is still a child,
		// whoever removes the last one will remove the job's cgroup.
		var stat unix.Stat_t
		if unix.Stat(string(dir), &stat) != nil || stat.Nlink > 2 {
			return nil
		} else if !slices.ContainsFunc(stepd.List(ctx), mayNeedIt) && ctx.Err() == nil {
			break
		}
		select {
		case <-time.After(stepdPause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	// EBUSY means that a new step has just been created in it.
	if err := unix.Rmdir(string(dir)); err != nil && !cgroup.Gone(err) && !errors.Is(err, unix.EBUSY) {
		return &fs.PathError{Op: "remove", Path: string(dir), Err: err}
	}
	return nil
}
