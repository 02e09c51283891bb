package attach

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/stepmgr/stepmgr/internal/node/proc"
)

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

// stopAlongWith stops this process if a task took the terminal for a process group of its
// own and then stopped, as a shell does on "suspend". The user's shell watches only this
// process, and would otherwise never take the terminal back.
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

// A savedTerminal is the state of the terminal before a step ran. A shell restores the
// terminal after a command that was killed by a signal. But it sees only that run has exited
// normally, so run has to do that itself.
type savedTerminal struct {
	wasOurs bool
	// modes is nil if they must not be restored.
	modes *unix.Termios
}

func saveTerminal() (saved savedTerminal) {
	// A script has started us with "&". We are then in the foreground process group, but the
	// terminal belongs to whatever the script runs next.
	if signal.Ignored(unix.SIGINT) && !term.IsTerminal(unix.Stdin) {
		return saved
	}
	withTerminal(func(tty, foreground int) {
		modes, err := unix.IoctlGetTermios(tty, unix.TCGETS)
		if saved.wasOurs = foreground == unix.Getpgrp(); err != nil {
			return
		}
		// In a pipeline, a pager or a password prompt may have changed these modes
		// temporarily, so unusual ones are not saved.
		const ordinary = unix.ICANON | unix.ECHO
		if modes.Lflag&ordinary == ordinary || !inPipeline() {
			saved.modes = modes
		}
	})
	return saved
}

func inPipeline() bool {
	return slices.ContainsFunc([]*os.File{os.Stdin, os.Stdout}, func(file *os.File) bool {
		info, err := file.Stat()
		return err == nil && info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0
	})
}

// restore takes the terminal back from a process group that died with the step. If the step
// was killed, it also restores the modes. Otherwise the command, such as stty, has changed
// them on purpose.
func (saved savedTerminal) restore(killed bool) {
	if !saved.wasOurs {
		return
	}
	withTerminal(func(tty, foreground int) {
		own := unix.Getpgrp()
		if foreground != own {
			if isLive(foreground) {
				return // The user has put us in the background.
			}
			signal.Ignore(unix.SIGTTOU) // Otherwise the ioctl would stop us, since we are in the background.
			if unix.IoctlSetPointerInt(tty, unix.TIOCSPGRP, own) != nil {
				return
			}
		}
		if !killed || saved.modes == nil {
			return
		}
		if now, err := unix.IoctlGetTermios(tty, unix.TCGETS); err != nil || *now == *saved.modes {
			return
		}
		if !inPipeline() || !slices.ContainsFunc(otherMembers(own), isPager) {
			_ = unix.IoctlSetTermios(tty, unix.TCSETS, saved.modes) // It fails only after a hangup.
		}
	})
}

// isLive reports whether another process group has a member that can still run.
func isLive(group int) bool {
	members := otherMembers(group)
	if len(members) == 0 {
		// With hidepid, /proc does not show another user's process, such as sudo.
		return !errors.Is(unix.Kill(-group, 0), unix.ESRCH)
	}
	return slices.ContainsFunc(members, canRun)
}

// otherMembers lists the members of a process group, except this process.
func otherMembers(group int) []int {
	return slices.DeleteFunc(proc.Numbers("/proc"), func(pid int) bool {
		own, _ := unix.Getpgid(pid)
		return own != group || pid == os.Getpid()
	})
}

func canRun(pid int) bool {
	stat, err := proc.ReadStat(pid)
	return errors.Is(err, os.ErrPermission) || (err == nil && !stat.Exiting && !proc.DefiesKill(pid))
}

// isPager recognises a pager that is still running. Its input is a pipe, so it opens
// the terminal itself to read keys, and it restores the modes when it ends.
func isPager(pid int) bool {
	dir := fmt.Sprintf("/proc/%d/fd", pid)
	target := func(fd int) string {
		link, _ := os.Readlink(fmt.Sprintf("%s/%d", dir, fd))
		return link
	}
	return canRun(pid) && strings.HasPrefix(target(0), "pipe:") && slices.ContainsFunc(proc.Numbers(dir), func(fd int) bool {
		return fd > 2 && (strings.HasPrefix(target(fd), "/dev/tty") || strings.HasPrefix(target(fd), "/dev/pts/"))
	})
}
