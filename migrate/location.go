package migrate

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

// A Location names one cgroup in each of several hierarchies. It maps a
// Hierarchy's Key to a path as /proc/PID/cgroup shows it.
type Location map[string]string

// Locate reads where a process is, in every hierarchy.
func Locate(pid int) (Location, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	if err != nil {
		return nil, err
	}
	return parseLocation(string(text)), nil
}

func parseLocation(text string) Location {
	location := Location{}
	eachHierarchy(text, func(_, key, path string) { location[key] = path })
	return location
}

// HierarchyKeys returns the Key of each hierarchy, by the number that the kernel gives it.
func HierarchyKeys() map[int]string {
	text, _ := os.ReadFile("/proc/self/cgroup") // A kernel without cgroups has no such file.
	keys := map[int]string{}
	eachHierarchy(string(text), func(id, key, _ string) {
		if number, err := strconv.Atoi(id); err == nil {
			keys[number] = key
		}
	})
	return keys
}

// eachHierarchy visits the lines of /proc/PID/cgroup.
func eachHierarchy(text string, visit func(id, key, path string)) {
	for line := range strings.Lines(text) {
		if fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(fields) == 3 {
			visit(fields[0], strings.Join(slices.Sorted(strings.SplitSeq(fields[1], ",")), ","), fields[2])
		}
	}
}

// Child returns the location of a child cgroup.
func (l Location) Child(name string) Location {
	child := make(Location, len(l))
	for key, p := range l {
		if strings.HasPrefix(p+"/", "/../") {
			// Cleaning it as an absolute path would name a cgroup inside the namespace.
			child[key] = "/" + path.Join(p[1:], name)
		} else {
			child[key] = path.Join(p, name)
		}
	}
	return child
}

// Parent returns the location of the cgroups above l.
func (l Location) Parent() Location { return l.Child("..") }

// Contains reports whether other is l, or lies below it, in all of l's hierarchies.
func (l Location) Contains(other Location) bool {
	for key, top := range l {
		if _, ok := below(other[key], top); !ok || other[key] == "" {
			return false
		}
	}
	return len(l) > 0
}

// Path returns the one path that best stands for l: the one in the v2 hierarchy,
// or else in systemd's.
func (l Location) Path() string {
	for _, key := range []string{"", "name=systemd"} {
		if p, ok := l[key]; ok {
			return p
		}
	}
	best := ""
	for _, p := range l {
		if len(p) > len(best) || (len(p) == len(best) && p < best) {
			best = p
		}
	}
	return best
}
