package doctor

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/migrate"
)

// A unit is the slice of a job or the scope of a step, in all hierarchies.
type unit struct {
	name string
	// slice is the name of the job's slice. For a slice, it equals name.
	slice string
	dirs  []seenDir
}

// A seenDir is a cgroup directory together with its inode, which distinguishes it from a
// later directory of the same name.
type seenDir struct {
	dir   cgroup.Dir
	inode uint64
}

func (s seenDir) stillExists() bool {
	var stat unix.Stat_t
	return unix.Stat(string(s.dir), &stat) == nil && stat.Ino == s.inode
}

func (u unit) stillExists() bool { return slices.ContainsFunc(u.dirs, seenDir.stillExists) }

func (u unit) populated() bool {
	return slices.ContainsFunc(u.dirs, func(s seenDir) bool { return populated(s.dir) })
}

// isJobSlice reports whether a name is that of a job's slice. stepmgr escapes the dashes
// in a job id, so a slice with a second dash was not made by stepmgr.
func isJobSlice(name string) bool {
	id, ours := strings.CutPrefix(name, "stepmgr-")
	return ours && strings.HasSuffix(id, ".slice") && !strings.Contains(id, "-")
}

func isScopeOf(slice, name string) bool {
	stem := strings.TrimSuffix(slice, ".slice")
	return placement.IsScope(name) && (name == stem+".scope" || strings.HasPrefix(name, stem+"-"))
}

// scanUnits returns the slices and scopes that the caller's own manager may have made,
// sorted by name. It recognises them by their names, and by the caller being the owner of
// their directories.
func scanUnits(layout migrate.Layout) []unit {
	units := map[string]unit{}
	var walk func(dir cgroup.Dir)
	note := func(dir cgroup.Dir, slice string) {
		var stat unix.Stat_t
		if unix.Stat(string(dir), &stat) == nil && int(stat.Uid) == os.Geteuid() {
			name := filepath.Base(string(dir))
			units[name] = unit{name, slice, append(units[name].dirs, seenDir{dir, stat.Ino})}
		}
	}
	walk = func(dir cgroup.Dir) {
		for _, child := range children(dir) {
			name := filepath.Base(string(child))
			if !isJobSlice(name) {
				walk(child)
				continue
			}
			scopes := children(child)
			if slices.ContainsFunc(scopes, func(scope cgroup.Dir) bool { return !isScopeOf(name, filepath.Base(string(scope))) }) {
				continue // The slice holds a cgroup that stepmgr did not make.
			}
			for _, dir := range append(scopes, child) {
				note(dir, name)
			}
		}
	}
	for _, h := range layout.Hierarchies {
		walk(cgroup.Dir(h.Mounts[0].Point))
	}
	return slices.SortedFunc(maps.Values(units), func(a, b unit) int { return strings.Compare(a.name, b.name) })
}
