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

// Members are all the processes beneath a step's scope, except its anchor.
//
// Nearly always they are all in the payload, and the methods then act only on the payload.
// But a program that may write the scope can make cgroups beside the payload, as runc does.
// The step has then "spread", and from then on the methods cover the whole scope.
type Members struct {
	Payload, Scope *migrate.Group

	node   *migrate.Node
	anchor func() int
	spread atomic.Bool
}

// Members returns the members of a site. anchor returns the pid of the site's anchor.
func (p *Placer) Members(site Site, anchor func() int) *Members {
	return &Members{Payload: p.Node.Group(site.Payload()), Scope: p.Node.Group(site.Whole()), node: p.Node, anchor: anchor}
}

// MarkSpread notes that the step has spread, as saved state or a process's move has shown.
func (m *Members) MarkSpread() { m.spread.Store(true) }

// Spread reports whether the step has spread, now or at any earlier check.
func (m *Members) Spread() bool { return m.spread.Load() || len(m.siblings()) > 0 }

// siblings returns the cgroups beside the payload.
func (m *Members) siblings() (siblings []*migrate.Group) {
	// A directory has two links, plus one for each child. The usual children are the payload
	// and the anchor's cgroup.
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

// childrenOf lists a cgroup's children. It returns none if the cgroup cannot be read, since
// the caller's next operation on it then fails too.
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

// Counted returns the group from which the step's counters are read.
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

// KnownEmpty is a quick test for the usual case: the payload is empty, and the step has not
// spread. It checks in that order, so that it cannot miss a process that moves from the
// payload to a new cgroup beside it.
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
	// Signal all members first, so that a cgroup that cannot be emptied does not delay the
	// killing in the others.
	sweep := func() { _ = cgroup.SignalEach(m.Procs, unix.SIGKILL) }
	if m.Spread() {
		sweep()
	}
	return m.untilEmpty(ctx, (*migrate.Group).Kill, sweep)
}

// untilEmpty calls empty for the payload and each cgroup beside it, until no member is left.
// A process that remains after one round has just moved, or is directly in the scope or in
// the anchor's cgroup. untilEmpty then calls signalLeftovers, and waits for one such process
// to exit before the next round.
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
// It removes the anchor's cgroup first, because a scope without children can be checked
// without listing its directory.
func (m *Members) KillInScope(ctx context.Context) error {
	anchor := m.node.Group(m.Scope.Location().Child(anchorLeaf))
	if empty, _ := anchor.Empty(); empty {
		for _, dir := range anchor.Dirs() {
			_ = dir.Remove() // If this fails, the cgroup is removed with the scope.
		}
	}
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

// OOM returns the payload's report. If the step has spread, a kill beside the payload counts
// as a kill in it, and a limit beside the payload counts as a limit below it.
func (m *Members) OOM() (cgroup.OOMReport, error) {
	if !m.Spread() {
		return m.Payload.OOM()
	}
	// Read the scope first, so that a hit of the payload's limit in between is never blamed
	// on another cgroup.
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
