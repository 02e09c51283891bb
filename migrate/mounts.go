package migrate

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/moby/sys/mountinfo"
)

// v1Controllers lists the mount options that are names of controllers.
var v1Controllers = []string{
	"blkio", "cpu", "cpuacct", "cpuset", "debug", "devices", "dmem", "freezer", "hugetlb",
	"memory", "misc", "net_cls", "net_prio", "perf_event", "pids", "rdma", "schedtune",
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
		// Even a hidden mount keeps its controllers bound to v1.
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
	for i, line := range splitLines(text) {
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

// splitLines also accepts UTF-16 and the line endings of other operating systems, on which a
// table may have been saved.
func splitLines(data []byte) []string {
	text := string(data)
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		if len(data) >= 2 && order.Uint16(data) == '\ufeff' {
			units := make([]uint16, len(data)/2)
			for i := range units {
				units[i] = order.Uint16(data[2*i:])
			}
			text = string(utf16.Decode(units))
		}
	}
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
	if !strings.Contains(text, "\n") {
		return strings.Split(text, "\r")
	}
	return strings.Split(text, "\n")
}

// asMountinfo converts a line of /proc/mounts or of mount(8) to the format of mountinfo, so
// that one parser serves all three. A mount's source can be empty, and its line then has one
// field fewer.
func asMountinfo(fields []string) string {
	var point, fstype, options string
	switch n, on := len(fields), slices.Index(fields, "on"); {
	case on >= 0 && n >= on+5 && fields[n-3] == "type":
		point, fstype, options = strings.Join(fields[on+1:n-3], `\040`), fields[n-2], strings.Trim(fields[n-1], "()")
	case n == 4 || n == 6:
		point, fstype, options = fields[1], fields[2], fields[3]
	case n == 5 && fields[3] == "0":
		point, fstype, options = fields[0], fields[1], fields[2]
	case n >= 9 && fields[n-3] == "-" && (strings.HasPrefix(fields[n-1], "rw") || strings.HasPrefix(fields[n-1], "ro")):
		return strings.Join(fields[:n-1], " ") + " none " + fields[n-1]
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

// hidden reports whether another mount covers mounts[i]. The order of mountinfo's lines is
// unreliable, because mounts can be moved and propagated. So hidden uses the tree of mounts:
// a mount is hidden if another is stacked on it, or if a sibling covers it or one of its
// ancestors. The other formats have no tree, and there the later mount wins.
func hidden(mounts []*mountinfo.Info, i int) bool {
	self := mounts[i]
	if self.ID == 0 {
		return slices.ContainsFunc(mounts[i+1:], func(later *mountinfo.Info) bool { return covers(later, self) })
	}
	for _, other := range mounts {
		if other != self && other.Parent == self.ID && covers(other, self) {
			return true
		}
	}
	// Climb the ancestors. The number of steps is bounded in case a damaged table has a
	// cycle.
	for range mounts {
		m := mounts[i]
		for j, other := range mounts {
			if other.Parent == m.Parent && covers(other, m) && (j > i || other.Mountpoint != m.Mountpoint) {
				return true
			}
		}
		if i = slices.IndexFunc(mounts, func(p *mountinfo.Info) bool { return p.ID == m.Parent && p != m }); i < 0 {
			break
		}
	}
	return false
}

// covers reports whether upper is mounted on lower's mount point or above it. A mount on "/"
// covers nothing, because a process keeps the root directory that it had.
func covers(upper, lower *mountinfo.Info) bool {
	_, ok := below(lower.Mountpoint, upper.Mountpoint)
	return ok && upper.Mountpoint != "/"
}
