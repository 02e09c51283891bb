package unmanaged

import "golang.org/x/sys/unix"

// terminateOnOurDeath has the kernel send each task SIGTERM if this process is killed.
//
// When one end of a pipe is closed, the kernel signals the owner (F_SETOWN) of the other
// end. So each task is made the owner of both ends of a pipe that stays open for as long
// as this process lives. The kernel remembers the process and not its pid, so a reused pid
// is never signalled. Unlike PR_SET_PDEATHSIG, this does not depend on the thread that
// forked the task.
func terminateOnOurDeath(tasks []int) {
	var files unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files) // It fails only for a bad address.
	// Each task takes two descriptors. Leave half of the limit for supervising the step,
	// which matters more.
	for _, pid := range tasks[:min(uint64(len(tasks)), files.Cur/4)] {
		var ends [2]int
		if unix.Pipe2(ends[:], unix.O_CLOEXEC) != nil {
			return
		}
		for _, fd := range ends {
			// If these calls fail, the task is still killed when the Slurm job ends.
			_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETOWN, pid)
			_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETSIG, int(unix.SIGTERM))
			_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_ASYNC)
		}
	}
}
