// Package legacy manages cgroup v1 groups behind the same interfaces as package
// unified.
//
// Version 1 announces neither an empty nor a frozen group, so this package
// polls, always under its caller's context.
package legacy

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
)

// A Member is a group's directory in one hierarchy.
type Member struct {
	Dir cgroup.Dir
	// Mountpoint is where the hierarchy is mounted.
	Mountpoint string
	// Controllers are those of the hierarchy; there are several if they are co-mounted.
	Controllers []string
	// NoPrefix says that the cpuset files lack their "cpuset." prefix.
	NoPrefix bool
	// Alarms, if set, is shared by the groups of the memory controller's hierarchy.
	Alarms *Alarms
}

// A Group is the same set of processes in several v1 hierarchies.
type Group struct {
	members []Member

	// These are set while WatchOOM is on. alarms has one for each memory level above the
	// group, but none for its parent if skipsParent says so.
	mu          sync.Mutex
	bell        *bell
	alarms      []alarmUse
	skipsParent bool
}

var (
	_ cgroup.Tracker    = (*Group)(nil)
	_ cgroup.Controller = (*Group)(nil)
)

// NewGroup returns the group made of members, one for each hierarchy. They need
// not exist yet.
func NewGroup(members []Member) *Group { return &Group{members: members} }

// member finds the hierarchy of a controller.
func (g *Group) member(controller string) (Member, bool) {
	for _, m := range g.members {
		if slices.Contains(m.Controllers, controller) {
			return m, true
		}
	}
	return Member{}, false
}

// has reports whether the group has a controller and that file of it.
func (g *Group) has(controller, file string) bool {
	m, ok := g.member(controller)
	return ok && m.Dir.Has(file)
}

// Create makes the group in every hierarchy where it is missing.
func (g *Group) Create() error {
	for _, m := range g.members {
		if err := m.Dir.Make(); err != nil {
			return err
		}
		if slices.Contains(m.Controllers, "cpuset") {
			if err := m.fillCPUSet(); err != nil {
				return err
			}
		}
		// Before Linux 5.11, a limit covers children only if use_hierarchy is set. The write
		// fails where the value is inherited or fixed, and that can be ignored.
		if slices.Contains(m.Controllers, "memory") && m.Dir.Expect("memory.use_hierarchy", "1") != nil {
			_ = m.Dir.Write("memory.use_hierarchy", "1")
		}
	}
	return nil
}

// Add moves a process, with all its threads, into the group.
func (g *Group) Add(pid int) error {
	for _, m := range g.members {
		if err := m.Dir.Write("cgroup.procs", strconv.Itoa(pid)); err != nil {
			return err
		}
	}
	return nil
}

// Remove removes the group and its descendants once they are empty. An exiting task is no
// longer listed, but still blocks removal. So this is the only place that retries rmdir,
// since nothing else shows when such a task has gone.
func (g *Group) Remove(ctx context.Context) error {
	for _, m := range g.members {
		// Nearly every group is empty by now, so try rmdir before spending time on a listing.
		if m.Dir.Remove() == nil {
			continue
		}
		err := poll(ctx, func() (bool, error) {
			if tasks, err := m.Dir.IDs("tasks"); err != nil || len(tasks) > 0 {
				return false, err
			}
			if err := m.Dir.Remove(); !errors.Is(err, unix.EBUSY) {
				return true, err
			}
			return false, nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// poll calls reached, at first often and then four times a second, until it is
// true or fails.
func poll(ctx context.Context, reached func() (bool, error)) error {
	for pause := time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		if done, err := reached(); done || err != nil {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
