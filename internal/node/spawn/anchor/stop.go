package anchor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

// Stop ends an anchor, waits for it and reaps it.
func Stop(ctx context.Context, anchor *proc.Handle) error {
	if err := kill(ctx, anchor); err != nil {
		return fmt.Errorf("end the anchor: %w", err)
	}
	anchor.Reap()
	return nil
}

// Discard undoes a start: it kills an anchor and the tasks that it holds, and waits for
// them. It needs no list of the tasks, and does not reap the anchor. It can be repeated,
// also by another manager.
func Discard(ctx context.Context, anchor *proc.Handle) error {
	// The anchor goes first, so that it forks no more.
	if err := kill(ctx, anchor); err != nil {
		return fmt.Errorf("end the anchor: %w", err)
	}
	if err := proc.RetryShortage(ctx, func() error { return killHeld(ctx, anchor.ID()) }); err != nil {
		return fmt.Errorf("end the held tasks: %w", err)
	}
	return nil
}

func kill(ctx context.Context, process *proc.Handle) error {
	if err := proc.RetryShortage(ctx, func() error { return process.Signal(unix.SIGKILL) }); err != nil {
		return err
	}
	return process.Wait(ctx)
}

// killHeld kills the held tasks of a dead anchor. It finds them by the anchor's session,
// which a task leaves only when it is released. The kernel does not reuse the anchor's pid
// while that session has a member.
func killHeld(ctx context.Context, anchor proc.ID) error {
	switch stat, err := proc.ReadStat(anchor.PID); {
	case anchor.PID <= 0 || (err == nil && stat.ID != anchor):
		return nil
	case err != nil && !errors.Is(err, proc.ErrGone):
		return err
	}
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return err
	}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == anchor.PID {
			continue
		}
		if session, err := unix.Getsid(pid); err != nil || session != anchor.PID {
			continue
		}
		task, stat, err := proc.Pin(pid)
		if errors.Is(err, proc.ErrGone) {
			continue
		} else if err != nil {
			return err
		}
		// Check the name too, because a later process may have reused the anchor's pid, led a
		// session and exited. The held tasks of an earlier release have the launcher's name.
		if stat.Session == anchor.PID && (stat.Comm == hold.AnchorName || stat.Comm == hold.LauncherName) {
			err = kill(ctx, task)
		}
		if task.Close(); err != nil {
			return err
		}
	}
	return nil
}
