package unified

import (
	"context"
	"encoding/binary"
	"io/fs"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
)

// A watch that inotify has no room for is polled at doubling intervals between these bounds.
const (
	firstPoll = 2 * time.Millisecond
	lastPoll  = 500 * time.Millisecond
)

// A Watcher delivers the events of any number of groups through one inotify
// instance and one goroutine.
//
// It keeps working when inotify's instances or watches run out. It then announces a possible
// change at short intervals, until it can add the watch.
type Watcher struct {
	triggers triggers

	mu      sync.Mutex
	file    *os.File // nil until there is an instance
	fd      int      // -1 without an instance
	closed  bool
	watches map[int32]map[*subscription]struct{}
}

type subscription struct{ changed chan<- struct{} }

// NewWatcher starts a Watcher.
func NewWatcher() (*Watcher, error) {
	w := &Watcher{fd: -1, watches: map[int32]map[*subscription]struct{}{}}
	if err := w.start(); err != nil && !cgroup.Shortage(err) {
		return nil, err
	}
	return w, nil
}

// start gets an inotify instance unless there is one. It needs w.mu held.
func (w *Watcher) start() error {
	if w.closed {
		return fs.ErrClosed
	} else if w.file != nil {
		return nil
	}
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return os.NewSyscallError("inotify_init1", err)
	}
	w.file, w.fd = os.NewFile(uintptr(fd), "inotify"), fd
	go w.run(w.file)
	return nil
}

// Close stops the Watcher. Waits in progress then end only with their contexts.
func (w *Watcher) Close() error {
	w.mu.Lock()
	file := w.file
	w.fd, w.closed = -1, true
	w.mu.Unlock()
	if file == nil {
		return nil
	}
	return file.Close()
}

// WatchChildren signals changed, without blocking, when a cgroup of either version may have a new child.
func (w *Watcher) WatchChildren(dir cgroup.Dir, changed chan<- struct{}) (stop func(), err error) {
	return w.watch(string(dir), unix.IN_CREATE, changed)
}

func (w *Watcher) watch(path string, mask uint32, changed chan<- struct{}) (stop func(), err error) {
	if stop, err = w.addWatch(path, mask, changed); !cgroup.Shortage(err) {
		return stop, err
	} else if _, err := os.Stat(path); cgroup.Gone(err) {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	go w.pollUntilWatched(ctx, path, mask, changed)
	return cancel, nil
}

func (w *Watcher) pollUntilWatched(ctx context.Context, path string, mask uint32, changed chan<- struct{}) {
	for pause := firstPoll; ; pause = min(2*pause, lastPoll) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		stop, err := w.addWatch(path, mask, changed)
		// Notify only after the watch is in place, so that no change is missed between the
		// last poll and the watch.
		cgroup.Notify(changed)
		if err == nil {
			context.AfterFunc(ctx, stop)
		}
		if !cgroup.Shortage(err) {
			return
		}
	}
}

func (w *Watcher) addWatch(path string, mask uint32, changed chan<- struct{}) (stop func(), err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.start(); err != nil {
		return nil, &fs.PathError{Op: "watch", Path: path, Err: err}
	}
	// The kernel keeps one mask for all the watches of a path.
	added, err := unix.InotifyAddWatch(w.fd, path, mask|unix.IN_MASK_ADD)
	if err != nil {
		return nil, &fs.PathError{Op: "watch", Path: path, Err: os.NewSyscallError("inotify_add_watch", err)}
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

func (w *Watcher) run(file *os.File) {
	buffer := make([]byte, 16<<10)
	for {
		n, err := file.Read(buffer)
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
