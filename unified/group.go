// Package unified manages cgroup v2 groups: limits, device filters, counters,
// freezing and killing.
//
// Every wait is driven by cgroup.events, through one Watcher shared by all
// groups, and polls only while inotify has no room. Features are probed on the
// group itself, never guessed from the kernel's version.
package unified

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
)

// A Hierarchy is a mounted cgroup2 filesystem.
type Hierarchy struct {
	// Mountpoint is where it is mounted.
	Mountpoint string
	// LocalEvents says that it is mounted with memory_localevents.
	LocalEvents bool
	// Watcher delivers the events of all its groups.
	Watcher *Watcher
}

// A Group is one cgroup together with its descendants.
type Group struct {
	hierarchy Hierarchy
	dir       cgroup.Dir
}

var (
	_ cgroup.Tracker    = (*Group)(nil)
	_ cgroup.Controller = (*Group)(nil)
)

// Group returns the group in dir, which need not exist yet.
func (h Hierarchy) Group(dir cgroup.Dir) *Group { return &Group{hierarchy: h, dir: dir} }

// Dir returns the group's directory.
func (g *Group) Dir() cgroup.Dir { return g.dir }

// Create makes the group unless it exists.
func (g *Group) Create() error { return g.dir.Make() }

// Add moves a process, with all its threads, into the group.
func (g *Group) Add(pid int) error { return g.dir.Write("cgroup.procs", strconv.Itoa(pid)) }

// Remove removes the group and its descendants, each with a single rmdir. Call
// it once the group is empty.
func (g *Group) Remove() error { return g.dir.Remove() }

// Occupants lists the processes that keep the group from passing controllers to its
// children. Those are the processes directly in the group. The root of the hierarchy is
// exempt from that rule, and has no occupants.
func (g *Group) Occupants() ([]int, error) {
	if !g.dir.Has("cgroup.events") {
		return nil, nil
	}
	text, err := g.dir.Read("cgroup.procs")
	var pids []int
	for field := range strings.FieldsSeq(text) {
		if pid, err := strconv.Atoi(field); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

// EnableControllers passes cpu, cpuset, io, memory and pids to the group's
// children, as far as the group has them itself. The error wraps
// cgroup.ErrUnsupported if the group has Occupants, and ENOMEM if it is at its
// memory limit.
func (g *Group) EnableControllers() error {
	available, err := g.dir.Read("cgroup.controllers")
	if err != nil {
		return err
	}
	enabled, err := g.dir.Read("cgroup.subtree_control")
	if err != nil {
		return err
	}
	var wanted []string
	for _, name := range []string{"cpu", "cpuset", "io", "memory", "pids"} {
		if slices.Contains(strings.Fields(available), name) && !slices.Contains(strings.Fields(enabled), name) {
			wanted = append(wanted, "+"+name)
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	// The kernel would let an occupied group enable cpu, cpuset and pids, and
	// then refuse every process in its children.
	if occupants, err := g.Occupants(); err != nil {
		return err
	} else if len(occupants) > 0 {
		return fmt.Errorf("controllers below %s are %w while it holds processes of its own", g.dir, cgroup.ErrUnsupported)
	}
	if g.dir.Write("cgroup.subtree_control", strings.Join(wanted, " ")) == nil {
		return nil
	}
	// A single controller can fail, as cpu does while there are realtime tasks. So enable
	// them one by one and ignore failures; Set reports a missing controller if a limit needs
	// it. ENOMEM is not ignored. It means that the memory limit is exhausted, so the children
	// would be OOM-killed, and they would have no counters to show it.
	for _, one := range wanted {
		if err := g.dir.Write("cgroup.subtree_control", one); errors.Is(err, unix.ENOMEM) {
			return err
		}
	}
	return nil
}
