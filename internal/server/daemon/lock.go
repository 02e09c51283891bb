package daemon

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/server/ondemand"
)

var errRunning = errors.New("another manager is running")

// These are the locked bytes of the lock file. Every manager locks managerByte. A permanent
// manager first locks permanentByte, which distinguishes it from an on-demand manager.
const (
	managerByte = iota
	permanentByte
)

const takeoverTimeout = 30 * time.Second

// lock makes this process the only manager, for the rest of its life. A permanent manager takes
// over from an on-demand one, without any effect on the jobs.
func lock(p paths.Paths, onDemand bool) error {
	fd, err := unix.Open(filepath.Join(p.Runtime, "lock"), unix.O_RDWR|unix.O_CREAT|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return fmt.Errorf("open the lock in %s: %w", p.Runtime, err)
	}
	control := func(command int, offset int64) (*unix.Flock_t, error) {
		region := &unix.Flock_t{Type: unix.F_WRLCK, Start: offset, Len: 1}
		return region, unix.FcntlFlock(uintptr(fd), command, region)
	}
	// holder returns the pid that has a byte, or 0.
	holder := func(offset int64) int {
		if region, err := control(unix.F_GETLK, offset); err == nil && region.Type != unix.F_UNLCK {
			return int(region.Pid)
		}
		return 0
	}
	if onDemand {
		// If the service is installed, an on-demand manager must not run, because it would
		// replace the socket of stepmgr.socket.
		if holder(permanentByte) != 0 || (p.System && ondemand.ServiceInstalled()) {
			return errRunning
		} else if _, err := control(unix.F_SETLK, managerByte); isHeld(err) {
			return errRunning
		} else if err != nil {
			return fmt.Errorf("take the lock in %s: %w", p.Runtime, err)
		}
		return nil
	}

	if _, err := control(unix.F_SETLK, permanentByte); isHeld(err) {
		return fmt.Errorf("%w as process %d; stop it first, which touches no job", errRunning, holder(permanentByte))
	} else if err != nil {
		return fmt.Errorf("take the lock in %s: %w", p.Runtime, err)
	}
	if pid := holder(managerByte); pid > 0 {
		_ = unix.Kill(pid, unix.SIGTERM) // It may have just exited.
	}
	acquired := make(chan error, 1)
	go func() {
		for {
			if _, err := control(unix.F_SETLKW, managerByte); !errors.Is(err, unix.EINTR) {
				acquired <- err
				return
			}
		}
	}()
	select {
	case err := <-acquired:
		return err
	case <-time.After(takeoverTimeout):
		// Do not wrap errRunning, which would prevent a restart. The other manager has been
		// told to stop, and may still do so.
		return fmt.Errorf("another manager is running as process %d and does not give way; kill it, which touches no job", holder(managerByte))
	}
}

// isHeld reports whether a lock failed because another process has it, and not for a reason
// such as a lack of memory.
func isHeld(err error) bool { return errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) }
