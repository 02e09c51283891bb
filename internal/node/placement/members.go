package placement

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/migrate"
)

// Members are all the processes beneath a step's scope but its anchor.
//
// Nearly always they are those of the payload, and the methods are then the payload's.
// But a program that may write the scope can make cgroups beside the payload, as runc
// does. The step has then spread, and from then on the methods cover the whole scope.
type Members struct {
	Payload, Scope *migrate.Group

	node   *migrate.Node
	anchor func() int
	spread atomic.Bool
}

// Members returns those of a site. anchor returns the pid of its anchor.
func (p *Placer) Members(site Site, anchor func() int) *Members {
	return &Members{Payload: p.Node.Group(site.Payload()), Scope: p.Node.Group(site.Whole()), node: p.Node, anchor: anchor}
}

// MarkSpread notes that the step has spread, as saved state or a process's move has shown.
func (m *Members) MarkSpread() { m.spread.Store(true) }

// Spread reports whether the step has ever been seen to have spread. It looks once more.
func (m *Members) Spread() bool { return m.spread.Load() || len(m.siblings()) > 0 }

// siblings returns the cgroups beside the payload.
func (m *Members) siblings() (siblings []*migrate.Group) {
	// A directory has two links, and one for each child.
	const usualLinks = 4
	var names []string
	for _, dir := range m.Scope.Dirs() {
		var stat unix.Stat_t
		if !m.spread.Load() && (unix.Stat(string(dir), &stat) != nil || stat.Nlink <= usualLinks) {
			continue
		}
		for _, name := range childrenOf(dir) {
			if name != PayloadLeaf && name != anchorLeaf && !slices.Contains(names, name) {
				names, siblings = append(names, name), append(siblings, m.node.Group(m.Scope.Location().Child(name)))
				m.MarkSpread()
			}
		}
	}
	return siblings
}

// childrenOf has none for a cgroup that cannot be read. Whatever is done with it next fails too.
func childrenOf(dir cgroup.Dir) (names []string) {
	entries, _ := os.ReadDir(string(dir))
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names
}

// AllButAnchors lists the children of each scope in a job's slice, without the anchors' cgroups.
func AllButAnchors(slice *migrate.Group) (found []migrate.Location) {
	dir := slice.Dirs()[0]
	for _, scope := range childrenOf(dir) {
		for _, name := range childrenOf(dir.Child(scope)) {
			if name != anchorLeaf {
				found = append(found, slice.Location().Child(scope).Child(name))
			}
		}
	}
	return found
}

// Counted returns the group whose counters stand for the step.
func (m *Members) Counted() *migrate.Group {
	if m.Spread() {
		return m.Scope
	}
	return m.Payload
}

// Procs lists the members in ascending order.
func (m *Members) Procs() ([]int, error) {
	group := m.Counted()
	pids, err := group.Procs()
	if group == m.Scope {
		pids = slices.DeleteFunc(pids, func(pid int) bool { return pid == m.anchor() })
	}
	return pids, err
}

// KnownEmpty is the quick test for the usual case: the payload is empty, and the step has
// not spread. It looks in that order, so that a process cannot slip from one to the other.
func (m *Members) KnownEmpty() bool {
	empty, _ := m.Payload.Empty() // It is false after an error.
	return empty && !m.Spread()
}

// WaitEmpty returns once there is no member.
func (m *Members) WaitEmpty(ctx context.Context) error {
	return m.untilEmpty(ctx, (*migrate.Group).WaitEmpty, func() {})
}

// Kill sends SIGKILL until there is no member.
func (m *Members) Kill(ctx context.Context) error {
	if m.KnownEmpty() {
		return nil
	}
	// The sweep keeps one cgroup that cannot be emptied from shielding the others.
	sweep := func() { _ = cgroup.SignalEach(m.Procs, unix.SIGKILL) }
	if m.Spread() {
		sweep()
	}
	return m.untilEmpty(ctx, (*migrate.Group).Kill, sweep)
}

// untilEmpty empties each cgroup. A process that is left after that has just moved, or is in
// the scope itself or with the anchor. It calls signalLeftovers for those, and waits for one of them.
func (m *Members) untilEmpty(ctx context.Context, empty func(*migrate.Group, context.Context) error, signalLeftovers func()) error {
	for {
		if err := empty(m.Payload, ctx); err != nil || !m.Spread() {
			return err
		}
		for _, sibling := range m.siblings() {
			if err := empty(sibling, ctx); err != nil {
				return err
			}
		}
		left, err := m.Procs()
		if err != nil || len(left) == 0 {
			return err
		}
		signalLeftovers()
		if err := proc.AwaitExit(ctx, left[0]); err != nil {
			return err
		}
	}
}

// Freeze freezes the payload and the cgroups beside it, or else leaves them all thawed.
func (m *Members) Freeze(ctx context.Context) error {
	err := m.Payload.Freeze(ctx)
	// Each round catches the cgroups that were made during the last.
	for frozen := 0; err == nil && frozen != len(m.siblings()); {
		siblings := m.siblings()
		for _, sibling := range siblings {
			// On cgroup v1 it need not exist in the freezer's hierarchy.
			if failure := sibling.Freeze(ctx); !cgroup.Gone(failure) && !errors.Is(failure, cgroup.ErrUnsupported) {
				err = cmp.Or(err, failure)
			}
		}
		if frozen = len(siblings); err != nil {
			err = errors.Join(err, m.Thaw())
		}
	}
	return err
}

// Thaw undoes Freeze.
func (m *Members) Thaw() (err error) {
	for _, group := range append(m.siblings(), m.Payload) {
		err = cmp.Or(err, group.Thaw())
	}
	return err
}

// Remove removes the payload and the cgroups beside it, once they are empty.
func (m *Members) Remove(ctx context.Context) (err error) {
	for _, group := range append(m.siblings(), m.Payload) {
		err = cmp.Or(err, group.Remove(ctx))
	}
	return err
}

// KillInScope kills whatever is left in the scope once the payload and the anchor have gone.
// It removes the anchor's cgroup on the way, because a cgroup without children need not be listed.
func (m *Members) KillInScope(ctx context.Context) error {
	anchor := m.node.Group(m.Scope.Location().Child(anchorLeaf))
	if err := anchor.Kill(ctx); err != nil {
		return err
	}
	_ = anchor.Remove(ctx) // Otherwise it goes with the scope.
	return m.Scope.Kill(ctx)
}

// RemoveChildren removes the cgroups in an empty payload.
func (m *Members) RemoveChildren(ctx context.Context) error {
	for _, name := range childrenOf(m.Payload.Dirs()[0]) {
		if err := m.node.Group(m.Payload.Location().Child(name)).Remove(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Usage reads the counters. Those of a step that has spread include the few pages of its anchor.
func (m *Members) Usage() cgroup.Usage {
	group := m.Counted()
	usage := group.Usage()
	for _, pids := range []*uint64{usage.Pids, usage.PidsPeak} {
		if group == m.Scope && pids != nil && *pids > 0 {
			*pids--
		}
	}
	return usage
}

// HeldMemory reads the memory without page cache.
func (m *Members) HeldMemory() *uint64 { return m.Counted().HeldMemory() }

// OOM is the payload's report. A kill beside the payload counts as one in it, and a
// limit there as one below it.
func (m *Members) OOM() (cgroup.OOMReport, error) {
	if !m.Spread() {
		return m.Payload.OOM()
	}
	// The scope is read first, so that a hit of the payload's limit is never taken for another's.
	whole, errWhole := m.Scope.OOM()
	ofAnchor, _ := m.node.Group(m.Scope.Location().Child(anchorLeaf)).OOM() // If it has gone, so has the scope.
	report, err := m.Payload.OOM()
	if err = cmp.Or(err, errWhole); err != nil {
		return report, err
	}
	ownHits := report.Levels[0].Hits
	report.Kills, report.Complete = max(report.Kills, whole.Kills-min(whole.Kills, ofAnchor.Kills)), report.Complete && whole.Complete
	if report.Below.Hits = max(report.Below.Hits, whole.Below.Hits-min(whole.Below.Hits, ownHits)); ownHits == 0 {
		report.Below.Limit = whole.Below.Limit
	}
	return report, nil
}
