package proc

import (
	"os"
	"strconv"
)

// InOwnPIDNamespace reports whether a process is in the same PID namespace as the calling one.
func InOwnPIDNamespace(pid int) bool {
	theirs, _ := os.Readlink("/proc/" + strconv.Itoa(pid) + "/ns/pid")
	ours, _ := os.Readlink("/proc/self/ns/pid")
	return theirs == ours
}
