package handover

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/node/spawn/execfail"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

// taskFlag is stepmgr's first argument when it is a relayed task.
const taskFlag = "--relayed-task"

// A task branches off here, so that the job does not pay for the rest of stepmgr's start-up.
func init() {
	if len(os.Args) > 2 && os.Args[1] == taskFlag {
		os.Exit(runTask(os.Args[2:]))
	}
}

// runTask returns only if the command cannot be executed.
func runTask(argv []string) int {
	rank, _ := strconv.Atoi(os.Getenv("STEPMGR_TASK_ID")) // Every task has it.
	problem, status := "", api.ExitFailure
	if err := takeFiles(rank); err != nil {
		problem = "the command cannot get its open files: " + err.Error()
	} else {
		var failure hold.Failure
		failure, status = hold.Exec(argv, os.Environ(), rank)
		problem = execfail.Explain(context.Background(), failure, hold.Spec{Argv: argv, Env: os.Environ()})
	}
	if rank == 0 {
		fmt.Fprintln(os.Stderr, "stepmgr:", safetext.Line(problem))
	}
	return status
}

func takeFiles(rank int) error {
	offered, files, err := ask()
	if err != nil {
		return err
	}
	// The descriptors have arrived at the lowest free numbers. Move them out of the way of
	// the numbers that they are meant to have.
	for i := range files {
		for slices.Contains(offered.Numbers, files[i]) {
			if files[i], err = unix.FcntlInt(uintptr(files[i]), unix.F_DUPFD_CLOEXEC, files[i]+1); err != nil {
				return os.NewSyscallError("fcntl", err)
			}
		}
	}
	unix.CloseOnExec(unix.Stdin)
	for i, number := range offered.Numbers {
		if err := unix.Dup3(files[i], number, 0); err != nil {
			return os.NewSyscallError("dup3", err)
		}
	}
	if offered.Terminal && rank == 0 {
		return os.NewSyscallError("take the terminal", unix.IoctlSetInt(unix.Stdin, unix.TIOCSCTTY, 0))
	}
	return nil
}

func ask() (offered description, files []int, err error) {
	if _, err := ignoringEINTR(func() (int, error) { return unix.Write(unix.Stdin, []byte{1}) }); err != nil {
		return offered, nil, err
	}
	answer, rights := make([]byte, 4096), make([]byte, unix.CmsgSpace(4*maxFiles))
	var length int
	n, err := ignoringEINTR(func() (n int, err error) {
		n, length, _, _, err = unix.Recvmsg(unix.Stdin, answer, rights, unix.MSG_CMSG_CLOEXEC)
		return n, err
	})
	if err == nil {
		err = json.Unmarshal(answer[:n], &offered)
	}
	if messages, _ := unix.ParseSocketControlMessage(rights[:length]); len(messages) == 1 {
		files, _ = unix.ParseUnixRights(&messages[0]) // They are counted below.
	}
	if err == nil && len(files) != len(offered.Numbers) {
		err = unix.EMFILE
	}
	return offered, files, err
}
