package legacy

import (
	"errors"
	"os"
	"sync"
	"time"

	"github.com/stepmgr/stepmgr/cgroup"
)

// A bell is the alarm on the watched group itself. Unlike the alarms on its ancestors, it can be waited for.
type bell struct {
	file *os.File
	// scarce says that a quarter of the program's descriptors were in use when it was set.
	scarce bool
	// before is the count at the start. A new alarm rings at once if an ancestor is out of memory.
	before uint64

	mu    sync.Mutex
	alarm alarm
}

func newBell(dir cgroup.Dir) (*bell, error) {
	eventfd, err := registerEventfd(dir)
	if err != nil {
		return nil, err
	}
	return &bell{file: os.NewFile(uintptr(eventfd), "oom_control"), scarce: cgroup.DescriptorsScarce(eventfd, 25), alarm: alarm{eventfd: eventfd}}, nil
}

// total returns the notifications so far. The bell must not have been closed.
func (b *bell) total() uint64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := b.alarm.count
	if b.alarm.total() > before {
		// This read has emptied the eventfd, so await might sleep on. A deadline in the past wakes it.
		_ = b.file.SetReadDeadline(time.Unix(1, 0))
	}
	return b.alarm.count
}

// await returns the total once it is above what was seen, or an error once the bell is closed.
func (b *bell) await(seen uint64) (total uint64, err error) {
	raw, err := b.file.SyscallConn()
	for total = seen; total == seen && (err == nil || errors.Is(err, os.ErrDeadlineExceeded)); {
		_ = b.file.SetReadDeadline(time.Time{}) // If the file is closed, Read says so.
		err = raw.Read(func(uintptr) bool {
			total = b.total()
			return total > seen
		})
	}
	return total, err
}
