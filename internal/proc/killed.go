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
	threads, _ := os.ReadDir("/proc/" + strconv.Itoa(pid) + "/task") // A process that has gone defies nothing.
	for _, thread := range threads {
		status, _ := Read(pid, "task/"+thread.Name()+"/status")
		_, mask, _ := strings.Cut(status, "\nSigPnd:\t")
		mask, _, _ = strings.Cut(mask, "\n")
		pending, _ := strconv.ParseUint(mask, 16, 64)
		if pending&(1<<(unix.SIGKILL-1)) != 0 && strings.Contains(status, "\nState:\tD") {
			return true
		}
	}
	return false
}
