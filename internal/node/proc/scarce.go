package proc

import "github.com/stepmgr/stepmgr/cgroup"

// CloseIfScarce closes the pidfd if more than the given percentage of the program's descriptors
// were in use when it was opened, and reports whether it did so. The Handle goes on working, but has to poll.
func (h *Handle) CloseIfScarce(percent uint64) (closed bool) {
	if h.withPidfd(func(fd int) { closed = cgroup.DescriptorsScarce(fd, percent) }); closed {
		h.Close()
	}
	return closed
}
