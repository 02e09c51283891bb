package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/migrate/legacy"
	"github.com/stepmgr/stepmgr/unified"
)

// A Group is one set of processes across all of a node's hierarchies. It tracks,
// kills, freezes and waits on v2 wherever v2 is mounted, and takes each limit
// and counter from the version that has its controller.
type Group struct {
	at   Location
	dirs []cgroup.Dir
	v2   *unified.Group // nil on a legacy node
	v1   *legacy.Group  // without members on a pure v2 node
}

var (
	_ cgroup.Tracker    = (*Group)(nil)
	_ cgroup.Controller = (*Group)(nil)
)

// Location returns where the group is.
func (g *Group) Location() Location { return g.at }

// V2 returns the group in the v2 hierarchy, or nil if it is in none.
func (g *Group) V2() *unified.Group { return g.v2 }

// Exists reports whether any hierarchy has the group.
func (g *Group) Exists() bool {
	return slices.ContainsFunc(g.dirs, func(dir cgroup.Dir) bool { return dir.Has("cgroup.procs") })
}

// Create makes the group wherever it is missing.
func (g *Group) Create() error {
	if g.v2 != nil {
		if err := g.v2.Create(); err != nil {
			return err
		}
	}
	return g.v1.Create()
}

// EnableControllers lets the group's children have limits. On v2 the error wraps
// cgroup.ErrUnsupported while the group itself holds processes.
func (g *Group) EnableControllers() error {
	if g.v2 == nil {
		return nil
	}
	return g.v2.EnableControllers()
}

// Delegate is [unified.Group.Delegate]. The error wraps cgroup.ErrUnsupported without v2.
func (g *Group) Delegate(uid int) error {
	if g.v2 == nil {
		return fmt.Errorf("delegation is %w", cgroup.ErrUnsupported)
	}
	return g.v2.Delegate(uid)
}

// Occupied reports whether the group's own processes keep it from passing on
// v2 controllers that it has.
func (g *Group) Occupied() bool {
	if g.v2 == nil {
		return false
	}
	pids, _ := g.v2.Occupants()
	controllers, _ := g.v2.Dir().Read("cgroup.controllers")
	return len(pids) > 0 && controllers != ""
}

// Vacate moves the processes that keep EnableControllers from working into a
// child of the v2 group.
func (g *Group) Vacate(child string) error {
	if g.v2 == nil {
		return nil
	}
	leaf := unified.Hierarchy{}.Group(g.v2.Dir().Child(child))
	// Each round catches the children that were forked during the last.
	for range 100 {
		pids, err := g.v2.Occupants()
		if err != nil || len(pids) == 0 {
			return err
		}
		if err := leaf.Create(); err != nil {
			return err
		}
		for _, pid := range pids {
			if pid == 0 {
				return fmt.Errorf("%s holds a process of another PID namespace", g.v2.Dir())
			}
			if err := leaf.Add(pid); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
	}
	return fmt.Errorf("new processes keep appearing in %s", g.v2.Dir())
}

// Add moves a process into the group in every hierarchy.
func (g *Group) Add(pid int) error {
	if g.v2 != nil {
		if err := g.v2.Add(pid); err != nil {
			return err
		}
	}
	return g.v1.Add(pid)
}

// Remove removes the group and its descendants. Call it once the group is empty.
func (g *Group) Remove(ctx context.Context) error {
	if g.v2 != nil {
		if err := g.v2.Remove(); err != nil {
			return err
		}
	}
	return g.v1.Remove(ctx)
}

// trackers lists v2 first. On a hybrid node, the v1 tracker then only finds a process that
// has left the v2 group but is still in the v1 groups.
func (g *Group) trackers() []cgroup.Tracker {
	if g.v2 == nil {
		return []cgroup.Tracker{g.v1}
	}
	return []cgroup.Tracker{g.v2, g.v1}
}

// Procs implements cgroup.Tracker.
func (g *Group) Procs() ([]int, error) {
	var pids []int
	for _, tracker := range g.trackers() {
		found, err := tracker.Procs()
		if err != nil {
			return nil, err
		}
		pids = append(pids, found...)
	}
	slices.Sort(pids)
	return slices.Compact(pids), nil
}

// Signal implements cgroup.Tracker.
func (g *Group) Signal(sig syscall.Signal) error { return cgroup.SignalEach(g.Procs, sig) }

// Empty implements cgroup.Tracker.
func (g *Group) Empty() (bool, error) {
	for _, tracker := range g.trackers() {
		if empty, err := tracker.Empty(); !empty {
			return false, err
		}
	}
	return true, nil
}

// WaitEmpty implements cgroup.Tracker.
func (g *Group) WaitEmpty(ctx context.Context) error {
	for _, tracker := range g.trackers() {
		if err := tracker.WaitEmpty(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Kill implements cgroup.Tracker.
func (g *Group) Kill(ctx context.Context) error {
	for _, tracker := range g.trackers() {
		if err := tracker.Kill(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (g *Group) freezer() cgroup.Tracker {
	if g.v2 != nil && g.v2.CanFreeze() {
		return g.v2
	}
	return g.v1
}

// Freeze implements cgroup.Tracker.
func (g *Group) Freeze(ctx context.Context) error { return g.freezer().Freeze(ctx) }

// Thaw implements cgroup.Tracker.
func (g *Group) Thaw() error { return g.freezer().Thaw() }

// Frozen implements cgroup.Tracker.
func (g *Group) Frozen() bool { return g.freezer().Frozen() }

// ReadFrozen is like Frozen, but returns an error if it cannot read the state. A group that
// does not exist is not frozen.
func (g *Group) ReadFrozen() (bool, error) {
	if g.v2 != nil && g.v2.CanFreeze() {
		return g.v2.ReadFrozen()
	}
	return g.v1.ReadFrozen()
}

// WatchFrozen signals changed, without blocking, when Frozen may have changed.
// It is silent on a legacy node, where systemd cannot freeze a unit either.
func (g *Group) WatchFrozen(changed chan<- struct{}) (stop func(), err error) {
	if g.v2 == nil {
		return func() {}, nil
	}
	return g.v2.Watch(changed)
}

func (g *Group) onV2(r cgroup.Resource) bool { return g.v2 != nil && g.v2.Controls(r) }

func (g *Group) controller(r cgroup.Resource) cgroup.Controller {
	if g.onV2(r) {
		return g.v2
	}
	return g.v1
}

// Controls implements cgroup.Controller.
func (g *Group) Controls(r cgroup.Resource) bool { return g.onV2(r) || g.v1.Controls(r) }

// Set implements cgroup.Controller.
func (g *Group) Set(r cgroup.Resource, limits cgroup.Limits) error {
	return g.controller(r).Set(r, limits)
}

// Deny implements cgroup.Controller. It uses the v1 controller wherever that is mounted.
func (g *Group) Deny(rules []cgroup.DeviceRule) error {
	if g.v2 == nil || g.v1.CanDeny() {
		return g.v1.Deny(rules)
	}
	return g.v2.Deny(rules)
}

// Confirm takes the place of Set for a group whose limits systemd was asked to write. It
// checks those limits, and writes the ones that systemd cannot express.
func (g *Group) Confirm(r cgroup.Resource, limits cgroup.Limits) error {
	if g.onV2(r) {
		return g.v2.Confirm(r, limits)
	}
	return g.v1.Set(r, limits)
}

// KillTogether chooses whether the kernel ends the whole group on an OOM kill.
// The error wraps cgroup.ErrUnsupported where it cannot.
func (g *Group) KillTogether(together bool) error {
	if g.v2 == nil {
		return fmt.Errorf("memory.oom.group is %w", cgroup.ErrUnsupported)
	}
	return g.v2.KillTogether(together)
}

// Usage implements cgroup.Controller.
func (g *Group) Usage() cgroup.Usage {
	if g.v2 == nil {
		return g.v1.Usage()
	}
	return g.v2.Usage().Or(g.v1.Usage())
}

// HeldMemory implements cgroup.Controller.
func (g *Group) HeldMemory() *uint64 { return g.controller(cgroup.Memory).HeldMemory() }

// MemoryLimit reads the group's own limit on memory in bytes. It is nil if there is none.
func (g *Group) MemoryLimit() *uint64 {
	if g.onV2(cgroup.Memory) {
		return g.v2.MemoryLimit()
	}
	return g.v1.MemoryLimit()
}

// AnnouncesEveryOOM reports whether WatchOOM sees every OOM kill. On v1, a kill in a
// node-wide shortage of memory sends no notification, and only raises the counter.
func (g *Group) AnnouncesEveryOOM() bool { return g.onV2(cgroup.Memory) }

// OOM implements cgroup.Controller.
func (g *Group) OOM() (cgroup.OOMReport, error) { return g.controller(cgroup.Memory).OOM() }

// WatchOOM implements cgroup.Controller.
func (g *Group) WatchOOM(changed chan<- struct{}) (stop func(), err error) {
	return g.controller(cgroup.Memory).WatchOOM(changed)
}

// PidsHits reads how many forks have failed at a limit on processes.
func (g *Group) PidsHits() cgroup.PidsHits {
	if g.onV2(cgroup.Pids) {
		return g.v2.PidsHits()
	}
	return g.v1.PidsHits()
}
