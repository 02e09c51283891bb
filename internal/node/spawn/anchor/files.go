package anchor

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

// ErrNoStatuses means that an anchor will never report its tasks' statuses. It is dead, or
// comes from a version that did not keep them.
var ErrNoStatuses = errors.New("the anchor does not have the tasks' exit statuses")

var errGone = errors.New("the anchor has gone")

// openFile reopens one of an anchor's descriptors through /proc, provided that the target of
// its link begins with kind.
func openFile(anchor *proc.Handle, fd int, kind string, flags int) (*os.File, error) {
	// Open with O_PATH first, which has no side effects, in case another process has reused
	// the pid.
	link, err := unix.Open(fmt.Sprintf("/proc/%d/fd/%d", anchor.PID(), fd), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(link)
	}
	switch stat, errStat := anchor.Stat(); {
	case errors.Is(errStat, proc.ErrGone) || stat.Exiting:
		return nil, errGone
	case errStat != nil:
		return nil, errStat
	case err != nil:
		return nil, err
	}
	path := "/proc/self/fd/" + strconv.Itoa(link)
	if name, err := os.Readlink(path); err != nil {
		return nil, err
	} else if !strings.HasPrefix(name, kind) {
		return nil, fs.ErrNotExist
	}
	return os.OpenFile(path, flags|unix.O_NONBLOCK, 0)
}

// Release lets an anchor's tasks run. It can be repeated, also by another manager. Repeat it
// after an error for which proc.IsShortage is true.
func Release(anchor *proc.Handle) error {
	gate, err := openFile(anchor, hold.GateFD, "pipe:", os.O_WRONLY)
	if err != nil {
		return fmt.Errorf("open the anchor's gate: %w", err)
	}
	defer gate.Close()
	raw, err := gate.SyscallConn()
	if err != nil {
		return err
	}
	// The write must not block. If the pipe is full, the tasks have already been released.
	errControl := raw.Control(func(fd uintptr) { _, err = unix.Write(int(fd), []byte{1}) })
	if err = errors.Join(errControl, err); err != nil && !errors.Is(err, unix.EAGAIN) {
		return fmt.Errorf("open the anchor's gate: %w", err)
	}
	return nil
}

// Statuses returns the wait statuses of an anchor's tasks, in order of rank, as waitid gave
// them to the anchor. It waits until the anchor has them all, and retries during a shortage.
// It can be repeated, also by another manager.
func Statuses(ctx context.Context, anchor *proc.Handle, tasks int) (statuses []uint32, err error) {
	err = proc.RetryShortage(ctx, func() error {
		statuses, err = readStatuses(ctx, anchor, tasks)
		return err
	})
	switch {
	case err == nil:
		return statuses, nil
	case errors.Is(err, errGone), errors.Is(err, fs.ErrNotExist), errors.Is(err, ErrNoStatuses):
		return nil, ErrNoStatuses
	case ctx.Err() != nil:
		err = ctx.Err()
	}
	return nil, fmt.Errorf("read the tasks' exit statuses from the anchor: %w", err)
}

func readStatuses(ctx context.Context, anchor *proc.Handle, tasks int) ([]uint32, error) {
	file, err := openFile(anchor, hold.StatusFD, "/memfd:"+hold.StatusFileName, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	done, err := openFile(anchor, hold.DoneFD, "pipe:", os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer done.Close()
	defer context.AfterFunc(ctx, func() { _ = done.SetDeadline(time.Now()) })()
	if _, err := io.ReadAll(done); err != nil {
		return nil, err
	}

	slots, err := io.ReadAll(file)
	if err != nil {
		return nil, err
	} else if len(slots) != 4*tasks {
		return nil, ErrNoStatuses
	}
	statuses := make([]uint32, tasks)
	for rank := range statuses {
		if statuses[rank] = binary.NativeEndian.Uint32(slots[4*rank:]); int32(statuses[rank]) < 0 {
			return nil, ErrNoStatuses
		}
	}
	return statuses, nil
}
