package hardware

import (
	"os"
	"strconv"
	"strings"
)

// MaxThreads returns how many processes and threads the kernel allows on the whole
// node, or 0 if it does not tell.
func MaxThreads() uint64 {
	read := func(name string) uint64 {
		text, _ := os.ReadFile("/proc/sys/kernel/" + name) // Without it there is only no warning.
		most, _ := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
		return most
	}
	return min(read("threads-max"), read("pid_max"))
}
