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
	// strangers are the children that this process had before the step, such as the tee of
	// "stepmgr run … > >(tee log)". They are never reaped, so their pids stay theirs.
	strangers []int
	// ranks has the tasks that have yet to be reaped, by pid.
	ranks    map[int]int
	statuses []uint32
	// user and system are the CPU time of the reaped processes, and of all that those have reaped.
	user, system time.Duration
}

// newFamily makes this process the parent of the tasks' orphans.
func newFamily(tasks []int) (*family, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("cannot keep track of the command's processes: PR_SET_CHILD_SUBREAPER: %w; run outside the sandbox that forbids it", err)
	}
	f := &family{ranks: map[int]int{}, statuses: make([]uint32, len(tasks))}
	for rank, pid := range tasks {
		f.ranks[pid] = rank
	}
	f.strangers = slices.DeleteFunc(readTree()(os.Getpid()), func(pid int) bool { return slices.Contains(tasks, pid) })
	return f, nil
}

// children returns our own children in the step, zombies included.
func (f *family) children() []int {
	found := slices.DeleteFunc(readTree()(os.Getpid()), func(pid int) bool { return f.step.IsWitness(pid) || slices.Contains(f.strangers, pid) })
	// The tasks can be reached even if /proc cannot be read.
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

// empty cannot miss a process. Each has an ancestor among our children, and that stays listed until we reap it.
func (f *family) empty() bool { return f.tasksExited() && len(f.children()) == 0 }

// all lists the step's processes in ascending order.
func (f *family) all() []int { return f.list(readTree()) }

// list reads our own children again at the end, since a parent that exits meanwhile leaves us its own.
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

// living leaves out the zombies.
func (f *family) living() []int {
	return slices.DeleteFunc(f.all(), func(pid int) bool {
		status, err := proc.ReadFields(pid)
		return err != nil || (strings.HasPrefix(status["State"], "Z") && status["Threads"] == "1")
	})
}

// terminate sees to it that each process gets one SIGTERM, and wakes those that are stopped.
func (f *family) terminate() {
	groupHasIt := f.step.GroupHad(syscall.SIGTERM)
	signalEach(syscall.SIGTERM, func() []int {
		childrenOf := readTree()
		// A "stepmgr run" inside the step sends a SIGTERM of its own to all that is beneath it.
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

// signalEach is safe from the reuse of pids. A process that it may not signal makes the step stuck in the end.
func signalEach(sig syscall.Signal, list func() []int) {
	_ = cgroup.SignalEach(func() ([]int, error) { return list(), nil }, sig)
}
