package proc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// A Handle refers to one process, even after it is gone. It holds a pidfd where the kernel
// supports them, and otherwise compares start times.
type Handle struct {
	id    ID
	pidfd *os.File
}

// Pin returns a Handle for the process that now has this pid.
func Pin(pid int) (*Handle, Stat, error) {
	stat, err := ReadStat(pid)
	if err != nil {
		return nil, Stat{}, err
	}
	return Open(stat.ID), stat, nil
}

// Open returns a Handle for a process, which may be long gone.
func Open(id ID) *Handle {
	h := &Handle{id: id}
	fd, err := unix.PidfdOpen(id.PID, 0)
	if err != nil {
		return h
	}
	// If the process still has the pid now, it had it when the pidfd was opened.
	if _, err := h.Stat(); err != nil || unix.SetNonblock(fd, true) != nil {
		unix.Close(fd)
		return h
	}
	h.pidfd = os.NewFile(uintptr(fd), "pidfd")
	return h
}

// ID returns the process's pid and start time.
func (h *Handle) ID() ID { return h.id }

// PID returns its pid.
func (h *Handle) PID() int { return h.id.PID }

// Close releases the pidfd. The Handle goes on working without it.
func (h *Handle) Close() {
	if h.pidfd != nil {
		h.pidfd.Close()
	}
}

// Stat reads the process's state, or gives ErrGone.
func (h *Handle) Stat() (Stat, error) {
	stat, err := ReadStat(h.id.PID)
	if err == nil && stat.Start != h.id.Start {
		return Stat{}, ErrGone
	}
	return stat, err
}

// withPidfd reports whether there was a pidfd to call use with.
func (h *Handle) withPidfd(use func(fd int)) bool {
	if h.pidfd == nil {
		return false
	}
	raw, err := h.pidfd.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) { use(int(fd)) }) == nil
}

// readable asks a pidfd whether its process has exited.
func readable(fd int) (bool, error) {
	for {
		if n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0); !errors.Is(err, unix.EINTR) {
			return n > 0, err
		}
	}
}

// Exited reports whether the process is a zombie or gone. It returns false if a shortage
// prevents the check.
func (h *Handle) Exited() (exited bool) {
	var err error
	if h.withPidfd(func(fd int) { exited, err = readable(fd) }) && err == nil {
		return exited
	}
	if stat, err := h.Stat(); err == nil || errors.Is(err, ErrGone) {
		return err != nil || stat.Dead()
	}
	// /proc cannot be read. If the process that has the pid now has exited, then so has this
	// one.
	fd, err := unix.PidfdOpen(h.id.PID, 0)
	if err != nil {
		return errors.Is(err, unix.ESRCH)
	}
	defer unix.Close(fd)
	exited, _ = readable(fd)
	return exited
}

// Dying reports whether the process has exited, or has begun to.
func (h *Handle) Dying() bool {
	stat, err := h.Stat()
	return errors.Is(err, ErrGone) || (err == nil && stat.LeaderExiting)
}

// AfterExit calls the function then on another goroutine once the process has exited, unless
// ctx has ended first. It reaps nothing, and does not occupy a thread while it waits.
func (h *Handle) AfterExit(ctx context.Context, then func()) {
	go func() {
		if !h.awaitPidfd() {
			// Without a pidfd, the kernel notifies only the parent, so poll.
			pollUntil(ctx, h.Exited)
		}
		if ctx.Err() == nil {
			then()
		}
	}()
}

// Wait returns once the process has exited, or with the context's error.
func (h *Handle) Wait(ctx context.Context) error {
	if h.Exited() {
		return nil
	}
	exited := make(chan struct{})
	h.AfterExit(ctx, func() { close(exited) })
	select {
	case <-exited:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// awaitPidfd waits until the process has exited, and returns true. It returns false if there
// is no pidfd, or if waiting on it fails.
func (h *Handle) awaitPidfd() (exited bool) {
	if h.pidfd == nil {
		return false
	}
	raw, err := h.pidfd.SyscallConn()
	return err == nil && raw.Read(func(fd uintptr) bool {
		// The exit wakes us only once, so we must not sleep again after an error.
		exited, err = readable(int(fd))
		return exited || err != nil
	}) == nil && exited
}

// Signal sends sig. It is no error if the process is gone. Without a pidfd, Signal can fail
// in a shortage.
func (h *Handle) Signal(sig unix.Signal) error {
	var err error
	if !h.withPidfd(func(fd int) { err = unix.PidfdSendSignal(fd, sig, nil, 0) }) {
		if _, err = h.Stat(); err == nil {
			err = unix.Kill(h.id.PID, sig)
		}
	}
	if err == nil || errors.Is(err, unix.ESRCH) || errors.Is(err, ErrGone) {
		return nil
	}
	return fmt.Errorf("signal process %d: %w", h.id.PID, err)
}

// Reap collects the process if it is our own child and has exited. During a shortage it
// returns at once, and retries in the background.
func (h *Handle) Reap() {
	reap := func() error {
		stat, err := h.Stat()
		if err == nil && stat.Parent == os.Getpid() {
			_, _ = unix.Wait4(h.id.PID, nil, unix.WNOHANG, nil) // Still running is fine.
		}
		return err
	}
	if IsShortage(reap()) {
		go RetryShortage(context.Background(), reap) //nolint:errcheck // Any other error means that it has gone.
	}
}

// AwaitExit returns once the process that now has this pid has exited, if there is one.
func AwaitExit(ctx context.Context, pid int) error {
	process, _, err := Pin(pid)
	if errors.Is(err, ErrGone) {
		return ctx.Err()
	} else if err != nil {
		return err
	}
	defer process.Close()
	return cmp.Or(process.Wait(ctx), ctx.Err())
}
