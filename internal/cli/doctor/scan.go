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
	// slice is the job's, and so a slice's own name.
	slice string
	dirs  []sighting
}

// A sighting is a directory that is told from a later one of the same name.
type sighting struct {
	dir   cgroup.Dir
	inode uint64
}

func (s sighting) persists() bool {
	var stat unix.Stat_t
	return unix.Stat(string(s.dir), &stat) == nil && stat.Ino == s.inode
}

func (u unit) persists() bool { return slices.ContainsFunc(u.dirs, sighting.persists) }

func (u unit) populated() bool {
	return slices.ContainsFunc(u.dirs, func(s sighting) bool { return populated(s.dir) })
}

// isJobSlice relies on ids being escaped: a second dash makes it somebody else's.
func isJobSlice(name string) bool {
	id, ours := strings.CutPrefix(name, "stepmgr-")
	return ours && strings.HasSuffix(id, ".slice") && !strings.Contains(id, "-")
}

func isScopeOf(slice, name string) bool {
	stem := strings.TrimSuffix(slice, ".slice")
	return placement.IsScope(name) && (name == stem+".scope" || strings.HasPrefix(name, stem+"-"))
}

// scanUnits finds the slices and scopes that the caller's own manager would have
// made, which are those that the caller owns. They are in order of name.
func scanUnits(layout migrate.Layout) []unit {
	units := map[string]unit{}
	var walk func(dir cgroup.Dir)
	note := func(dir cgroup.Dir, slice string) {
		var stat unix.Stat_t
		if unix.Stat(string(dir), &stat) == nil && int(stat.Uid) == os.Geteuid() {
			name := filepath.Base(string(dir))
			units[name] = unit{name, slice, append(units[name].dirs, sighting{dir, stat.Ino})}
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
				continue // Somebody else has put it to use.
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
