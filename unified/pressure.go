package unified

import (
	"fmt"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
)

// HasStalled reports whether any task has ever waited for memory. It is false
// on a kernel without PSI.
func (g *Group) HasStalled() bool {
	total := g.memoryStall()
	return total != nil && *total > 0
}

// Pressure reads the counters that show a shortage of memory. It adds up the limit hits of
// the given number of levels, from the group upwards. The error wraps cgroup.ErrUnsupported
// on a kernel without PSI.
func (g *Group) Pressure(levels int) (cgroup.Pressure, error) {
	total := g.memoryStall()
	if total == nil {
		return cgroup.Pressure{}, fmt.Errorf("%s is %w", g.dir.File("memory.pressure"), cgroup.ErrUnsupported)
	}
	stat, err := g.dir.Counters("memory.stat")
	reading := cgroup.Pressure{
		Stalled: time.Duration(*total) * time.Microsecond,
		// Linux 5.9 split the first counter into the other two.
		Refaults: stat["workingset_refault"] + stat["workingset_refault_anon"] + stat["workingset_refault_file"],
	}
	lineage := g.dir.Lineage(cgroup.Dir(g.hierarchy.Mountpoint))
	for _, dir := range lineage[:min(levels, len(lineage))] {
		events, missing := dir.Counters("memory.events.local")
		if missing != nil || dir == g.dir {
			events, _ = dir.Counters("memory.events")
		}
		reading.LimitHits += events["max"] + events["high"]
	}
	return reading, err
}

// WatchPressure signals stalled, without blocking, for each window in which tasks
// wait for memory for at least stall. Call stop before the group is removed.
func (g *Group) WatchPressure(stall, window time.Duration, stalled chan<- struct{}) (stop func(), err error) {
	path := g.dir.File("memory.pressure")
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	// The kernel overwrites the last byte with a NUL.
	if _, err = unix.Write(fd, fmt.Appendf(nil, "some %d %d\n", stall.Microseconds(), window.Microseconds())); err == nil {
		stop, err = g.hierarchy.Watcher.triggers.add(fd, stalled)
	}
	if err != nil {
		unix.Close(fd)
		return nil, &fs.PathError{Op: "set a trigger on", Path: path, Err: err}
	}
	return stop, nil
}
