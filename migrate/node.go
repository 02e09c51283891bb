package migrate

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/migrate/legacy"
	"github.com/stepmgr/stepmgr/unified"
)

// usedOnV1 lists the v1 controllers in whose hierarchies groups are created. In any other
// hierarchy, a process stays where it is.
var usedOnV1 = []string{"blkio", "cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids", "name=systemd"}

// A Node opens groups in the hierarchies that the calling process sees.
type Node struct {
	Layout  Layout
	watcher *unified.Watcher
	alarms  *legacy.Alarms
}

// Open detects the layout and starts the event watcher that all groups share.
func Open() (*Node, error) {
	layout, err := Detect()
	if err != nil {
		return nil, err
	}
	watcher, err := unified.NewWatcher()
	if err != nil {
		return nil, err
	}
	return &Node{Layout: layout, watcher: watcher, alarms: new(legacy.Alarms)}, nil
}

// Close stops the event watcher.
func (n *Node) Close() error { return n.watcher.Close() }

// WatchChildren signals changed, without blocking, when a group may have a new child.
// It watches one hierarchy: v2 where that is mounted.
func (n *Node) WatchChildren(g *Group, changed chan<- struct{}) (stop func(), err error) {
	if len(g.dirs) == 0 {
		return func() {}, nil
	}
	return n.watcher.WatchChildren(g.dirs[0], changed)
}

func (h Hierarchy) used() bool {
	return h.Version == 2 || slices.ContainsFunc(h.Controllers, func(c string) bool { return slices.Contains(usedOnV1, c) })
}

// Writable narrows a location to the hierarchies in which the caller can make
// child groups. If there is none, the error says why and what to do.
func (n *Node) Writable(at Location) (Location, error) {
	writable := Location{}
	problem := errors.New("no cgroup filesystem shows this process's cgroup; mount one with: mount -t cgroup2 none /sys/fs/cgroup")
	for _, h := range n.Layout.Hierarchies {
		p, member := at[h.Key()]
		dir, mount, visible := h.Resolve(p)
		if !member || !visible || !h.used() {
			continue
		}
		switch err := unix.Access(string(dir), unix.W_OK); {
		case mount.ReadOnly || errors.Is(err, unix.EROFS):
			problem = fmt.Errorf("the cgroup filesystem at %s is mounted read-only; mount it read-write (a container needs a writable cgroup mount of its own)", mount.Point)
		case err != nil:
			problem = fmt.Errorf("cannot make cgroups in %s: %w; run as root, or in a cgroup that is delegated to you", dir, err)
		default:
			writable[h.Key()] = p
		}
	}
	if len(writable) == 0 {
		return nil, problem
	}
	return writable, nil
}

// WithoutRedundant narrows the location of a job's parent to the hierarchies that the job
// needs. It is for a node on which v2 tracks the job and counts its CPU time.
//
// On such a node, the v1 hierarchies cpuacct and name=systemd add nothing. But another
// program may track or charge the parent's processes through one of them, and the job must
// not escape that. So a hierarchy is left out only if forkedIn, the location in which the
// job's processes are forked, is already the parent's cgroup there.
//
// The v1 freezer stays although v2 can freeze too. A process that is frozen on v1 ignores
// SIGKILL, so a job's processes must not be left in a cgroup that another program may freeze.
func (n *Node) WithoutRedundant(parent, forkedIn Location) Location {
	addsSomething := func(controller string) bool {
		return controller != "cpuacct" && controller != "name=systemd"
	}
	needed := maps.Clone(parent)
	for _, h := range n.Layout.Hierarchies {
		if h.Version == 1 && parent[h.Key()] == forkedIn[h.Key()] && !slices.ContainsFunc(h.Controllers, addsSomething) {
			delete(needed, h.Key())
		}
	}
	return needed
}

// SystemdControllers names the v1 controllers that must be delegated to a scope explicitly.
// systemd removes the empty directories of any controller that a unit does not use. If that
// controller is co-mounted with one that the unit does use, the directories of both would
// go.
func (n *Node) SystemdControllers() []string {
	var names []string
	for _, h := range n.Layout.Hierarchies {
		for _, c := range h.Controllers {
			if h.Version == 1 && managedBySystemd(c) && c != "name=systemd" {
				names = append(names, c)
			}
		}
	}
	return names
}

// CPUOnlyHierarchies returns the keys of the v1 hierarchies of cpu and cpuacct, which
// systemd enables together. It returns none if either shares its hierarchy with another
// controller, because a scope then needs that hierarchy anyway.
func (n *Node) CPUOnlyHierarchies() (keys []string) {
	for _, h := range n.Layout.Hierarchies {
		switch {
		case n.Layout.Mode == Unified || h.Version != 1 || !slices.ContainsFunc(h.Controllers, isCPU):
		case slices.ContainsFunc(h.Controllers, func(c string) bool { return !isCPU(c) }):
			return nil
		default:
			keys = append(keys, h.Key())
		}
	}
	return keys
}

// SystemdControllersButCPU is SystemdControllers without cpu and cpuacct.
func (n *Node) SystemdControllersButCPU() []string {
	return slices.DeleteFunc(n.SystemdControllers(), isCPU)
}

func isCPU(controller string) bool { return controller == "cpu" || controller == "cpuacct" }

func managedBySystemd(controller string) bool {
	return slices.Contains(usedOnV1, controller) && controller != "cpuset" && controller != "freezer"
}

// BesideSystemd returns the roots of the hierarchies in which systemd makes no
// cgroups but a job needs them: cpuset and freezer on v1, unless they share a
// hierarchy with a controller that systemd does manage.
func (n *Node) BesideSystemd() Location {
	roots := Location{}
	for _, h := range n.Layout.Hierarchies {
		if h.Version == 1 && h.used() && !slices.ContainsFunc(h.Controllers, managedBySystemd) {
			roots[h.Key()] = h.Mounts[0].Root
		}
	}
	writable, _ := n.Writable(roots)
	return writable
}

// Group returns the group at a location, which need not exist yet. Hierarchies
// that are not mounted are left out.
func (n *Node) Group(at Location) *Group {
	g := &Group{at: at}
	var members []legacy.Member
	for _, key := range slices.Sorted(maps.Keys(at)) {
		h, _ := n.Layout.byKey(key)
		dir, mount, ok := h.Resolve(at[key])
		switch {
		case !ok:
		case h.Version == 2:
			g.v2 = unified.Hierarchy{Mountpoint: mount.Point, LocalEvents: h.LocalEvents, Watcher: n.watcher}.Group(dir)
		default:
			members = append(members, legacy.Member{Dir: dir, Mountpoint: mount.Point, Controllers: h.Controllers, NoPrefix: h.NoPrefix, Alarms: n.alarms})
		}
		if ok {
			g.dirs = append(g.dirs, dir)
		}
	}
	g.v1 = legacy.NewGroup(members)
	return g
}

// Dirs lists the group's directory in each hierarchy.
func (g *Group) Dirs() []cgroup.Dir { return g.dirs }
