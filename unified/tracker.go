package unified

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
)

const (
	// A kill is repeated at doubling intervals between these two bounds.
	firstRekill = 250 * time.Millisecond
	lastRekill  = 30 * time.Second
	// killFreezeWait bounds the freeze that is used on kernels without cgroup.kill. A task in
	// uninterruptible sleep never freezes, and must not delay the killing of the others.
	killFreezeWait = time.Second
)

// Procs implements cgroup.Tracker.
func (g *Group) Procs() ([]int, error) { return g.dir.IDs("cgroup.procs") }

// Signal implements cgroup.Tracker.
func (g *Group) Signal(sig syscall.Signal) error { return cgroup.SignalEach(g.Procs, sig) }

// Empty implements cgroup.Tracker by reading populated in cgroup.events.
func (g *Group) Empty() (bool, error) {
	events, err := g.dir.Counters("cgroup.events")
	if cgroup.Gone(err) {
		return true, nil
	}
	return err == nil && events["populated"] == 0, err
}

// WaitEmpty implements cgroup.Tracker.
func (g *Group) WaitEmpty(ctx context.Context) error { return g.await(ctx, g.Empty) }

// Watch signals changed, without blocking, when the group may have filled,
// emptied, frozen or thawed.
func (g *Group) Watch(changed chan<- struct{}) (stop func(), err error) {
	return g.hierarchy.Watcher.watch(g.dir.File("cgroup.events"), unix.IN_MODIFY, changed)
}

// await returns once reached is true. It looks again whenever cgroup.events changes.
func (g *Group) await(ctx context.Context, reached func() (bool, error)) error {
	if done, err := reached(); done || err != nil {
		return err
	}
	changed := make(chan struct{}, 1)
	if stop, err := g.Watch(changed); err == nil {
		defer stop()
	} else if !cgroup.Gone(err) {
		return err
	}
	// If someone else removes the group, its last notification can be lost.
	if stop, err := g.hierarchy.Watcher.watch(string(g.dir.Parent()), unix.IN_DELETE, changed); err == nil {
		defer stop()
	}
	for {
		if done, err := reached(); done || err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// CanFreeze reports whether the kernel has the v2 freezer (Linux 5.2).
func (g *Group) CanFreeze() bool { return g.dir.Has("cgroup.freeze") }

// Frozen implements cgroup.Tracker.
func (g *Group) Frozen() bool {
	frozen, _ := g.ReadFrozen()
	return frozen
}

// ReadFrozen is Frozen with an error if it cannot tell. A group that does not
// exist is not frozen.
func (g *Group) ReadFrozen() (bool, error) {
	events, err := g.dir.Counters("cgroup.events")
	if cgroup.Gone(err) {
		return false, nil
	}
	return events["frozen"] == 1, err
}

// Freeze implements cgroup.Tracker.
func (g *Group) Freeze(ctx context.Context) error {
	if !g.CanFreeze() {
		return fmt.Errorf("cgroup.freeze is %w", cgroup.ErrUnsupported)
	}
	if err := g.dir.Write("cgroup.freeze", "1"); err != nil {
		return err
	}
	err := g.await(ctx, func() (bool, error) {
		events, err := g.dir.Counters("cgroup.events")
		return events["frozen"] == 1, err
	})
	if err != nil {
		return errors.Join(err, g.Thaw())
	}
	return nil
}

// Thaw implements cgroup.Tracker.
func (g *Group) Thaw() error {
	if err := g.dir.Write("cgroup.freeze", "0"); !cgroup.Gone(err) {
		return err
	}
	return nil
}

// Kill implements cgroup.Tracker with cgroup.kill, or with freeze, signal and
// thaw on a kernel that lacks it. A killed group must not be used again: some
// kernels kill whatever is later cloned into it.
//
// The kill is repeated while the group stays populated, because many kernels
// miss a racing fork, and a process whose main thread has exited.
func (g *Group) Kill(ctx context.Context) error {
	for wait := firstRekill; ; wait = min(2*wait, lastRekill) {
		if empty, err := g.Empty(); empty || err != nil {
			return err
		}
		if g.dir.Write("cgroup.kill", "1") != nil {
			g.killFrozen(ctx)
		}
		if wait > firstRekill {
			// The error can be ignored: if a thread cannot be signalled, the group stays
			// populated and the loop goes on.
			_ = cgroup.SignalEach(func() ([]int, error) { return g.dir.IDs("cgroup.threads") }, unix.SIGKILL)
		}
		round, cancel := context.WithTimeout(ctx, wait)
		err := g.WaitEmpty(round)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return err
		}
	}
}

// killFrozen sends SIGKILL while the group is frozen, so that no process can fork. It
// ignores errors, because Kill tries again if the group stays populated.
func (g *Group) killFrozen(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, killFreezeWait)
	defer cancel()
	_ = g.Freeze(ctx)
	_ = g.Signal(unix.SIGKILL)
	_ = g.Thaw()
}
