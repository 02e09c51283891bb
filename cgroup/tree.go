package cgroup

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// longPath is the length from which a cgroup is reached through a descriptor.
// Cgroups can nest deeper than any path that the kernel accepts.
const longPath = unix.PathMax / 2

// An entry is a cgroup during a walk. It has both a name relative to an open parent
// directory, and a path.
type entry struct {
	parent int
	name   string
	dir    Dir
}

// Walk visits d and its descendants, children before their parents, however deep they nest.
// It stops at the first error, and visits nothing if d does not exist. The path of a deeply
// nested cgroup is valid only during its visit.
func (d Dir) Walk(visit func(Dir) error) error {
	return d.walk(func(e entry) error { return visit(e.dir) })
}

// WalkDown is like Walk, but visits parents before their children.
func (d Dir) WalkDown(visit func(Dir) error) error {
	return entry{unix.AT_FDCWD, string(d), d}.walk(visitor{func(e entry) error { return visit(e.dir) }, true})
}

func (d Dir) walk(visit func(entry) error) error {
	return entry{unix.AT_FDCWD, string(d), d}.walk(visitor{visit: visit})
}

type visitor struct {
	visit        func(entry) error
	parentsFirst bool
}

func (e entry) walk(v visitor) error {
	// A directory with two links has no subdirectories, so its many files need not be listed.
	var stat unix.Stat_t
	if unix.Stat(string(e.dir), &stat) == nil && stat.Nlink == 2 {
		return v.visit(e)
	}
	children, err := os.ReadDir(string(e.dir))
	if err != nil {
		return unlessGone(err)
	}
	if v.parentsFirst {
		if err := v.visit(e); err != nil {
			return err
		}
	}
	for _, child := range slices.DeleteFunc(children, func(file fs.DirEntry) bool { return !file.IsDir() }) {
		if path := e.dir.Child(child.Name()); len(path) < longPath {
			err = entry{unix.AT_FDCWD, string(path), path}.walk(v)
		} else {
			err = e.dir.walkByDescriptor(child.Name(), v)
		}
		if err != nil {
			return err
		}
	}
	if v.parentsFirst {
		return nil
	}
	return v.visit(e)
}

func (d Dir) walkByDescriptor(child string, v visitor) error {
	const flags = unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC
	parent, err := unix.Open(string(d), flags, 0)
	if err != nil {
		return unlessGone(&fs.PathError{Op: "open", Path: string(d), Err: err})
	}
	defer unix.Close(parent)
	fd, err := unix.Openat(parent, child, flags, 0)
	if err != nil {
		return unlessGone(&fs.PathError{Op: "open a child of", Path: string(d), Err: err})
	}
	defer unix.Close(fd)
	return entry{parent, child, Dir("/proc/self/fd/" + strconv.Itoa(fd))}.walk(v)
}

func unlessGone(err error) error {
	if Gone(err) {
		return nil
	}
	return err
}

// Tree lists d and its descendants, children before their parents. It is empty
// if d does not exist. Unlike Walk, it fails where a path is longer than the
// kernel accepts.
func (d Dir) Tree() ([]Dir, error) {
	var tree []Dir
	children, err := os.ReadDir(string(d))
	if err != nil {
		return nil, unlessGone(err)
	}
	for _, child := range children {
		if child.IsDir() {
			below, err := d.Child(child.Name()).Tree()
			if err != nil {
				return nil, err
			}
			tree = append(tree, below...)
		}
	}
	return append(tree, d), nil
}

// IDs collects the process or thread ids that the named file lists in d and
// its descendants, in ascending order.
func (d Dir) IDs(name string) ([]int, error) {
	var ids []int
	err := d.Walk(func(dir Dir) error {
		text, err := dir.Read(name)
		// Reading the process list of a threaded cgroup fails with EOPNOTSUPP. Its domain
		// cgroup lists those processes.
		if err != nil && !Gone(err) && !errors.Is(err, unix.EOPNOTSUPP) {
			return err
		}
		for field := range strings.FieldsSeq(text) {
			// A task of another PID namespace shows as 0, which kill(2) would
			// take for our own process group.
			if id, err := strconv.Atoi(field); err == nil && id > 0 {
				ids = append(ids, id)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

// Total adds up a counter over d and its descendants, for a file in which each cgroup counts
// only its own events. It returns nil if no cgroup has the counter. It fails only in a
// Shortage, or if the tree cannot be listed.
func (d Dir) Total(name, key string) (total *uint64, err error) {
	err = d.Walk(func(dir Dir) error {
		counters, err := dir.Counters(name)
		if Shortage(err) {
			return err
		}
		if n, counted := counters[key]; counted && total == nil {
			total = &n
		} else if counted {
			*total += n
		}
		return nil
	})
	return total, err
}

// Remove removes d and its descendants, deepest first and each once. What is
// already gone counts as removed.
func (d Dir) Remove() error {
	return d.walk(func(e entry) error {
		if err := unix.Unlinkat(e.parent, e.name, unix.AT_REMOVEDIR); err != nil {
			return unlessGone(&fs.PathError{Op: "remove", Path: e.name, Err: err})
		}
		return nil
	})
}
