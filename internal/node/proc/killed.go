package proc

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// DefiesKill reports whether a thread sleeps uninterruptibly with SIGKILL pending,
// which is how the kernel delivers every fatal signal.
func DefiesKill(pid int) bool {
	// Most processes are alive and well, and need not be read thread by thread.
	if leader, _ := Read(pid, "status"); !killPending(leader) && !strings.Contains(leader, "\nState:\tZ") {
		return false
	}
	threads, _ := os.ReadDir("/proc/" + strconv.Itoa(pid) + "/task") // A process that has gone defies nothing.
	for _, thread := range threads {
		if status, _ := Read(pid, "task/"+thread.Name()+"/status"); killPending(status) && strings.Contains(status, "\nState:\tD") {
			return true
		}
	}
	return false
}

func killPending(status string) bool {
	for _, key := range []string{"\nSigPnd:\t", "\nShdPnd:\t"} {
		_, mask, _ := strings.Cut(status, key)
		mask, _, _ = strings.Cut(mask, "\n")
		if pending, _ := strconv.ParseUint(mask, 16, 64); pending&(1<<(unix.SIGKILL-1)) != 0 {
			return true
		}
	}
	return false
}
