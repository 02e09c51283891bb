package attach

import (
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// foregroundCheck spaces out the looks at whether this process has the terminal again. A
// shell that brings a running job to the foreground sends it no signal.
const foregroundCheck = 200 * time.Millisecond

// A pseudoTerminal stands in for the user's terminal, which tasks in another session cannot
// control. As with ssh, the user's is raw meanwhile. The methods do nothing for nil.
type pseudoTerminal struct {
	master, slave *os.File
	// user is the user's terminal, opened anew so that it need not block.
	user   *os.File
	device uint64
	copied chan struct{}

	mu sync.Mutex
	// cooked is what the user's terminal was like, while it is raw.
	cooked *term.State
	over   bool
}

// openPseudoTerminal returns nil unless standard input and output are both our terminal. In a
// pipeline other programs need that too, so the tasks then get the descriptors as they are.
func openPseudoTerminal() (*pseudoTerminal, error) {
	var input unix.Stat_t
	modes, errModes := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS)
	if _, err := unix.IoctlGetUint32(unix.Stdin, unix.TIOCGPGRP); err != nil || errModes != nil || unix.Fstat(unix.Stdin, &input) != nil {
		return nil, nil
	}
	t := &pseudoTerminal{device: input.Rdev}
	if !t.isUsers(unix.Stdout) {
		return nil, nil
	} else if err := t.open(modes); err != nil {
		t.close()
		return nil, fmt.Errorf("cannot make a terminal for the command: %w; redirect its input from /dev/null to do without", err)
	}
	return t, nil
}

func (t *pseudoTerminal) open(modes *unix.Termios) (err error) {
	if t.user, err = os.OpenFile("/dev/tty", os.O_RDWR, 0); err != nil {
		return err
	} else if t.master, err = os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0); err != nil {
		return err
	}
	t.withMaster(func(master int) {
		if err = unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
			return
		}
		slave, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
		if err = errno; errno != 0 {
			return
		}
		t.slave, err = os.NewFile(slave, "terminal"), nil
		// In the background, the modes are those of the shell's prompt.
		if inForeground() {
			err = unix.IoctlSetTermios(master, unix.TCSETS, modes)
		}
	})
	return err
}

// withMaster does without File.Fd, which would make reads block.
func (t *pseudoTerminal) withMaster(use func(fd int)) {
	if raw, err := t.master.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) }) // It fails only once the file is closed.
	}
}

func (t *pseudoTerminal) isUsers(fd int) bool {
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFCHR && stat.Rdev == t.device
}

// replacementFor returns the descriptor that the tasks get in place of one of ours.
func (t *pseudoTerminal) replacementFor(fd int) int {
	if t != nil && t.isUsers(fd) {
		return int(t.slave.Fd())
	}
	return fd
}

// connect begins to copy in both directions. typed hears of each key that sends a signal.
func (t *pseudoTerminal) connect(typed func(sig syscall.Signal, foreground int)) {
	if t == nil {
		return
	}
	t.refresh()
	t.copied = make(chan struct{})
	go func() {
		defer close(t.copied)
		buffer := make([]byte, 32<<10)
		for n, err := t.master.Read(buffer); err == nil; n, err = t.master.Read(buffer) {
			_, _ = t.user.Write(buffer[:n]) // After a hangup the tasks must not block, and SIGHUP tells them.
		}
	}()
	go t.copyInput(typed)
}

func (t *pseudoTerminal) copyInput(typed func(sig syscall.Signal, foreground int)) {
	buffer := make([]byte, 4<<10)
	for {
		if !t.refresh() {
			select {
			case <-time.After(foregroundCheck):
				continue
			case <-t.copied:
				return
			}
		}
		n, err := t.readKeys(buffer)
		if err != nil {
			return
		}
		signals, foreground := t.signalsOf(buffer[:n])
		if _, err := t.master.Write(buffer[:n]); err != nil {
			return
		}
		for _, sig := range signals {
			typed(sig, foreground)
		}
	}
}

// readKeys reads nothing in the background, where a read would stop this process.
func (t *pseudoTerminal) readKeys(buffer []byte) (n int, err error) {
	raw, err := t.user.SyscallConn()
	if err != nil {
		return 0, err
	}
	errWait := raw.Read(func(fd uintptr) bool {
		if !inForeground() {
			n, err = 0, nil
		} else if n, err = unix.Read(int(fd), buffer); n == 0 {
			err = unix.EIO // The terminal has hung up.
		}
		return err != unix.EAGAIN && err != unix.EINTR //nolint:errorlint // A bare errno.
	})
	if errWait != nil {
		return 0, errWait
	}
	return n, err
}

// signalsOf returns the signals that keys will make the tasks' terminal send, and to which group.
func (t *pseudoTerminal) signalsOf(keys []byte) (signals []syscall.Signal, foreground int) {
	t.withMaster(func(master int) {
		modes, err := unix.IoctlGetTermios(master, unix.TCGETS)
		group, _ := unix.IoctlGetUint32(master, unix.TIOCGPGRP)
		if foreground = int(group); err != nil || modes.Lflag&unix.ISIG == 0 {
			return
		}
		byKey := map[byte]syscall.Signal{modes.Cc[unix.VINTR]: unix.SIGINT, modes.Cc[unix.VQUIT]: unix.SIGQUIT, modes.Cc[unix.VSUSP]: unix.SIGTSTP}
		for _, key := range keys {
			if sig, sends := byKey[key]; sends && key != 0 {
				signals = append(signals, sig)
			}
		}
	})
	return signals, foreground
}

// refresh passes on the window's size, and makes the user's terminal raw if it is ours. It reports whether it is.
func (t *pseudoTerminal) refresh() (ours bool) {
	if t == nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if size, err := unix.IoctlGetWinsize(unix.Stdin, unix.TIOCGWINSZ); err == nil {
		t.withMaster(func(master int) { _ = unix.IoctlSetWinsize(master, unix.TIOCSWINSZ, size) })
	}
	switch ours = !t.over && inForeground(); {
	case !ours:
		t.cooked = nil // The shell has taken the terminal, and has set its own modes.
	case t.cooked == nil:
		t.cooked, _ = term.MakeRaw(unix.Stdin) // It fails only after a hangup.
	}
	return ours
}

// whileReleased puts the user's terminal back as it was, and keeps it so during a call.
func (t *pseudoTerminal) whileReleased(call func()) {
	if t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.cooked != nil && inForeground() {
			_ = term.Restore(unix.Stdin, t.cooked) // It fails only after a hangup.
		}
		t.cooked = nil
	}
	call()
}

// disconnect shows what the tasks have written, and gives the user's terminal back.
func (t *pseudoTerminal) disconnect() {
	if t == nil {
		return
	}
	// A process that has left the step may keep the terminal open, so there may be no end to wait for.
	_ = t.master.SetReadDeadline(time.Now())
	<-t.copied
	const mostBuffered = 128 << 10
	t.withMaster(func(master int) {
		buffer := make([]byte, mostBuffered)
		for len(buffer) > 0 {
			n, _ := unix.Read(master, buffer)
			if n <= 0 {
				return
			}
			_, _ = t.user.Write(buffer[:n])
			buffer = buffer[n:]
		}
	})
	t.whileReleased(func() { t.over = true })
}

func (t *pseudoTerminal) close() {
	if t != nil {
		t.user.Close()
		t.master.Close()
		t.slave.Close()
	}
}
