package cgroup

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// pinBatch bounds the descriptors that one sweep holds open.
const pinBatch = 512

// SignalEach sends the signals, in order, to every id that list returns.
//
// An id can be reused between listing and signalling. So SignalEach opens a pidfd for each
// process, lists the ids again, and signals only those that are still listed. Without a
// pidfd, it calls kill(2) right after the second listing. That happens for threads, on
// kernels without pidfds, and while descriptors are short. One free descriptor is therefore
// enough.
func SignalEach(list func() ([]int, error), signals ...syscall.Signal) error {
	ids, err := list()
	if err != nil {
		return err
	}
	var first error
	for batch := range slices.Chunk(ids, pinBatch) {
		if err := signalBatch(batch, list, signals); first == nil {
			first = err
		}
	}
	return first
}

func signalBatch(batch []int, list func() ([]int, error), signals []syscall.Signal) error {
	pinned := make(map[int]int, len(batch))
	unpin := func() {
		for _, fd := range pinned {
			unix.Close(fd)
		}
		clear(pinned)
	}
	defer unpin()
	for _, id := range batch {
		if fd, err := unix.PidfdOpen(id, 0); err == nil {
			pinned[id] = fd
		} else if Shortage(err) {
			unpin() // The rest of the program needs descriptors too.
			break
		}
	}
	listed, err := list()
	if Shortage(err) && len(pinned) > 0 {
		unpin()
		listed, err = list()
	}
	if err != nil {
		return err
	}
	var first error
	for _, id := range batch {
		if _, still := slices.BinarySearch(listed, id); !still {
			continue
		}
		for _, sig := range signals {
			if fd, ok := pinned[id]; ok {
				err = unix.PidfdSendSignal(fd, sig, nil, 0)
			} else {
				err = unix.Kill(id, sig)
			}
			if err != nil && !errors.Is(err, unix.ESRCH) && first == nil {
				first = fmt.Errorf("signal process %d: %w", id, err)
			}
		}
	}
	return first
}
