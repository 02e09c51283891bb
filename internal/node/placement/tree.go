package placement

import (
	"context"
	"errors"
	"fmt"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/migrate"
)

// A Tree does the work on cgroup directories that all drivers share.
type Tree struct {
	Node *migrate.Node
	// System is false for a user's own manager.
	System bool
}

// MakeStep makes a step's cgroups in a job that exists, and moves the anchor to its leaf.
func (t Tree) MakeStep(site Site, anchorPID int) error {
	scope := t.Node.Group(site.Whole())
	anchor := t.Node.Group(site.Anchor())
	for _, do := range []func() error{
		scope.Create,
		anchor.Create,
		func() error { return anchor.Add(anchorPID) },
		scope.EnableControllers,
		t.Node.Group(site.Payload()).Create,
	} {
		if err := do(); err != nil {
			return fmt.Errorf("make the step's cgroups: %w", err)
		}
	}
	return nil
}

// Add moves a process into the cgroup of a step's tasks.
func (t Tree) Add(site Site, pid int) error {
	tasks := t.Node.Group(site.Tasks())
	if site.Delegated {
		_ = tasks.Create() // The owner may have removed the cgroup. If it cannot be created again, the move fails.
	}
	return tasks.Add(pid)
}

// LimitScope writes limits on a step's scope. It goes on after one that fails.
func (t Tree) LimitScope(site Site, limits cgroup.Limits) (err error) {
	scope := t.Node.Group(site.Whole())
	for _, r := range cgroup.Resources() {
		if failure := scope.Set(r, limits); limits.Has(r) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

// own returns the directories of a site that stepmgr makes itself. For a main step, they
// include the job's slice.
func (t Tree) own(site Site) *migrate.Group {
	if site.IsMain() {
		return t.Node.Group(site.Root.Child(site.Slice))
	}
	return t.Node.Group(site.Root.Child(site.Slice).Child(site.Scope))
}

// Occupied reports whether any process is in the directories that Remove would remove.
func (t Tree) Occupied(site Site) (bool, error) {
	pids, err := t.own(site).Procs()
	return len(pids) > 0, err
}

// Remove removes the directories of a site that stepmgr made itself, once they are empty.
func (t Tree) Remove(ctx context.Context, site Site) error {
	group := t.own(site)
	// On cgroup v1, Remove waits by itself.
	if v2 := group.V2(); v2 != nil {
		if err := v2.WaitEmpty(ctx); err != nil {
			return err
		}
	}
	return group.Remove(ctx)
}

// Remedy implements Driver.Remedy for all drivers. forController is the driver's own remedy
// for a missing controller, or "" if it has none.
func (t Tree) Remedy(site Site, r cgroup.Resource, err error, forController string) string {
	switch {
	case !errors.Is(err, cgroup.ErrUnsupported):
		return "ask for no more than the cgroups above the job allow"
	case r == cgroup.Swap && t.Node.Group(site.Job).Controls(cgroup.Memory):
		return "boot the node with swapaccount=1"
	case forController != "":
		return forController
	case !t.System:
		return "your own manager has not been given it; ask an administrator to run stepmgr.service and add you to the stepmgr group"
	}
	return "\"stepmgr doctor\" tells how to enable it"
}
