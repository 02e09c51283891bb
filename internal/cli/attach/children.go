package attach

import (
	"errors"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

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

// awaitExit returns the tasks' statuses. It leaves the tasks zombies, so that the
// manager can still look at them if this process is stopped before it has reported.
func awaitExit(pids []int) ([]syscall.WaitStatus, error) {
	var statuses []syscall.WaitStatus
	for len(statuses) < len(pids) {
		pid := pids[len(statuses)]
		info, err := waitid(pid, unix.WEXITED|unix.WSTOPPED|unix.WNOWAIT)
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

func reap(pids []int) {
	for _, pid := range pids {
		_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil) // Otherwise init does, once we exit.
	}
}

// withTerminal calls use with the controlling terminal and its foreground group, if there is one.
func withTerminal(use func(tty, foreground int)) {
	tty, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer unix.Close(tty)
	if group, err := unix.IoctlGetUint32(tty, unix.TIOCGPGRP); err == nil {
		use(tty, int(group))
	}
}

func inForeground() (is bool) {
	withTerminal(func(_, foreground int) { is = foreground == unix.Getpgrp() })
	return is
}

// stopAlongWith covers a task that took the terminal for a process group of its
// own and then stopped, as a shell does on "suspend". The user's shell watches
// only us, and would otherwise never take the terminal back.
func stopAlongWith(pid int) {
	group, err := unix.Getpgid(pid)
	if err != nil || group == unix.Getpgrp() {
		return
	}
	withTerminal(func(tty, foreground int) {
		if foreground != group {
			return
		}
		raise(unix.SIGSTOP)
		// The task finds out for itself if either of these fails.
		if inForeground() {
			_ = unix.IoctlSetPointerInt(tty, unix.TIOCSPGRP, group)
		}
		_ = unix.Kill(-group, unix.SIGCONT)
	})
}

// raise signals this very thread, so that the signal has acted when it returns.
func raise(sig syscall.Signal) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), sig) // It cannot fail on oneself.
}
