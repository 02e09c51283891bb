//go:build linux && (amd64 || arm64)

package hold

import (
	"syscall"
	"unsafe"
)

// The files raw*.go run in a forked child, where the runtime's other threads are
// gone and its locks may be held. Their code must not allocate, grow its stack,
// write a pointer or call anything that might.
//
// The linker allows a chain of nosplit calls 800 bytes of stack, and frames are larger in a
// debugger's build. To keep the chains short, a function that forks also returns in the
// child. Only the first function of a chain may grow the stack, which it does before it
// forks.

const (
	exitNotRun    = 125
	setSignalMask = 2 // SIG_SETMASK
	signalSetSize = 8
	allSignals    = ^uint64(0)
)

//go:nosplit
//go:norace
func sys(trap, a, b, c, d uintptr) (result uintptr, errno syscall.Errno) {
	result, _, errno = syscall.RawSyscall6(trap, a, b, c, d, 0, 0)
	return result, errno
}

// must makes a call that cannot fail, or whose failure a child can do nothing about.
//
//go:nosplit
//go:norace
func must(trap, a, b, c, d uintptr) {
	_, _, _ = syscall.RawSyscall6(trap, a, b, c, d, 0, 0)
}

// swapSignalMask blocks the signals of *set, and leaves the former mask there.
//
//go:nosplit
//go:norace
func swapSignalMask(set *uint64) {
	must(syscall.SYS_RT_SIGPROCMASK, setSignalMask, uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(set)), signalSetSize)
}

// receive reads size bytes to an address. It is false if the file ends or fails first.
//
//go:nosplit
//go:norace
func receive(fd, address, size uintptr) bool {
	for size > 0 {
		n, errno := sys(syscall.SYS_READ, fd, address, size, 0)
		if errno == syscall.EINTR {
			continue
		} else if errno != 0 || n == 0 {
			return false
		}
		address, size = address+n, size-n
	}
	return true
}

// at turns an address outside Go's heap into a pointer.
//
//go:nosplit
//go:norace
func at(address uintptr) unsafe.Pointer { return unsafe.Add(nil, address) }
