package proc

import (
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// DefiesKill reports whether a thread of a process sleeps uninterruptibly with SIGKILL
// pending. That covers every fatal signal, because the kernel turns each into SIGKILL.
func DefiesKill(pid int) bool {
	// Most processes are alive and well, and need not be read thread by thread.
	if leader, _ := ReadFields(pid); !killPending(leader) && !strings.HasPrefix(leader["State"], "Z") {
		return false
	}
	for _, thread := range Threads(pid) {
		text, _ := Read(pid, "task/"+strconv.Itoa(thread)+"/status")
		if status := parseFields(text); killPending(status) && strings.HasPrefix(status["State"], "D") {
			return true
		}
	}
	return false
}

func killPending(status Fields) bool {
	return (status.Mask("SigPnd")|status.Mask("ShdPnd"))&(1<<(unix.SIGKILL-1)) != 0
}
