package hold

import (
	"strconv"
	"syscall"
	"unsafe"
)

// The launcher is the manager's own binary, executed once with LauncherVariable
// set and a socket as ControlFD. It forks an anchor for each socket that it is
// sent there, which takes a tenth of the time of starting a Go program, and exits
// when the manager does.
//
// On each such socket the manager sends EncodeSpec. It gets back an int32 for the
// anchor's pid and one for each task's, the last of which is a negative errno if
// a fork failed. One more byte then tells the anchor to stay; the end of the file
// tells it to exit. Tasks report on the same socket.
const (
	AnchorName       = "stepmgr-anchor"
	LauncherName     = "stepmgr-launch"
	LauncherVariable = "_STEPMGR_ANCHOR"
	ControlFD        = 3
	// GateFD is the anchor's descriptor that releases its tasks when written to.
	// Any later manager can reach it through /proc.
	GateFD = 16
)

func init() {
	if _, isLauncher := syscall.Getenv(LauncherVariable); isLauncher {
		syscall.Exit(launchAnchors())
	}
}

func launchAnchors() int {
	syscall.CloseOnExec(ControlFD)
	name := []byte(LauncherName + "\x00")
	_, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_NAME, uintptr(unsafe.Pointer(&name[0])), 0) // Only ps cares.
	stack := mainStack()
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
				forkAnchor(socket, stack)
				syscall.Close(socket)
			}
		}
	}
}

// forkAnchor leaves a process with a single thread and no runtime: Go's own
// threads would count against the job's pids, and wake up inside its memory limit.
func forkAnchor(socket int, stack uintptr) {
	var length uint32
	if !readFull(socket, unsafe.Slice((*byte)(unsafe.Pointer(&length)), 4)) {
		return
	}
	encoded := make([]byte, length)
	if !readFull(socket, encoded) {
		return
	}
	p, err := newPlan(decodeSpec(string(encoded)), socket)
	defer p.close()
	if err == nil && len(p.ranks) > 0 {
		err = p.setEnv(nil)
	}
	errno, _ := err.(syscall.Errno) //nolint:errorlint // Both return a bare errno.
	if err == nil {
		p.mainStack, p.pageMask = stack, uintptr(syscall.Getpagesize()-1)
		errno = p.fork(true)
	}
	if errno != 0 {
		p.pids[len(p.pids)-1] = -int32(errno)
		_, _ = syscall.Write(socket, unsafe.Slice((*byte)(unsafe.Pointer(&p.pids[0])), 4*len(p.pids))) // The manager may have given up.
	}
}

// mainStack returns where the first thread's stack begins, or 0 if /proc does not tell.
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
