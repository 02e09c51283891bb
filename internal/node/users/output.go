package users

import (
	"io"
	"math"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"
)

// outputOf runs a command and returns what it had printed when it exited.
//
// It collects the output in a file, not in a pipe. [exec.Cmd.Output] waits until its pipe
// is closed, which any child of the command or any concurrent fork can delay. Setting
// WaitDelay would instead make a successful run fail on a busy node.
func outputOf(command *exec.Cmd) (string, error) {
	fd, err := unix.MemfdCreate("output", unix.MFD_CLOEXEC)
	if err != nil {
		return "", os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "output")
	defer file.Close()
	command.Stdout = file
	errRun := command.Run()
	text, err := io.ReadAll(io.NewSectionReader(file, 0, math.MaxInt64))
	if errRun != nil {
		err = errRun
	}
	return string(text), err
}
