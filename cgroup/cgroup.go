// Package cgroup holds what both versions of Linux control groups have in
// common: the Tracker and Controller interfaces, the values that cross them,
// and access to control files.
//
// Package unified implements the interfaces on cgroup v2, package
// migrate/legacy on v1, and package migrate combines the two to suit a node.
package cgroup

import (
	"context"
	"errors"
	"syscall"
)

// ErrUnsupported marks a feature that the kernel, or this part of the
// hierarchy, does not offer.
var ErrUnsupported = errors.New("not available")

// A Tracker follows and ends the processes in a group and its descendants.
// A group that no longer exists counts as empty.
type Tracker interface {
	// Procs lists the processes in ascending order.
	Procs() ([]int, error)
	// Signal sends sig once to every process.
	Signal(sig syscall.Signal) error
	// Freeze returns once the kernel has confirmed that every task is frozen.
	// If ctx ends first, it thaws the group again and returns the context's error.
	Freeze(ctx context.Context) error
	// Thaw undoes the group's own freeze. The group stays frozen if an ancestor is frozen.
	Thaw() error
	// Frozen reports whether the group is frozen, by itself or by an ancestor.
	Frozen() bool
	// Kill sends SIGKILL to every process and returns once the group is empty,
	// or with the context's error.
	Kill(ctx context.Context) error
	// Empty reports whether no live task is left.
	Empty() (bool, error)
	// WaitEmpty returns once the group is empty, or with the context's error.
	WaitEmpty(ctx context.Context) error
}

// A Controller limits a group's resources and reads its counters.
type Controller interface {
	// Controls reports whether the group has the control files for r.
	Controls(r Resource) bool
	// Set writes the limit on r and reads it back. The error wraps
	// ErrUnsupported if a limit is asked for and cannot exist here.
	Set(r Resource, limits Limits) error
	// Deny forbids the group to use devices in the given ways, for as long as the group
	// exists. An access that overlaps a rule is refused, and all other accesses are
	// unaffected. The error wraps ErrUnsupported if devices cannot be denied here.
	Deny(rules []DeviceRule) error
	// Usage reads the counters that the kernel offers and leaves the rest nil.
	Usage() Usage
	// HeldMemory reads the bytes of anonymous and shared memory, which is the group's memory
	// without the page cache. It returns nil if the kernel does not report them.
	HeldMemory() *uint64
	// OOM reads the out-of-memory counters. The error wraps ErrUnsupported if the kernel does
	// not count kills. A Shortage is returned as an error, and never as a count of 0.
	OOM() (OOMReport, error)
	// WatchOOM sends to changed, without blocking, whenever the result of OOM may have
	// changed.
	WatchOOM(changed chan<- struct{}) (stop func(), err error)
}

// Notify signals c unless a signal is already waiting there. Notifications
// merge, so a receiver must read the state again and never count them.
func Notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
