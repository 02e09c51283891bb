package output

import (
	"encoding/binary"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
)

// A WriteWatcher reports the next write to a file, or to any file of a directory. Each watch
// fires once. fsnotify has no such watches, and would wake up for every line that a task
// prints.
type WriteWatcher struct {
	fd int
	// events is nil if inotify has no room.
	events *os.File

	mu      sync.Mutex
	waiting map[int32]chan struct{}
}

// NewWriteWatcher returns a watcher even if inotify has no room. Each Watch then fails.
func NewWriteWatcher() *WriteWatcher {
	w := &WriteWatcher{waiting: map[int32]chan struct{}{}}
	var err error
	if w.fd, err = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err == nil {
		w.events = os.NewFile(uintptr(w.fd), "inotify")
		go w.read()
	}
	return w
}

// Close ends all watches.
func (w *WriteWatcher) Close() {
	if w.events != nil {
		w.events.Close()
	}
}

// Watch arranges for written to be signalled at the next write. It returns false if the caller
// must poll instead.
func (w *WriteWatcher) Watch(path string, written chan struct{}) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	descriptor, err := unix.InotifyAddWatch(w.fd, path, unix.IN_MODIFY|unix.IN_ONESHOT)
	if err == nil {
		w.waiting[int32(descriptor)] = written
	}
	return err == nil
}

func (w *WriteWatcher) read() {
	buffer := make([]byte, 4096)
	for {
		size, err := w.events.Read(buffer)
		if err != nil {
			return
		}
		w.mu.Lock()
		for rest := buffer[:size]; len(rest) > 0; {
			// An event begins with its watch descriptor, and its header ends with the length of
			// the name that follows.
			descriptor, nameBytes := int32(binary.NativeEndian.Uint32(rest)), binary.NativeEndian.Uint32(rest[unix.SizeofInotifyEvent-4:])
			if written, waits := w.waiting[descriptor]; waits {
				cgroup.Notify(written)
				delete(w.waiting, descriptor)
			}
			rest = rest[unix.SizeofInotifyEvent+nameBytes:]
		}
		w.mu.Unlock()
	}
}
