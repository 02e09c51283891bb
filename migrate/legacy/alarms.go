package legacy

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"io/fs"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
)

// Alarms lets groups share the alarms on the cgroups above them. Otherwise each group that
// watches for OOM needs a descriptor for each of its ancestors. The zero value is ready.
type Alarms struct {
	mu   sync.Mutex
	open map[cgroupID]*alarm
}

// A cgroupID distinguishes a cgroup from a later one that has the same path.
type cgroupID struct {
	dir   cgroup.Dir
	inode uint64
}

// An alarm counts the notifications of one cgroup's memory.oom_control. They come when
// the limit of that cgroup or of an ancestor is hit, and also when the cgroup is removed.
// So they can explain a kill, but they never prove one.
type alarm struct {
	id      cgroupID
	eventfd int
	count   uint64
	users   int
}

// An alarmUse is one group's share of an alarm.
type alarmUse struct {
	owner *Alarms
	alarm *alarm
	// before is the alarm's count when the group began to use it.
	before uint64
}

// registerEventfd returns a new eventfd that receives the notifications of a cgroup.
func registerEventfd(dir cgroup.Dir) (int, error) {
	path := dir.File("memory.oom_control")
	control, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(control)
	eventfd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return -1, fmt.Errorf("eventfd: %w", err)
	}
	if err := dir.Write("cgroup.event_control", fmt.Sprintf("%d %d", eventfd, control)); err != nil {
		unix.Close(eventfd)
		return -1, err
	}
	return eventfd, nil
}

// use returns a share of the alarm on a cgroup. It registers the alarm if this is its first
// user.
func (s *Alarms) use(dir cgroup.Dir) (alarmUse, error) {
	var stat unix.Stat_t
	if err := unix.Stat(string(dir), &stat); err != nil {
		return alarmUse{}, &fs.PathError{Op: "stat", Path: string(dir), Err: err}
	}
	id := cgroupID{dir, stat.Ino}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open[id] == nil {
		eventfd, err := registerEventfd(dir)
		if err != nil {
			return alarmUse{}, err
		}
		if s.open == nil {
			s.open = map[cgroupID]*alarm{}
		}
		s.open[id] = &alarm{id: id, eventfd: eventfd}
	}
	// A new alarm rings at once if an ancestor is out of memory, and a shared one does not.
	// So both count only from here, or the ancestor's hit would be blamed on a level below it.
	a := s.open[id]
	a.users++
	return alarmUse{s, a, a.total()}, nil
}

// total returns the notifications so far. The mutex of its Alarms must be held.
func (a *alarm) total() uint64 {
	var fresh [8]byte
	if n, _ := unix.Read(a.eventfd, fresh[:]); n == len(fresh) {
		a.count += binary.NativeEndian.Uint64(fresh[:])
	}
	return a.count
}

// sinceStart returns the notifications since the group began to use the alarm.
func (u alarmUse) sinceStart() uint64 {
	u.owner.mu.Lock()
	defer u.owner.mu.Unlock()
	return u.alarm.total() - u.before
}

func (u alarmUse) end() {
	u.owner.mu.Lock()
	defer u.owner.mu.Unlock()
	if u.alarm.users--; u.alarm.users == 0 {
		delete(u.owner.open, u.alarm.id)
		unix.Close(u.alarm.eventfd)
	}
}

// setAlarms sets an alarm on each of the levels, as far up as we have permission. A shortage
// is returned as an error, because the hits of a level without an alarm would be blamed on
// the level below it.
func setAlarms(memory Member, levels []cgroup.Dir) (uses []alarmUse, err error) {
	alarms := cmp.Or(memory.Alarms, new(Alarms))
	for _, dir := range levels {
		if string(dir) == memory.Mountpoint {
			// The real root cannot have a limit. The top of the mount can have one if it is the
			// root of a cgroup namespace.
			var limit *uint64
			if limit, err = readMemoryLimit(dir); limit == nil {
				break
			}
		}
		var level alarmUse
		if level, err = alarms.use(dir); err != nil {
			break
		}
		uses = append(uses, level)
	}
	if cgroup.Shortage(err) {
		closeAlarms(uses)
		return nil, err
	}
	return uses, nil
}

func closeAlarms(uses []alarmUse) {
	for _, level := range uses {
		level.end()
	}
}
