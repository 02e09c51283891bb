package unified

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
)

// A Watcher delivers the events of any number of groups through one inotify
// instance and one goroutine.
type Watcher struct {
	file     *os.File
	triggers triggers

	mu      sync.Mutex
	fd      int // -1 once closed
	watches map[int32]map[*subscription]struct{}
}

type subscription struct{ changed chan<- struct{} }

// NewWatcher starts a Watcher.
func NewWatcher() (*Watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("start inotify (see sysctl fs.inotify.max_user_instances): %w", err)
	}
	w := &Watcher{
		file:    os.NewFile(uintptr(fd), "inotify"),
		fd:      fd,
		watches: map[int32]map[*subscription]struct{}{},
	}
	go w.run()
	return w, nil
}

// Close stops the Watcher. Waits in progress then end only with their contexts.
func (w *Watcher) Close() error {
	w.mu.Lock()
	w.fd = -1
	w.mu.Unlock()
	return w.file.Close()
}

func (w *Watcher) watch(path string, mask uint32, changed chan<- struct{}) (stop func(), err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	added, err := unix.InotifyAddWatch(w.fd, path, mask)
	if err != nil {
		return nil, &fs.PathError{Op: "watch", Path: path, Err: err}
	}
	descriptor, sub := int32(added), &subscription{changed}
	if w.watches[descriptor] == nil {
		w.watches[descriptor] = map[*subscription]struct{}{}
	}
	w.watches[descriptor][sub] = struct{}{}
	return sync.OnceFunc(func() { w.unwatch(descriptor, sub) }), nil
}

func (w *Watcher) unwatch(descriptor int32, sub *subscription) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.watches[descriptor], sub)
	if len(w.watches[descriptor]) == 0 {
		delete(w.watches, descriptor)
		// This fails only if the kernel dropped the watch along with its file.
		_, _ = unix.InotifyRmWatch(w.fd, uint32(descriptor))
	}
}

func (w *Watcher) run() {
	buffer := make([]byte, 16<<10)
	for {
		n, err := w.file.Read(buffer)
		if err != nil {
			return
		}
		for events := buffer[:n]; len(events) >= unix.SizeofInotifyEvent; {
			w.dispatch(int32(binary.NativeEndian.Uint32(events)), binary.NativeEndian.Uint32(events[4:]))
			events = events[unix.SizeofInotifyEvent+binary.NativeEndian.Uint32(events[12:]):]
		}
	}
}

func (w *Watcher) dispatch(descriptor int32, mask uint32) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if mask&unix.IN_Q_OVERFLOW == 0 {
		notifyAll(w.watches[descriptor])
		return
	}
	for _, subs := range w.watches {
		notifyAll(subs)
	}
}

func notifyAll(subs map[*subscription]struct{}) {
	for sub := range subs {
		cgroup.Notify(sub.changed)
	}
}
