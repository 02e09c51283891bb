package proc

import (
	"math"
	"sync"

	"golang.org/x/sys/unix"
)

var mostDescriptors = sync.OnceValue(func() uint64 {
	limit := unix.Rlimit{Cur: math.MaxInt32}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // Every kernel has this limit.
	return limit.Cur
})

// CloseIfScarce closes the pidfd if more than the given percentage of the program's descriptors
// were in use when it was opened, and reports whether it did so. The Handle goes on working, but has to poll.
func (h *Handle) CloseIfScarce(percent uint64) (closed bool) {
	// The kernel always gives out the lowest free number, so all lower numbers were in use.
	inUse := 0
	if closed = h.withPidfd(func(fd int) { inUse = fd }) && 100*uint64(inUse) > percent*mostDescriptors(); closed {
		h.Close()
	}
	return closed
}
