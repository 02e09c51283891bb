package unified

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
)

// triggers waits for any number of PSI triggers with one epoll instance and one
// goroutine, which exist only while there is a trigger.
//
// The runtime's poller cannot do the waiting: polling a trigger consumes its
// event, so an outer epoll would take it from the inner one.
type triggers struct {
	mu sync.Mutex
	// receivers is nil while the goroutine is not running. quit is an eventfd that tells the
	// goroutine to exit.
	receivers   map[int32]chan<- struct{}
	epoll, quit int
}

// add takes ownership of fd, unless it fails.
func (t *triggers) add(fd int, fired chan<- struct{}) (stop func(), err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.receivers == nil {
		if err := t.start(); err != nil {
			return nil, err
		}
	}
	if err := unix.EpollCtl(t.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLPRI, Fd: int32(fd)}); err != nil {
		t.quitIfIdle()
		return nil, err
	}
	t.receivers[int32(fd)] = fired
	return sync.OnceFunc(func() {
		t.remove(fd)
		unix.Close(fd)
	}), nil
}

func (t *triggers) remove(fd int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// dispatch has already removed a trigger that reported an error.
	_ = unix.EpollCtl(t.epoll, unix.EPOLL_CTL_DEL, fd, nil)
	delete(t.receivers, int32(fd))
	t.quitIfIdle()
}

// quitIfIdle needs t.mu held.
func (t *triggers) quitIfIdle() {
	if len(t.receivers) == 0 {
		t.receivers = nil
		_, _ = unix.Write(t.quit, []byte{1, 0, 0, 0, 0, 0, 0, 0}) // A fresh eventfd takes any value.
	}
}

// start needs t.mu held.
func (t *triggers) start() error {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return err
	}
	quit, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err == nil {
		if err = unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, quit, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(quit)}); err != nil {
			unix.Close(quit)
		}
	}
	if err != nil {
		unix.Close(epoll)
		return err
	}
	t.receivers, t.epoll, t.quit = map[int32]chan<- struct{}{}, epoll, quit
	go t.run(epoll, quit)
	return nil
}

func (t *triggers) run(epoll, quit int) {
	events := make([]unix.EpollEvent, 64)
	for {
		n, err := unix.EpollWait(epoll, events, -1)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return
		}
		for _, event := range events[:n] {
			if int(event.Fd) == quit {
				unix.Close(epoll)
				unix.Close(quit)
				return
			}
			t.dispatch(epoll, event)
		}
	}
}

func (t *triggers) dispatch(epoll int, event unix.EpollEvent) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if event.Events&unix.EPOLLERR != 0 {
		// The trigger's cgroup has been removed, so epoll would report it as ready for ever.
		_ = unix.EpollCtl(epoll, unix.EPOLL_CTL_DEL, int(event.Fd), nil)
		return
	}
	cgroup.Notify(t.receivers[event.Fd])
}
