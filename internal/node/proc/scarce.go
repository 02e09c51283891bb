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

// CloseIfScarce gives up the pidfd if that was opened while the program had more than a
// percentage of its descriptors in use. The Handle goes on working, but has to poll.
func (h *Handle) CloseIfScarce(percent uint64) {
	// The kernel always gives out the lowest free number.
	inUse := 0
	if h.withPidfd(func(fd int) { inUse = fd }) && 100*uint64(inUse) > percent*mostDescriptors() {
		h.Close()
	}
}
