package proc

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A process without a pidfd is polled at growing intervals of up to slowestPoll. If many are
// polled, the longest interval is pollShare for each of them instead, so that the total cost of
// polling is bounded.
const (
	slowestPoll = 200 * time.Millisecond
	pollShare   = time.Millisecond
)

// An ExitWatcher waits for many processes with one goroutine, whereas Handle.AfterExit takes
// one for each. Its zero value is ready to use. It is never closed.
type ExitWatcher struct {
	polled atomic.Int64

	mu sync.Mutex
	// waiting is nil until there is an epoll instance.
	waiting map[int32]func()
	epoll   int
	lastID  int32
}

// AfterExit is like Handle.AfterExit. The handle must not be closed before ctx ends, because
// the exit would then be missed.
func (w *ExitWatcher) AfterExit(ctx context.Context, h *Handle, then func()) {
	unlessEnded := func() {
		if ctx.Err() == nil {
			then()
		}
	}
	id, err := w.add(h, unlessEnded)
	if err == nil {
		context.AfterFunc(ctx, func() { w.take(id) })
		return
	}
	go func() {
		if !h.awaitPidfd() {
			w.poll(ctx, h)
		}
		unlessEnded()
	}()
}

func (w *ExitWatcher) add(h *Handle, then func()) (id int32, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.lastID++; w.waiting[w.lastID] != nil; {
		w.lastID++
	}
	err = errors.ErrUnsupported
	h.withPidfd(func(fd int) {
		if err = w.start(); err == nil {
			// The kernel drops the entry when the pidfd is closed.
			err = unix.EpollCtl(w.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: w.lastID})
		}
	})
	if err == nil {
		w.waiting[w.lastID] = then
	}
	return w.lastID, err
}

// take removes the callback with an id and returns it. It returns nil if the callback has
// already been taken.
func (w *ExitWatcher) take(id int32) func() {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer delete(w.waiting, id)
	return w.waiting[id]
}

// start creates the epoll instance on first use. w.mu must be held.
func (w *ExitWatcher) start() error {
	if w.waiting != nil {
		return nil
	}
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return err
	}
	err = unix.SetNonblock(fd, true)
	file := os.NewFile(uintptr(fd), "epoll")
	raw, errRaw := file.SyscallConn()
	// SetDeadline fails unless Go's poller has accepted the file, which raw.Read needs in order
	// to wait.
	if err = cmp.Or(err, errRaw, file.SetDeadline(time.Time{})); err != nil {
		file.Close()
		return err
	}
	w.epoll, w.waiting = fd, map[int32]func(){}
	go raw.Read(w.dispatch) //nolint:errcheck // It never returns, since the file stays open.
	return nil
}

// dispatch starts the callbacks of all the processes that have exited. It returns false, so
// that raw.Read calls it again at the next exit.
func (w *ExitWatcher) dispatch(epoll uintptr) (done bool) {
	var events [16]unix.EpollEvent
	for {
		n, err := unix.EpollWait(int(epoll), events[:], 0)
		for _, event := range events[:max(n, 0)] {
			if then := w.take(event.Fd); then != nil {
				go then()
			}
		}
		if n < len(events) && !errors.Is(err, unix.EINTR) {
			return false
		}
	}
}

func (w *ExitWatcher) poll(ctx context.Context, h *Handle) {
	w.polled.Add(1)
	defer w.polled.Add(-1)
	for pause := time.Millisecond; !h.Exited(); pause = min(2*pause, max(slowestPoll, time.Duration(w.polled.Load())*pollShare)) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}
