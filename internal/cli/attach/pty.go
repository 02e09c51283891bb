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

// foregroundCheck is the interval at which this process checks whether it is in the
// foreground again. It has to poll, because a shell sends no signal when it brings a running
// job to the foreground.
const foregroundCheck = 200 * time.Millisecond

// A pseudoTerminal stands in for the user's terminal, which tasks in another session cannot
// control. As with ssh, the user's terminal is in raw mode meanwhile. The methods do nothing
// on a nil receiver.
type pseudoTerminal struct {
	master, slave *os.File
	// user is the user's terminal. It is opened separately, so that it can be non-blocking.
	user   *os.File
	device uint64
	copied chan struct{}

	mu sync.Mutex
	// cooked has the saved modes of the user's terminal while that is in raw mode.
	cooked *term.State
	over   bool
}

// openPseudoTerminal returns nil unless both standard input and output are our terminal. In
// a pipeline, other programs need the terminal too, so the tasks then get our descriptors
// unchanged.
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
		// In the background, the terminal has the modes of the shell's prompt, which must not
		// be copied.
		if inForeground() {
			err = unix.IoctlSetTermios(master, unix.TCSETS, modes)
		}
	})
	return err
}

// withMaster calls use with the master's descriptor. It avoids File.Fd, which would make
// reads block.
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

// connect begins to copy in both directions. It calls typed for each key that sends a
// signal.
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
			_, _ = t.user.Write(buffer[:n]) // After a hangup, drop the output so that the tasks do not block. They get SIGHUP.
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

// refresh passes on the window's size. If this process is in the foreground, it also puts
// the user's terminal in raw mode and returns true.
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

// whileReleased restores the modes of the user's terminal, and keeps it out of raw mode
// during a call.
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

// disconnect copies the tasks' remaining output, and restores the user's terminal.
func (t *pseudoTerminal) disconnect() {
	if t == nil {
		return
	}
	// Do not wait for the end of the file, because a process that has left the step may keep
	// the terminal open.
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
