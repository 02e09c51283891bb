package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strconv"

	"github.com/coreos/go-systemd/v22/activation"
	notify "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/server/ondemand"
)

// An inheritance is what the manager keeps of its parent's descriptors.
type inheritance struct {
	// listener is systemd's socket, if there is one.
	listener *os.File
	// readiness is the pipe to a client that started us without systemd.
	readiness *os.File
}

// takeInheritance takes the listener or the readiness pipe, and closes every other inherited
// descriptor. Those would keep the first client's pipes open, and would be inherited by
// detached steps.
func takeInheritance(onDemand bool) inheritance {
	const readinessFD = 3
	var kept inheritance
	if files := activation.Files(true); len(files) > 0 {
		kept.listener = files[0]
	} else if onDemand && os.Getenv(ondemand.ReadyVariable) != "" {
		unix.CloseOnExec(readinessFD)
		kept.readiness = os.NewFile(readinessFD, "readiness")
	}
	open, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		// Whatever this process opened itself is close-on-exec.
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
	// Do not keep the first client's umask, because every task must be able to read the cgroups
	// that the manager makes.
	unix.Umask(0o022)
	return kept
}

// ready tells whoever started the manager that it listens, or why not.
func (i inheritance) ready(problem error) {
	if problem == nil {
		notifySystemd(notify.SdNotifyReady)
	}
	if i.readiness == nil {
		return
	}
	if problem != nil {
		fmt.Fprintln(i.readiness, problem)
	}
	i.readiness.Close()
}

// listen uses systemd's socket, or makes one. The caller must hold the lock.
func listen(p paths.Paths, activated *os.File) (listener *net.UnixListener, remove func(), err error) {
	if activated != nil {
		inherited, err := net.FileListener(activated)
		listener, isUnix := inherited.(*net.UnixListener)
		if !isUnix {
			return nil, nil, refuseBadSetup(errors.Join(errors.New("the socket from systemd is not a Unix stream socket; check stepmgr.socket"), err))
		}
		activated.Close()
		return listener, func() {}, nil
	}
	if err := os.Remove(p.Socket()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	if listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: p.Socket(), Net: "unix"}); err != nil {
		return nil, nil, err
	}
	listener.SetUnlinkOnClose(false)
	ours, err := os.Stat(p.Socket())
	if err != nil {
		return nil, nil, err
	}
	// Anyone may connect. The manager decides by peer credentials, and the socket of a user's
	// own manager is in a private directory.
	return listener, func() {
		// stepmgr.socket may have taken the path meanwhile.
		if now, err := os.Stat(p.Socket()); err == nil && os.SameFile(ours, now) {
			_ = os.Remove(p.Socket()) // A stale socket only refuses connections.
		}
	}, os.Chmod(p.Socket(), 0o666)
}
