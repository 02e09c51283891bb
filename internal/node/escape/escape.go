// Package escape reports each process of a step that changes its cgroup.
//
// Cgroups send no such event. So three small eBPF programs keep a table of the step that
// each process descends from, and report each move of a process in that table. The table
// also lists the processes that an escaped process has forked, wherever they are.
package escape

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"
)

// A StepID stands for a step in the kernel's table.
type StepID uint64

// NewID returns an id that is not 0. It is random, because processes are killed by their
// step's id. A user who could choose the id could get another user's step killed.
func NewID() StepID { return StepID(rand.Uint64() | 1<<63) }

// A Move says that a process of a step has arrived in a cgroup. That may be one of the step's own.
type Move struct {
	Step StepID
	PID  int
	Comm string
	// Hierarchy is the hierarchy's number in /proc/PID/cgroup, which is 0 for cgroup v2.
	Hierarchy int
	// Path is empty if the process was cloned into the cgroup, because the kernel then
	// reports no path.
	Path string
}

// A Watch follows the processes of all steps. It is safe for concurrent use.
type Watch struct {
	objects
	reader *ringbuf.Reader
	// Continued says that an earlier manager loaded the programs, and that they have run ever
	// since.
	Continued bool

	// flushing is a lock that is held from the request for a flush until Run signals its end
	// on flushed.
	flushing, flushed chan struct{}
}

// Open starts to watch, or takes over from an earlier manager. It needs root, and Linux 5.8.
func Open(bootID string) (*Watch, error) {
	if !inFirstNamespaces() {
		return nil, errors.New("the manager runs in a container, whose pids and cgroups have other names in the kernel")
	}
	w := &Watch{flushing: make(chan struct{}, 1), flushed: make(chan struct{}, 1)}
	var err error
	if w.objects, err = loadPinned(); err == nil {
		w.Continued = true
	} else if w.objects, err = load(bootID); err != nil {
		return nil, err
	} else if w.pin() != nil {
		_ = Unpin() // Without a BPF file system, the programs work for as long as this manager does.
	}
	if w.reader, err = ringbuf.NewReader(w.moves); err != nil {
		w.close()
		return nil, err
	}
	// If a step has started this manager, the manager is still no part of that step.
	_ = w.members.Delete(uint32(os.Getpid()))
	return w, nil
}

// inFirstNamespaces reports whether this process is in the initial PID and cgroup
// namespaces. The kernel gives those fixed inode numbers.
func inFirstNamespaces() bool {
	const firstPIDs, firstCgroups = 0xEFFFFFFC, 0xEFFFFFFB
	var pids, cgroups unix.Stat_t
	return unix.Stat("/proc/self/ns/pid", &pids) == nil && pids.Ino == firstPIDs &&
		unix.Stat("/proc/self/ns/cgroup", &cgroups) == nil && cgroups.Ino == firstCgroups
}

// Run passes each move to hear, in order, for as long as the manager lives.
func (w *Watch) Run(hear func(Move)) {
	var record ringbuf.Record
	for {
		switch err := w.reader.ReadInto(&record); {
		case errors.Is(err, ringbuf.ErrFlushed):
			w.flushed <- struct{}{}
		case err == nil:
			if move := parseMove(record.RawSample); move.PID != os.Getpid() {
				hear(move)
			}
		}
	}
}

func parseMove(sample []byte) Move {
	var raw rawMove
	whole := make([]byte, binary.Size(raw))
	copy(whole, sample)
	_, _ = binary.Decode(whole, binary.NativeEndian, &raw) // It has the right size.
	return Move{Step: raw.Step, PID: int(raw.PID), Comm: unix.ByteSliceToString(raw.Comm[:]), Hierarchy: int(raw.Hierarchy), Path: unix.ByteSliceToString(raw.Path[:])}
}

// Flush returns once Run has passed on every move so far. A job that moves processes
// without a pause can keep that from happening, so ctx must have a deadline.
func (w *Watch) Flush(ctx context.Context) error {
	select {
	case w.flushing <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := w.reader.Flush(); err != nil {
		<-w.flushing
		return err
	}
	select {
	case <-w.flushed:
		<-w.flushing
		return nil
	case <-ctx.Done():
		go func() { <-w.flushed; <-w.flushing }()
		return ctx.Err()
	}
}

// LostSince reports whether a process or a move has been dropped since a time on the
// monotonic clock, because the table or the ring buffer was full.
func (w *Watch) LostSince(since time.Duration) bool {
	var last uint64
	return w.members.Lookup(uint32(lostKey), &last) != nil || time.Duration(last) > since
}

// Follow enters a live process in the table as part of a step. Everything that it forks from
// now on is entered too.
func (w *Watch) Follow(pid int, step StepID) error { return w.members.Put(uint32(pid), step) }

// Forget takes back Follow.
func (w *Watch) Forget(pid int) { _ = w.members.Delete(uint32(pid)) }

// Processes lists the live processes that descend from a step, in ascending order.
func (w *Watch) Processes(step StepID) (found []int, err error) {
	const batch = 1024
	pids, steps := make([]uint32, batch), make([]StepID, batch)
	for cursor := new(ebpf.MapBatchCursor); err == nil; {
		var n int
		n, err = w.members.BatchLookup(cursor, pids, steps, nil)
		for i := range n {
			if steps[i] == step {
				found = append(found, int(pids[i]))
			}
		}
	}
	if !errors.Is(err, ebpf.ErrKeyNotExist) {
		return nil, err
	}
	slices.Sort(found)
	return found, nil
}
