package cgroup

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Shortage reports whether err means that descriptors, memory, or inotify's
// instances or watches have run out. Such an error says nothing about the
// cgroup, and the same call may succeed later.
func Shortage(err error) bool {
	if call, ok := errors.AsType[*os.SyscallError](err); ok && strings.HasPrefix(call.Syscall, "inotify") && errors.Is(call, unix.ENOSPC) {
		return true
	}
	return errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM) || errors.Is(err, unix.ENOBUFS)
}

// DescriptorsScarce reports whether more than a percentage of the descriptors that the program
// may have were in use when fd was opened.
func DescriptorsScarce(fd int, percent uint64) bool {
	var limit unix.Rlimit
	// The kernel always gives out the lowest free number, so all lower numbers were in use.
	return unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil && 100*uint64(fd) > percent*limit.Cur
}
