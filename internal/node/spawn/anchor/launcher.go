package anchor

import (
	"cmp"
	"errors"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

// A Launcher forks anchors through a helper process. It starts the helper when first needed,
// and again if the helper is lost. Its zero value is ready, and safe for concurrent use.
type Launcher struct {
	mu     sync.Mutex
	helper *helper
	// All the launcher's anchors inherit attributes and input.
	attributes hold.Attributes
	input      int
}

type helper struct{ pid, socket int }

func socketPair() (ours, theirs int, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, 0, err
	}
	if err := unix.SetNonblock(pair[0], true); err != nil {
		return 0, 0, errors.Join(err, unix.Close(pair[0]), unix.Close(pair[1]))
	}
	return pair[0], pair[1], nil
}

func startHelper(attributes hold.Attributes, input int) (*helper, error) {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(null)
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer unix.Close(theirs)
	// This is the running binary even after an upgrade has replaced its file.
	pid, err := syscall.ForkExec("/proc/self/exe", []string{hold.AnchorName}, &syscall.ProcAttr{
		Dir:   "/",
		Env:   []string{hold.LauncherVariable + "=1", "GOMAXPROCS=1", "GOGC=25", "GODEBUG=disablethp=1"},
		Files: []uintptr{uintptr(cmp.Or(input, null)), uintptr(null), uintptr(null), uintptr(theirs)},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		unix.Close(ours)
		return nil, err
	}
	// A failure shows as an anchor that does not answer.
	_ = unix.Sendmsg(ours, attributes.Encode(), nil, nil, unix.MSG_NOSIGNAL)
	return &helper{pid, ours}, nil
}

// order asks the helper for one anchor. It returns the socket to that anchor, and the helper
// that was asked.
func (l *Launcher) order() (control *os.File, asked *helper, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.helper == nil {
		if l.helper, err = startHelper(l.attributes, l.input); err != nil {
			return nil, nil, err
		}
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, nil, err
	}
	defer unix.Close(theirs)
	// A failure shows as an anchor that does not answer.
	_ = unix.Sendmsg(l.helper.socket, []byte{1}, unix.UnixRights(theirs), nil, unix.MSG_NOSIGNAL)
	return os.NewFile(uintptr(ours), "anchor"), l.helper, nil
}

// dismiss ends a helper that has died or hangs, unless another start has already done so.
func (l *Launcher) dismiss(h *helper) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if h == nil || l.helper != h {
		return
	}
	l.helper = nil
	unix.Close(h.socket)
	killChild(h.pid)
}

// killChild kills and reaps a child of ours. The pid cannot have been reused, because the
// child has not been reaped.
func killChild(pid int) {
	_ = unix.Kill(pid, unix.SIGKILL)
	go func() {
		for {
			if _, err := unix.Wait4(pid, nil, 0, nil); !errors.Is(err, unix.EINTR) {
				return
			}
		}
	}()
}
