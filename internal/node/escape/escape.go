// Package escape hears of each process of a step that changes its cgroup.
//
// Cgroups send no such event. So three small eBPF programs keep a table of the step
// that each process descends from, and report each move of a process in that table.
// The table also finds what a process has forked since it left, wherever that is.
package escape

import (
	"encoding/binary"
	"errors"
	"hash/fnv"
	"os"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"
)

// A StepID stands for a step in the kernel's table.
type StepID uint64

// IDOf returns the id of the step with a key.
func IDOf(key string) StepID {
	hash := fnv.New64a()
	hash.Write([]byte(key))
	return StepID(hash.Sum64())
}

// A Move says that a process of a step has arrived in a cgroup. That may be one of the step's own.
type Move struct {
	Step StepID
	PID  int
	Comm string
	// Hierarchy is the number that /proc/PID/cgroup gives it, which is 0 for cgroup v2.
	Hierarchy int
	// Path is empty if the process was born there, since the kernel then tells no path.
	Path string
}

// A Watch follows the processes of all steps. It is safe for concurrent use.
type Watch struct {
	objects
	reader *ringbuf.Reader
	// Continued says that the programs have been at work since an earlier manager.
	Continued bool

	flushing sync.Mutex
	flushed  chan struct{}
}

// Open starts to watch, or takes over from an earlier manager. It needs root, and Linux 5.8.
func Open() (*Watch, error) {
	if !inFirstNamespaces() {
		return nil, errors.New("the manager runs in a container, whose pids and cgroups have other names in the kernel")
	}
	w := &Watch{flushed: make(chan struct{}, 1)}
	var err error
	if w.objects, err = loadPinned(); err == nil {
		w.Continued = true
	} else if w.objects, err = load(); err != nil {
		return nil, err
	} else if w.pin() != nil {
		_ = Unpin() // Without a BPF file system, the programs work for as long as this manager does.
	}
	if w.reader, err = ringbuf.NewReader(w.moves); err != nil {
		w.close()
		return nil, err
	}
	// A manager that a step has started again is no part of that step.
	_ = w.members.Delete(uint32(os.Getpid()))
	return w, nil
}

// inFirstNamespaces goes by the inode numbers that the kernel reserves for them.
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

// Flush returns once Run has passed on every move so far.
func (w *Watch) Flush() {
	w.flushing.Lock()
	defer w.flushing.Unlock()
	if w.reader.Flush() == nil {
		<-w.flushed
	}
}

// Follow enters a live process as one of a step's, and so all that it forks from now on.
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
