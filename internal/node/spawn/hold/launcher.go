package hold

import (
	"strconv"
	"syscall"
	"unsafe"
)

// The launcher is the manager's own binary, executed once with LauncherVariable set and a
// socket as ControlFD. It reads its Attributes from that socket. Then it forks an anchor for
// each socket that it is sent, and exits when the manager does. Such a fork takes a tenth of
// the time of starting a Go program. An anchor has a single thread and no runtime, because
// Go's own threads would count against the job's pids, and would wake up inside its memory
// limit.
//
// Each such socket then leads to the anchor, whose answers are int64s, with a
// negative errno for a failure:
//
//  1. The anchor answers with its pid.
//  2. The manager sends the length of the plan, as a uint64 that is 0 for no tasks.
//     That tells the anchor to stay; the end of the file tells it to exit.
//  3. If there is a plan, the anchor answers with the address for it.
//  4. Once the anchor is in the job, the manager sends EncodePlan.
//  5. The anchor forks, and answers with the number of tasks and an int32 for each pid.
//  6. A released task that cannot run its command sends a Failure.
const (
	AnchorName       = "stepmgr-anchor"
	LauncherName     = "stepmgr-launch"
	LauncherVariable = "_STEPMGR_ANCHOR"
	ControlFD        = 3
	AnswerSize       = 8
)

// An anchor with tasks keeps these descriptors, which any later manager can reach
// through /proc. Anchors outlive an upgrade, so the numbers must not change.
const (
	// GateFD is a pipe that releases the tasks when written to.
	GateFD = 16
	// StatusFD is a memfd named StatusFileName, with an int32 for each task: its
	// wait status, or a negative number until it has one.
	StatusFD       = 17
	StatusFileName = "stepmgr-statuses"
	// DoneFD is a pipe that reaches end of file once the anchor has written all the statuses
	// that it will.
	DoneFD = 18

	doneWriterFD = 19
	gateReaderFD = 20
)

func init() {
	if _, isLauncher := syscall.Getenv(LauncherVariable); isLauncher {
		syscall.Exit(launchAnchors())
	}
}

func launchAnchors() int {
	syscall.CloseOnExec(ControlFD)
	name := []byte(LauncherName + "\x00")
	// The name is only for ps.
	_, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_NAME, uintptr(unsafe.Pointer(&name[0])), 0)
	closeInheritedFiles()
	RestoreFileLimit()
	var attributes Attributes
	if !readFull(ControlFD, bytesOf(&attributes)) {
		return exitNotRun
	}
	attributes.takeOn() // During init, this goroutine stays on one thread.
	stack, pageMask := mainStack(), uintptr(syscall.Getpagesize()-1)
	rights := make([]byte, syscall.CmsgSpace(4))
	for {
		n, length, _, _, err := syscall.Recvmsg(ControlFD, make([]byte, 1), rights, syscall.MSG_CMSG_CLOEXEC)
		if err == syscall.EINTR { //nolint:errorlint // A bare errno.
			continue
		} else if err != nil || n == 0 {
			return exitNotRun
		}
		messages, _ := syscall.ParseSocketControlMessage(rights[:length])
		for _, message := range messages {
			sockets, _ := syscall.ParseUnixRights(&message)
			for _, socket := range sockets {
				if errno := forkAnchor(uintptr(socket), stack, pageMask); errno != 0 {
					_, _ = syscall.Write(socket, bytesOf(new(-int64(errno)))) // The manager may have given up.
				}
				syscall.Close(socket)
			}
		}
	}
}

// closeInheritedFiles closes the descriptors that the manager's own parent left open. Tasks
// must not inherit them, and they may have the numbers that an anchor uses. It spares those
// that close on exec, which belong to the Go runtime.
func closeInheritedFiles() {
	dir, err := syscall.Open("/proc/self/fd", syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer syscall.Close(dir)
	chunk := make([]byte, 4096)
	for n, _ := syscall.ReadDirent(dir, chunk); n > 0; n, _ = syscall.ReadDirent(dir, chunk) {
		_, _, names := syscall.ParseDirent(chunk[:n], -1, nil)
		for _, name := range names {
			fd, _ := strconv.Atoi(name)
			if flags, _ := sys(syscall.SYS_FCNTL, uintptr(fd), syscall.F_GETFD, 0, 0); fd > ControlFD && flags&syscall.FD_CLOEXEC == 0 {
				syscall.Close(fd)
			}
		}
	}
}

// mainStack returns where the first thread's stack begins, or 0 if /proc does not show that.
func mainStack() uintptr {
	fd, err := syscall.Open("/proc/self/maps", syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer syscall.Close(fd)
	var maps []byte
	chunk := make([]byte, 4096)
	for n, _ := syscall.Read(fd, chunk); n > 0; n, _ = syscall.Read(fd, chunk) {
		maps = append(maps, chunk[:n]...)
	}
	for _, line := range split(string(maps), '\n') {
		if fields := split(line, ' '); fields[len(fields)-1] == "[stack]" {
			start, _ := strconv.ParseUint(split(line, '-')[0], 16, 64)
			return uintptr(start)
		}
	}
	return 0
}
