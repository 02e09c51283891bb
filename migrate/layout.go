// Package migrate finds out how a node has mounted its cgroups, and offers one
// kind of Group that keeps the same promises on all layouts.
//
// Everything is read from the mount table and from the controllers that are
// really there, never from a fixed path or a version number.
package migrate

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/cgroup"
)

// A Mode says which cgroup version has the memory controller.
type Mode string

// The modes.
const (
	// Unified means that there is a cgroup2 mount and memory is not on v1.
	Unified Mode = "unified"
	// Hybrid means that there is a cgroup2 mount but memory is on v1.
	Hybrid Mode = "hybrid"
	// Legacy means that there is no cgroup2 mount.
	Legacy Mode = "legacy"
)

// A Layout describes a node's cgroup mounts.
type Layout struct {
	Mode Mode `json:"mode"`
	// Hierarchies are those with a mount that can be reached.
	Hierarchies []Hierarchy `json:"hierarchies"`
}

// A Hierarchy is one tree of cgroups, however many times it is mounted.
type Hierarchy struct {
	// Version is 1 or 2.
	Version int `json:"version"`
	// Controllers are sorted. A named v1 hierarchy has "name=NAME" among them. A mount table
	// does not list the controllers of v2, so only Detect fills those in.
	Controllers []string `json:"controllers"`
	// Mounts are the reachable mounts, the most useful first.
	Mounts []Mount `json:"mounts"`
	// NoPrefix says that the v1 cpuset files lack their "cpuset." prefix.
	NoPrefix bool `json:"noprefix"`
	// LocalEvents says that v2 is mounted with memory_localevents.
	LocalEvents bool `json:"memory_localevents"`
}

// A Mount is one place where a hierarchy, or a part of it, appears.
type Mount struct {
	Point string `json:"point"`
	// Root is the cgroup that appears at Point. It starts with "/.." if it lies
	// above the reader's cgroup namespace.
	Root     string `json:"root"`
	ReadOnly bool   `json:"read_only"`
}

// Detect reads the layout that the calling process sees.
func Detect() (Layout, error) {
	table, err := os.Open("/proc/self/mountinfo")
	if err != nil {
		return Layout{}, fmt.Errorf("read the mount table (is /proc mounted?): %w", err)
	}
	defer table.Close()
	layout, err := ParseMounts(table)
	if err != nil {
		return Layout{}, err
	}
	for i, h := range layout.Hierarchies {
		if h.Version == 2 {
			available, _ := cgroup.Dir(h.Mounts[0].Point).Read("cgroup.controllers")
			layout.Hierarchies[i].Controllers = slices.Sorted(strings.FieldsSeq(available))
		}
	}
	own, _ := Locate(os.Getpid())
	layout.reconcile(own)
	return layout, nil
}

// reconcile corrects the layout from a process's /proc/PID/cgroup, where the kernel lists
// every hierarchy exactly. That reveals hierarchies that are not mounted in this namespace,
// and vendors' controllers, which the mount table shows like any other mount option.
func (l *Layout) reconcile(own Location) {
	for key := range own {
		controllers := strings.Split(key, ",")
		if l.Mode == Unified && slices.Contains(controllers, "memory") {
			l.Mode = Hybrid
		}
		for i, h := range l.Hierarchies {
			if h.Version == 1 && slices.Contains(controllers, h.Controllers[0]) {
				l.Hierarchies[i].Controllers = controllers
			}
		}
	}
}

// V2 returns the cgroup2 hierarchy, if it is mounted.
func (l Layout) V2() (Hierarchy, bool) { return l.byKey("") }

// Find returns the hierarchy that has a controller.
func (l Layout) Find(controller string) (Hierarchy, bool) {
	for _, h := range l.Hierarchies {
		if slices.Contains(h.Controllers, controller) {
			return h, true
		}
	}
	return Hierarchy{}, false
}

func (l Layout) byKey(key string) (Hierarchy, bool) {
	for _, h := range l.Hierarchies {
		if h.Key() == key {
			return h, true
		}
	}
	return Hierarchy{}, false
}

// Key identifies the hierarchy in a Location: empty for v2, and otherwise its
// controllers, joined by commas.
func (h Hierarchy) Key() string {
	if h.Version == 2 {
		return ""
	}
	return strings.Join(h.Controllers, ",")
}

// Resolve finds the directory of a cgroup and the mount that shows it.
func (h Hierarchy) Resolve(cgroupPath string) (cgroup.Dir, Mount, bool) {
	for _, m := range h.Mounts {
		if rest, ok := below(cgroupPath, m.Root); ok {
			return cgroup.Dir(path.Join(m.Point, rest)), m, true
		}
	}
	return "", Mount{}, false
}

// below returns what is left of p after the directory top, if p is top or lies in it.
// A path that climbs with ".." is outside the reader's cgroup namespace.
func below(p, top string) (string, bool) {
	rest, ok := strings.CutPrefix(p, strings.TrimSuffix(top, "/"))
	return rest, ok && (rest == "" || rest[0] == '/') && !strings.HasPrefix(rest+"/", "/../")
}
