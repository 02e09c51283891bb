package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// v1Controllers tells controllers from the other mount options.
var v1Controllers = []string{
	"blkio", "cpu", "cpuacct", "cpuset", "debug", "devices", "dmem", "freezer", "hugetlb",
	"memory", "misc", "net_cls", "net_prio", "perf_event", "pids", "rdma",
}

// ParseMounts reads a layout from a mount table: a copy of /proc/PID/mountinfo
// or /proc/mounts, or the output of mount(8). A line that cannot be parsed is an
// error only if it is about a cgroup filesystem.
func ParseMounts(table io.Reader) (Layout, error) {
	mounts, err := readMounts(table)
	if err != nil {
		return Layout{}, err
	}
	layout := Layout{Mode: Legacy, Hierarchies: []Hierarchy{}}
	memoryOnV1 := false
	for i, info := range mounts {
		h, ok := hierarchyOf(info)
		if !ok {
			continue
		}
		// A hidden mount still keeps its controllers from v2.
		memoryOnV1 = memoryOnV1 || slices.Contains(h.Controllers, "memory")
		if !hidden(mounts, i) {
			layout.add(h)
		}
	}
	for _, h := range layout.Hierarchies {
		slices.SortStableFunc(h.Mounts, compareMounts)
	}
	if _, ok := layout.V2(); ok {
		layout.Mode = Unified
		if memoryOnV1 {
			layout.Mode = Hybrid
		}
	}
	return layout, nil
}

func (l *Layout) add(h Hierarchy) {
	for i, known := range l.Hierarchies {
		if known.Key() == h.Key() {
			l.Hierarchies[i].Mounts = append(known.Mounts, h.Mounts...)
			return
		}
	}
	l.Hierarchies = append(l.Hierarchies, h)
}

// compareMounts prefers a writable mount, then the one that shows most of the tree.
func compareMounts(a, b Mount) int {
	if a.ReadOnly != b.ReadOnly {
		if a.ReadOnly {
			return 1
		}
		return -1
	}
	return cmp.Or(cmp.Compare(len(a.Root), len(b.Root)), cmp.Compare(len(a.Point), len(b.Point)))
}

func readMounts(table io.Reader) ([]*mountinfo.Info, error) {
	text, err := io.ReadAll(table)
	if err != nil {
		return nil, fmt.Errorf("read the mount table: %w", err)
	}
	var mounts []*mountinfo.Info
	for i, line := range strings.Split(strings.TrimPrefix(string(text), "\ufeff"), "\n") {
		fields := strings.Fields(line)
		if len(fields) == 0 || strings.HasPrefix(fields[0], "#") {
			continue
		}
		parsed, err := mountinfo.GetMountsFromReader(strings.NewReader(asMountinfo(fields)), nil)
		if err == nil && len(parsed) == 1 && strings.HasPrefix(parsed[0].Mountpoint, "/") {
			mounts = append(mounts, parsed[0])
		} else if slices.ContainsFunc(fields, isCgroupFilesystem) && strings.Contains(line, " /") {
			return nil, fmt.Errorf("line %d is about a cgroup mount but is incomplete: %q; save the table again with: cat /proc/self/mountinfo", i+1, line)
		}
	}
	if len(mounts) == 0 {
		return nil, errors.New("no line describes a mount; save the table, as UTF-8 text, with: cat /proc/self/mountinfo")
	}
	return mounts, nil
}

func isCgroupFilesystem(name string) bool { return name == "cgroup" || name == "cgroup2" }

// asMountinfo rewrites the other two formats, so that one parser serves all.
func asMountinfo(fields []string) string {
	var point, fstype, options string
	switch {
	case len(fields) == 6 && fields[1] == "on" && fields[3] == "type":
		point, fstype, options = fields[2], fields[4], strings.Trim(fields[5], "()")
	case len(fields) == 4 || len(fields) == 6:
		point, fstype, options = fields[1], fields[2], fields[3]
	default:
		return strings.Join(fields, " ")
	}
	return fmt.Sprintf("0 0 0:0 / %s %s - %s none %s", point, options, fstype, options)
}

func hierarchyOf(info *mountinfo.Info) (Hierarchy, bool) {
	options := strings.Split(info.VFSOptions, ",")
	h := Hierarchy{
		Version:     1,
		Controllers: []string{},
		NoPrefix:    slices.Contains(options, "noprefix"),
		Mounts: []Mount{{
			Point:    info.Mountpoint,
			Root:     info.Root,
			ReadOnly: slices.Contains(options, "ro") || slices.Contains(strings.Split(info.Options, ","), "ro"),
		}},
	}
	switch info.FSType {
	case "cgroup2":
		h.Version, h.LocalEvents = 2, slices.Contains(options, "memory_localevents")
		return h, true
	case "cpuset":
		h.Controllers, h.NoPrefix = []string{"cpuset"}, true
	case "cgroup":
		for _, option := range options {
			if slices.Contains(v1Controllers, option) || strings.HasPrefix(option, "name=") {
				h.Controllers = append(h.Controllers, option)
			}
		}
		slices.Sort(h.Controllers)
	}
	return h, len(h.Controllers) > 0
}

// hidden reports whether another mount covers mounts[i]. The table is in order
// of creation, except that a mount's own ancestors may have been moved there later.
func hidden(mounts []*mountinfo.Info, i int) bool {
	ancestors := map[int]bool{}
	for parent := mounts[i].Parent; parent != 0 && !ancestors[parent]; {
		ancestors[parent] = true
		if at := slices.IndexFunc(mounts, func(m *mountinfo.Info) bool { return m.ID == parent }); at >= 0 {
			parent = mounts[at].Parent
		}
	}
	for j, other := range mounts {
		if _, covers := below(mounts[i].Mountpoint, other.Mountpoint); !covers || j == i {
			continue
		}
		stackedOnIt := other.Parent != 0 && other.Parent == mounts[i].ID
		if stackedOnIt || (j > i && other.Mountpoint != "/" && !ancestors[other.ID]) {
			return true
		}
	}
	return false
}
