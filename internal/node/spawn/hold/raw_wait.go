//go:build linux && (amd64 || arm64)

package hold

import "syscall"

// The values of si_code for SIGCHLD.
const (
	childExited  = 1
	childKilled  = 2
	childDumped  = 3
	childStopped = 5
)

// ChildInfo is siginfo_t as waitid fills it on a 64-bit machine.
type ChildInfo struct {
	_, _, code, _ int32
	_, _, status  int32
	_             [100]byte
}

// Ended reports whether the child has exited or was killed.
func (c *ChildInfo) Ended() bool {
	return c.code == childExited || c.code == childKilled || c.code == childDumped
}

// Stopped reports whether a signal has stopped the child.
func (c *ChildInfo) Stopped() bool { return c.code == childStopped }

// WaitStatus returns what waitpid would give for a child that has ended.
//
//go:nosplit
//go:norace
func (c *ChildInfo) WaitStatus() syscall.WaitStatus {
	const coreDumped = 0x80
	switch c.code {
	case childExited:
		return syscall.WaitStatus(c.status << 8)
	case childDumped:
		return syscall.WaitStatus(c.status | coreDumped)
	}
	return syscall.WaitStatus(c.status)
}
