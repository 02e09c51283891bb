package attach

import (
	"errors"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

func waitid(pid, options int) (hold.ChildInfo, error) {
	var info hold.ChildInfo
	for {
		if err := unix.Waitid(unix.P_PID, pid, (*unix.Siginfo)(unsafe.Pointer(&info)), options, nil); !errors.Is(err, unix.EINTR) {
			return info, err
		}
	}
}

// children are the tasks, as their parent sees them.
type children struct {
	// pids are in order of rank.
	pids []int
	// reapOnZero says that a task's status of 0 may be false until it is reaped.
	reapOnZero bool

	// mu keeps a signal from going to a pid that has just been freed.
	mu     sync.Mutex
	reaped map[int]bool
}

func newChildren(pids []int) *children {
	return &children{pids: pids, reapOnZero: !proc.ZombiesShowTrueStatus(), reaped: map[int]bool{}}
}

// awaitExit returns the tasks' statuses. Where it can, it leaves the tasks zombies, so
// that the manager can still look at them if this process is stopped before it has reported.
func (c *children) awaitExit() ([]syscall.WaitStatus, error) {
	var statuses []syscall.WaitStatus
	for len(statuses) < len(c.pids) {
		pid := c.pids[len(statuses)]
		info, err := waitid(pid, unix.WEXITED|unix.WSTOPPED|unix.WNOWAIT)
		if err == nil && info.Ended() && info.WaitStatus() == 0 && c.reapOnZero {
			info, err = c.reap(pid)
		}
		switch {
		case err != nil:
			return nil, err
		case info.Ended():
			statuses = append(statuses, info.WaitStatus())
		default:
			if info, _ = waitid(pid, unix.WSTOPPED|unix.WNOHANG); info.Stopped() {
				stopAlongWith(pid)
			}
		}
	}
	return statuses, nil
}

// reap collects a task if it has exited.
func (c *children) reap(pid int) (hold.ChildInfo, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reaped[pid] {
		return hold.ChildInfo{}, unix.ECHILD
	}
	info, err := waitid(pid, unix.WEXITED|unix.WNOHANG)
	c.reaped[pid] = info.Ended()
	return info, err
}

func (c *children) reapAll() {
	for _, pid := range c.pids {
		_, _ = c.reap(pid) // Otherwise init does, once we exit.
	}
}

// signal is safe from pid reuse, as it goes only to children that are unreaped. If our
// process group has had the signal, it goes only to those that have left the group.
func (c *children) signal(sig syscall.Signal, groupHasIt bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, pid := range c.pids {
		if group, _ := unix.Getpgid(pid); !c.reaped[pid] && (!groupHasIt || group != unix.Getpgrp()) {
			_ = syscall.Kill(pid, sig) // A task that has changed its user is beyond us, as for a shell.
		}
	}
}

// raise signals this very thread, so that the signal has acted when it returns.
func raise(sig syscall.Signal) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), sig) // It cannot fail on oneself.
}
