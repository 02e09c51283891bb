package proc

import (
	"errors"
	"fmt"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// ExitStatus reads from /proc the wait status of a process that its parent has not yet
// reaped. Use it only when the parent cannot be asked, because /proc also shows 0 for some
// processes that failed. So a 0 counts as known only where waitid is sure to give 0 too.
// Nothing is known during a shortage of descriptors.
func (h *Handle) ExitStatus() (status unix.WaitStatus, known bool) {
	stat, err := h.Stat()
	if err != nil || !stat.Dead() {
		return 0, false
	}
	if stat.Status != 0 {
		return stat.Status, true
	}
	if !showsGroupStatus() || !mayInspectZombie(h.id.PID) {
		return 0, false
	}
	// If it is still there, the answer was about this process.
	_, err = h.Stat()
	return 0, err == nil
}

// mayInspectZombie asks the kernel whether we may see a zombie's status. Without that
// permission, /proc silently shows 0. The same permission guards the link to the executable,
// and there a refusal is an error that we can see.
func mayInspectZombie(pid int) bool {
	link := "/proc/" + strconv.Itoa(pid) + "/exe"
	_, err := unix.Readlink(link, make([]byte, 1))
	// ENOENT must come from following the link, and not from looking it up.
	return errors.Is(err, unix.ENOENT) && unix.Lstat(link, new(unix.Stat_t)) == nil
}

// ZombiesShowTrueStatus reports whether /proc, and waitid with WNOWAIT, give the status of a
// whole process. Before Linux 5.17, both give the status of the main thread, which is 0
// after pthread_exit whatever the other threads do. Only reaping the process then gives the
// true status.
func ZombiesShowTrueStatus() bool { return showsGroupStatus() }

// showsGroupStatus goes by the kernel's version, because the change cannot be probed. On an
// older kernel with a backport, we are merely more cautious than necessary.
var showsGroupStatus = sync.OnceValue(func() bool {
	var name unix.Utsname
	return unix.Uname(&name) == nil && releaseAtLeast(unix.ByteSliceToString(name.Release[:]), 5, 17)
})

func releaseAtLeast(release string, wantMajor, wantMinor int) bool {
	var major, minor int
	_, err := fmt.Sscanf(release, "%d.%d", &major, &minor)
	return err == nil && (major > wantMajor || (major == wantMajor && minor >= wantMinor))
}
