package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/migrate"
)

const migratePlan = "stepmgr migrate plan"

// controllersOf returns a hierarchy's controllers without the "name=" entry of a named v1 hierarchy.
func controllersOf(h migrate.Hierarchy) []string {
	return slices.DeleteFunc(slices.Clone(h.Controllers), func(c string) bool { return strings.HasPrefix(c, "name=") })
}

func shell(words ...string) string { return safetext.Command(words) }

func checkLayout(_ context.Context, s subject) (o outcome) {
	v2, _ := s.layout.V2()
	switch {
	case len(s.layout.Hierarchies) == 0:
		o.summary = "no cgroup filesystem"
		o.add(NoCgroups, "no cgroup filesystem is mounted, so no job can be contained", "mount -t cgroup2 none /sys/fs/cgroup")
	case s.layout.Mode == migrate.Legacy:
		o.summary = "legacy: cgroup v1 alone"
		o.add(LayoutLegacy, "the node has only cgroup v1, where stepmgr must poll and a user's own manager can set no limits; systemd 258 no longer boots this way", migratePlan)
	case s.layout.Mode == migrate.Hybrid:
		o.summary = "hybrid: cgroup v2 at " + v2.Mounts[0].Point + ", memory on v1"
		o.add(LayoutHybrid, "the memory controller is on cgroup v1, where a user's own manager can set no limits; systemd 258 no longer boots this way", migratePlan)
	default:
		o.summary = "unified: cgroup v2 at " + v2.Mounts[0].Point
		for _, h := range s.layout.Hierarchies {
			if held := controllersOf(h); h.Version == 1 && len(held) > 0 {
				o.add(StrayV1Controller, fmt.Sprintf("the v1 mount at %s keeps %s from cgroup v2", h.Mounts[0].Point, strings.Join(held, ", ")), migratePlan)
			}
		}
	}
	return o
}

func checkCoMounts(_ context.Context, s subject) (o outcome) {
	for _, h := range s.layout.Hierarchies {
		held := controllersOf(h)
		joined := strings.Join(held, ",")
		// systemd itself joins these two pairs.
		if h.Version == 1 && len(held) > 1 && joined != "cpu,cpuacct" && joined != "net_cls,net_prio" {
			o.add(CoMounted, fmt.Sprintf("%s share one hierarchy at %s; stepmgr allows for that, but software that removes each controller's directory in turn gets EBUSY and false OOM events", joined, h.Mounts[0].Point), migratePlan)
		}
	}
	if len(o.findings) == 0 {
		o.summary = "no controllers are joined unusually"
	}
	return o
}

func checkMounts(_ context.Context, s subject) (o outcome) {
	var readOnly []string
	vital, odd := false, map[string][]string{}
	for _, h := range s.layout.Hierarchies {
		// If any mount of a hierarchy is writable, its first mount is.
		if h.Mounts[0].ReadOnly {
			readOnly = append(readOnly, h.Mounts[0].Point)
			vital = vital || h.Version == 2 && s.layout.Mode == migrate.Unified || slices.Contains(h.Controllers, "memory")
		}
		for _, oddity := range oddities(h) {
			odd[oddity] = append(odd[oddity], h.Mounts[0].Point)
		}
	}
	for _, oddity := range slices.Sorted(maps.Keys(odd)) {
		o.add(UnusualMount, fmt.Sprintf("%s, which stepmgr allows for and other software may not: %s", oddity, strings.Join(odd[oddity], ", ")), migratePlan)
	}
	var remounts []string
	for _, point := range readOnly {
		remounts = append(remounts, shell("mount", "-o", "remount,bind,rw", point))
	}
	switch where := strings.Join(readOnly, ", "); {
	case vital || len(readOnly) > 0 && len(readOnly) == len(s.layout.Hierarchies):
		o.add(ReadOnly, "mounted read-only, so no job can be limited (a container needs a writable cgroup mount of its own): "+where, strings.Join(remounts, " && "))
	case len(readOnly) > 0:
		o.add(PartlyReadOnly, "mounted read-only, so the limits that need them are refused: "+where, strings.Join(remounts, " && "))
	case len(s.layout.Hierarchies) == 0:
		o.summary = "none"
	default:
		o.summary = "all are writable"
	}
	return o
}

func oddities(h migrate.Hierarchy) (odd []string) {
	best := h.Mounts[0]
	if !slices.ContainsFunc(h.Mounts, func(m migrate.Mount) bool { return strings.HasPrefix(m.Point+"/", "/sys/fs/cgroup/") }) {
		odd = append(odd, "mounted outside /sys/fs/cgroup")
	}
	if len(h.Mounts) > 1 {
		odd = append(odd, fmt.Sprintf("mounted %d times", len(h.Mounts)))
	}
	if h.NoPrefix {
		odd = append(odd, "mounted with noprefix")
	}
	if best.Root != "/" {
		odd = append(odd, "rooted at "+best.Root)
	}
	return odd
}
