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
	// reapOnZero says that on this kernel a status of 0 may be wrong until the task is
	// reaped.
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
		_, _ = c.reap(pid) // If this fails, init reaps the task once we exit.
	}
}

// signal signals only children that have not been reaped, so their pids cannot have been
// reused. If our process group has already had the signal, it goes only to the children that
// have left the group.
func (c *children) signal(sig syscall.Signal, groupHasIt bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, pid := range c.pids {
		if group, _ := unix.Getpgid(pid); !c.reaped[pid] && (!groupHasIt || group != unix.Getpgrp()) {
			_ = syscall.Kill(pid, sig) // This fails for a task that has changed its user, as it would in a shell.
		}
	}
}

// raise sends a signal to the calling thread, so that the signal has taken effect when raise
// returns.
func raise(sig syscall.Signal) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), sig) // Signalling oneself cannot fail.
}
