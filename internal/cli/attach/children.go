package attach

import (
	"errors"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The values of si_code for SIGCHLD.
const (
	childExited  = 1
	childDumped  = 3
	childStopped = 5
)

// childInfo is siginfo_t as waitid fills it on a 64-bit machine.
type childInfo struct {
	_, _, code, _ int32
	_, _, status  int32
	_             [100]byte
}

func waitid(pid, options int) (childInfo, error) {
	var info childInfo
	for {
		if err := unix.Waitid(unix.P_PID, pid, (*unix.Siginfo)(unsafe.Pointer(&info)), options, nil); !errors.Is(err, unix.EINTR) {
			return info, err
		}
	}
}

// awaitExit waits for the tasks but leaves them zombies, from which the manager
// reads their statuses even while this process is stopped.
func awaitExit(pids []int) ([]syscall.WaitStatus, error) {
	var statuses []syscall.WaitStatus
	for len(statuses) < len(pids) {
		pid := pids[len(statuses)]
		info, err := waitid(pid, unix.WEXITED|unix.WSTOPPED|unix.WNOWAIT)
		switch {
		case err != nil:
			return nil, err
		case info.code == childExited:
			statuses = append(statuses, syscall.WaitStatus(info.status<<8))
		case info.code <= childDumped:
			statuses = append(statuses, syscall.WaitStatus(info.status))
		default:
			if info, _ = waitid(pid, unix.WSTOPPED|unix.WNOHANG); info.code == childStopped {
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
