package proc

import (
	"os"
	"strconv"
)

// InOwnPIDNamespace reports whether a process is in the same PID namespace as the calling one.
func InOwnPIDNamespace(pid int) bool { return inOwnNamespace(pid, "pid") }

// InOwnMountNamespace reports whether a process is in the same mount namespace as the calling one.
func InOwnMountNamespace(pid int) bool { return inOwnNamespace(pid, "mnt") }

func inOwnNamespace(pid int, kind string) bool {
	theirs, _ := os.Readlink("/proc/" + strconv.Itoa(pid) + "/ns/" + kind)
	ours, _ := os.Readlink("/proc/self/ns/" + kind)
	return theirs == ours
}
