package proc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A Handle refers to one process, also after it is gone. It holds a pidfd where
// the kernel has them, and otherwise compares start times.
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

// ID returns the process's lasting name.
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

func readable(fd int) bool {
	for {
		if n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0); !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

// Exited reports whether the process is a zombie or gone.
func (h *Handle) Exited() (exited bool) {
	if h.withPidfd(func(fd int) { exited = readable(fd) }) {
		return exited
	}
	stat, err := h.Stat()
	return errors.Is(err, ErrGone) || (err == nil && stat.Dead())
}

// Dying reports whether the process has exited, or has begun to.
func (h *Handle) Dying() bool {
	stat, err := h.Stat()
	return errors.Is(err, ErrGone) || (err == nil && stat.LeaderExiting)
}

// AfterExit calls then, on another goroutine, once the process has exited, unless
// ctx has ended by then. It reaps nothing and takes no thread.
func (h *Handle) AfterExit(ctx context.Context, then func()) {
	go func() {
		if !h.awaitPidfd() {
			h.pollExit(ctx)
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

// awaitPidfd is true once the process has exited, and false once there is no open pidfd.
func (h *Handle) awaitPidfd() bool {
	if h.pidfd == nil {
		return false
	}
	raw, err := h.pidfd.SyscallConn()
	return err == nil && raw.Read(func(fd uintptr) bool { return readable(int(fd)) }) == nil
}

// pollExit is for want of a pidfd, without which the kernel tells only a parent.
func (h *Handle) pollExit(ctx context.Context) {
	for pause := time.Millisecond; ctx.Err() == nil && !h.Exited(); pause = min(2*pause, 200*time.Millisecond) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// Signal sends sig. A process that is gone is no error.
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

// ExitStatus reads the wait status of a process that its parent has not yet reaped.
func (h *Handle) ExitStatus() (unix.WaitStatus, bool) {
	identity, errIdentity := ReadIdentity(h.id.PID)
	stat, err := h.Stat()
	if err != nil || errIdentity != nil || !stat.Dead() {
		return 0, false
	}
	gid := uint32(os.Getegid())
	same := identity.OwnedBy(uint32(os.Geteuid())) && identity.GIDs == [3]uint32{gid, gid, gid}
	return stat.Status, stat.Status != 0 || (same && identity.Capabilities == 0) || mayTraceAll()
}

// Reap collects the process if it is our own child and has exited.
func (h *Handle) Reap() {
	if stat, err := h.Stat(); err == nil && stat.Parent == os.Getpid() {
		_, _ = unix.Wait4(h.id.PID, nil, unix.WNOHANG, nil) // Still running is fine.
	}
}

func mayTraceAll() bool {
	var data [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &data[0])
	return err == nil && data[0].Effective&(1<<unix.CAP_SYS_PTRACE) != 0
}
