package legacy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
)

const (
	// A kill is repeated at doubling intervals between these two bounds.
	firstRekill = 100 * time.Millisecond
	lastRekill  = 30 * time.Second
	// killFreezeWait bounds the freeze before a kill. A task in uninterruptible sleep never
	// freezes, and must not delay the killing of the others.
	killFreezeWait = time.Second
)

// Procs implements cgroup.Tracker. A process counts if any hierarchy holds it.
func (g *Group) Procs() ([]int, error) {
	var pids []int
	for _, m := range g.members {
		found, err := m.Dir.IDs("cgroup.procs")
		if err != nil {
			return nil, err
		}
		pids = append(pids, found...)
	}
	slices.Sort(pids)
	return slices.Compact(pids), nil
}

// Signal implements cgroup.Tracker.
func (g *Group) Signal(sig syscall.Signal) error { return cgroup.SignalEach(g.Procs, sig) }

// Empty implements cgroup.Tracker.
func (g *Group) Empty() (bool, error) {
	for _, m := range g.members {
		if tasks, err := m.Dir.IDs("tasks"); err != nil || len(tasks) > 0 {
			return false, err
		}
	}
	return true, nil
}

// WaitEmpty implements cgroup.Tracker.
func (g *Group) WaitEmpty(ctx context.Context) error { return poll(ctx, g.Empty) }

// Frozen implements cgroup.Tracker.
func (g *Group) Frozen() bool {
	frozen, _ := g.ReadFrozen()
	return frozen
}

// ReadFrozen is like Frozen, but returns an error if it cannot read the state. A group that
// does not exist, or has no freezer, is not frozen.
func (g *Group) ReadFrozen() (bool, error) {
	freezer, ok := g.member("freezer")
	if !ok {
		return false, nil
	}
	state, err := freezer.Dir.Read("freezer.state")
	if cgroup.Gone(err) {
		return false, nil
	}
	return state == "FROZEN", err
}

// Freeze implements cgroup.Tracker.
func (g *Group) Freeze(ctx context.Context) error {
	freezer, ok := g.member("freezer")
	if !ok {
		return fmt.Errorf("the freezer controller is %w", cgroup.ErrUnsupported)
	}
	// Asking again catches the tasks that were forked during the last attempt.
	err := poll(ctx, func() (bool, error) {
		err := freezer.Dir.Write("freezer.state", "FROZEN")
		return g.Frozen(), err
	})
	if err != nil {
		return errors.Join(err, g.Thaw())
	}
	return nil
}

// Thaw implements cgroup.Tracker.
func (g *Group) Thaw() error {
	if freezer, ok := g.member("freezer"); ok {
		if err := freezer.Dir.Write("freezer.state", "THAWED"); !cgroup.Gone(err) {
			return err
		}
	}
	return nil
}

// Kill implements cgroup.Tracker by freezing, signalling and thawing until the
// group is empty.
func (g *Group) Kill(ctx context.Context) error {
	for wait := firstRekill; ; wait = min(2*wait, lastRekill) {
		if empty, err := g.Empty(); empty || err != nil {
			return err
		}
		g.killFrozen(ctx)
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
	// On v1, a frozen task dies only once it is thawed. Thaw the whole subtree, since the job
	// may have frozen a child group itself.
	if freezer, ok := g.member("freezer"); ok {
		_ = freezer.Dir.Walk(func(dir cgroup.Dir) error {
			_ = dir.Write("freezer.state", "THAWED")
			return nil
		})
	}
}
