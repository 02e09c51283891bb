package unmanaged

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/cli/attach"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/spawn/witness"
)

// A family is the processes of a step: the tasks, the orphans that the kernel has
// given to this process, and the descendants of both.
type family struct {
	step *attach.Supervised
	// earlierChildren are the children that this process had before the step began, such
	// as the tee of "stepmgr run … > >(tee log)". They are never reaped, so their pids
	// cannot be reused.
	earlierChildren []int
	// ranks maps the pid of each task that has not been reaped to its rank.
	ranks    map[int]int
	statuses []uint32
	// user and system are the CPU time of the reaped processes, including that of the
	// children that they reaped.
	user, system time.Duration
}

// newFamily makes this process a child subreaper, so that it inherits the tasks' orphans.
func newFamily(tasks []int) (*family, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("cannot keep track of the command's processes: PR_SET_CHILD_SUBREAPER: %w; run outside the sandbox that forbids it", err)
	}
	f := &family{ranks: map[int]int{}, statuses: make([]uint32, len(tasks))}
	for rank, pid := range tasks {
		f.ranks[pid] = rank
	}
	f.earlierChildren = slices.DeleteFunc(readTree()(os.Getpid()), func(pid int) bool { return slices.Contains(tasks, pid) })
	return f, nil
}

// children returns the direct children of this process that belong to the step, zombies included.
func (f *family) children() []int {
	found := slices.DeleteFunc(readTree()(os.Getpid()), func(pid int) bool { return f.step.IsWitness(pid) || slices.Contains(f.earlierChildren, pid) })
	// Always include the tasks, so that they can be signalled even if /proc cannot be read.
	found = slices.AppendSeq(found, maps.Keys(f.ranks))
	slices.Sort(found)
	return slices.Compact(found)
}

// reap collects the children that have ended.
func (f *family) reap() {
	for _, pid := range f.children() {
		status, usage, ended := f.step.Reap(pid)
		if !ended {
			continue
		}
		f.user += time.Duration(usage.Utime.Nano())
		f.system += time.Duration(usage.Stime.Nano())
		if rank, isTask := f.ranks[pid]; isTask {
			f.statuses[rank] = uint32(status)
			delete(f.ranks, pid)
		}
	}
}

func (f *family) tasksExited() bool { return len(f.ranks) == 0 }

// empty reports whether the step has no processes left. It cannot miss one: every process
// of the step is one of our children or descends from one, and a child stays listed until
// we reap it.
func (f *family) empty() bool { return f.tasksExited() && len(f.children()) == 0 }

// all lists the step's processes in ascending order.
func (f *family) all() []int { return f.list(readTree()) }

// list returns the step's processes in ascending order. It reads our own children a second
// time at the end, because a process that exits during the walk passes its children to us.
func (f *family) list(childrenOf tree) []int {
	found := childrenOf.descend(f.children())
	orphans := slices.DeleteFunc(f.children(), func(pid int) bool {
		_, known := slices.BinarySearch(found, pid)
		return known
	})
	found = append(found, childrenOf.descend(orphans)...)
	slices.Sort(found)
	return slices.Compact(found)
}

// living lists the step's processes without the zombies.
func (f *family) living() []int {
	return slices.DeleteFunc(f.all(), func(pid int) bool {
		status, err := proc.ReadFields(pid)
		return err != nil || (strings.HasPrefix(status["State"], "Z") && status["Threads"] == "1")
	})
}

// terminate makes sure that each process gets exactly one SIGTERM, and continues those
// that are stopped.
func (f *family) terminate() {
	groupHasIt := f.step.GroupHad(syscall.SIGTERM)
	signalEach(syscall.SIGTERM, func() []int {
		childrenOf := readTree()
		// Skip the descendants of a nested "stepmgr run", which sends them SIGTERM itself.
		aboveRuns := tree(func(pid int) []int {
			if children := childrenOf(pid); !slices.ContainsFunc(children, isWitness) {
				return children
			}
			return nil
		})
		return slices.DeleteFunc(f.list(aboveRuns), func(pid int) bool {
			group, _ := unix.Getpgid(pid)
			return groupHasIt && group == unix.Getpgrp()
		})
	})
	signalEach(syscall.SIGCONT, f.all)
}

func isWitness(pid int) bool { return proc.Comm(pid) == witness.Name }

func (f *family) kill() { signalEach(syscall.SIGKILL, f.all) }

// signalEach signals the listed processes, and is safe against the reuse of pids. It
// ignores errors: if a process cannot be signalled, the step is eventually reported as
// stuck.
func signalEach(sig syscall.Signal, list func() []int) {
	_ = cgroup.SignalEach(func() ([]int, error) { return list(), nil }, sig)
}
