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
// [exec.Cmd.Output] waits for a pipe to close, which any child or concurrent fork
// can put off, and its WaitDelay fails a good run on a busy node. A file needs neither.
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
