package hardware

import (
	"os"
	"strconv"
	"strings"
)

// MaxThreads returns how many processes and threads the kernel allows on the whole node,
// or 0 if that cannot be read.
func MaxThreads() uint64 {
	read := func(name string) uint64 {
		text, _ := os.ReadFile("/proc/sys/kernel/" + name) // The value is used only for a warning.
		most, _ := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
		return most
	}
	return min(read("threads-max"), read("pid_max"))
}
