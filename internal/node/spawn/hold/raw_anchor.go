//go:build linux && (amd64 || arm64)

package hold

import (
	"syscall"
	"unsafe"
)

const (
	// keptStack is how much an anchor keeps of its stack, on either side of its state.
	keptStack = 1024
	byPID     = 1 // P_PID
	// closeOnExec is MFD_CLOEXEC.
	closeOnExec = 1
)

// An anchor is all the state of an anchor process. It lies on the stack, because the process
// gives back all its other memory.
type anchor struct {
	socket uintptr
	// mainStack is where the first thread's stack begins, or 0.
	mainStack, pageMask uintptr
	// plan and planSize describe the mapping that receives the plan.
	plan, planSize uintptr
	tasks          uintptr
	reapOnZero     bool

	// Space for the arguments of system calls.
	signals uint64
	answer  int64
	pipe    [2]int32
	slot    int32
	child   ChildInfo
}

// forkAnchor forks an anchor that talks on socket, and returns only in the launcher. The
// anchor keeps all signals blocked.
//
//go:norace
//go:nocheckptr
//go:noinline
func forkAnchor(socket, mainStack, pageMask uintptr) syscall.Errno {
	var a anchor
	a.socket, a.mainStack, a.pageMask, a.signals = socket, mainStack, pageMask, allSignals
	swapSignalMask(&a.signals)
	// CLONE_PARENT makes the anchor the manager's child, so its pid cannot be reused until
	// the manager reaps it.
	if pid, errno := sys(syscall.SYS_CLONE, syscall.CLONE_PARENT|uintptr(syscall.SIGCHLD), 0, 0, 0); errno != 0 || pid != 0 {
		swapSignalMask(&a.signals)
		return errno
	}
	a.awaitStay()
	if a.planSize != 0 && a.receivePlan() {
		p := (*plan)(at(a.plan))
		p.report = a.socket
		rank, errno := notATask, p.enterNamespaces()
		if errno == 0 {
			rank, errno = p.forkTasks()
		}
		if rank != notATask {
			p.runTask(rank)
		}
		if errno == 0 {
			errno = a.keepFiles(p)
		}
		a.reportTasks(p, errno)
	}
	must(syscall.SYS_MUNMAP, a.plan, a.planSize, 0, 0)
	closeSetupFiles()
	a.recordStatuses()
	for {
		must(syscall.SYS_PPOLL, 0, 0, 0, 0)
	}
}

// send gives the manager a number, or an error if there is one.
//
//go:nosplit
//go:norace
func (a *anchor) send(number uintptr, errno syscall.Errno) {
	if a.answer = int64(number); errno != 0 {
		a.answer = -int64(errno)
	}
	must(syscall.SYS_WRITE, a.socket, uintptr(unsafe.Pointer(&a.answer)), AnswerSize, 0)
}

// awaitStay reports the anchor's pid, and exits unless the manager tells it to stay.
//
//go:nosplit
//go:norace
func (a *anchor) awaitStay() {
	must(syscall.SYS_CLOSE, ControlFD, 0, 0, 0)
	must(syscall.SYS_SETSID, 0, 0, 0, 0)
	must(syscall.SYS_PRCTL, syscall.PR_SET_NAME, uintptr(unsafe.Pointer(unsafe.StringData(AnchorName+"\x00"))), 0, 0)
	a.send(sys(syscall.SYS_GETPID, 0, 0, 0, 0))
	a.dropMemory()
	if !receive(a.socket, uintptr(unsafe.Pointer(&a.planSize)), wordSize) {
		must(syscall.SYS_EXIT_GROUP, exitNotRun, 0, 0, 0)
	}
}

// stack returns the pages that the anchor runs on.
//
//go:nosplit
//go:norace
func (a *anchor) stack() (from, to uintptr) {
	here := uintptr(unsafe.Pointer(a))
	return (here - keptStack) &^ a.pageMask, (here + keptStack + a.pageMask) &^ a.pageMask
}

// dropMemory gives back all memory except the current stack and the main thread's stack,
// where ps reads the arguments. Otherwise each anchor would end up owning a copy of every
// page that the launcher changes later.
//
//go:nosplit
//go:norace
func (a *anchor) dropMemory() {
	if from, to := a.stack(); to < a.mainStack {
		must(syscall.SYS_MADVISE, to, a.mainStack-to, syscall.MADV_DONTNEED, 0)
		must(syscall.SYS_MADVISE, 0, from, syscall.MADV_DONTNEED, 0)
	}
}

// receivePlan waits for the plan. No page is charged for it until it comes, and
// the manager sends it only once the anchor is in the job.
//
//go:nosplit
//go:norace
func (a *anchor) receivePlan() bool {
	address, _, errno := syscall.RawSyscall6(syscall.SYS_MMAP, 0, a.planSize, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON, ^uintptr(0), 0)
	if a.send(address, errno); errno != 0 {
		a.planSize = 0
		return false
	}
	a.plan = address
	return receive(a.socket, a.plan, a.planSize)
}

// enterNamespaces runs in the anchor and not in its launcher. A step's cgroup namespace can
// be made only once its scope exists, and the scope needs the anchor first.
//
//go:nosplit
//go:norace
func (p *plan) enterNamespaces() (errno syscall.Errno) {
	for path := p.namespaces; errno == 0 && *(*uintptr)(at(path)) != 0; path += wordSize {
		var fd uintptr
		if fd, errno = sys(syscall.SYS_OPENAT, currentDir, *(*uintptr)(at(path)), syscall.O_RDONLY|syscall.O_CLOEXEC, 0); errno == 0 {
			_, errno = sys(sysSetns, fd, 0, 0, 0)
		}
	}
	return errno
}

// keepFiles sets up GateFD and the descriptors after it. It also allocates all the memory
// that recordStatuses will need, since the job may be at its limit by then.
//
//go:nosplit
//go:norace
func (a *anchor) keepFiles(p *plan) syscall.Errno {
	file, errno := sys(sysMemfdCreate, uintptr(unsafe.Pointer(unsafe.StringData(StatusFileName+"\x00"))), closeOnExec, 0, 0)
	if errno != 0 {
		return errno
	}
	// A negative slot is the pid of a task that has no status yet.
	for rank := range p.tasks {
		a.slot = -*(*int32)(at(p.pids + 4*rank))
		if _, errno = sys(syscall.SYS_PWRITE64, file, uintptr(unsafe.Pointer(&a.slot)), 4, 4*rank); errno != 0 {
			return errno
		}
	}
	if _, errno = sys(syscall.SYS_PIPE2, uintptr(unsafe.Pointer(&a.pipe)), syscall.O_CLOEXEC, 0, 0); errno != 0 {
		return errno
	}
	// If the highest number is allowed, so are the others.
	if _, errno = sys(syscall.SYS_DUP3, uintptr(p.gate[0]), gateReaderFD, syscall.O_CLOEXEC, 0); errno != 0 {
		return errno
	}
	must(syscall.SYS_DUP3, uintptr(p.gate[1]), GateFD, syscall.O_CLOEXEC, 0)
	must(syscall.SYS_DUP3, file, StatusFD, syscall.O_CLOEXEC, 0)
	must(syscall.SYS_DUP3, uintptr(a.pipe[0]), DoneFD, syscall.O_CLOEXEC, 0)
	must(syscall.SYS_DUP3, uintptr(a.pipe[1]), doneWriterFD, syscall.O_CLOEXEC, 0)
	// This unshares the stack from the tasks, and keeps it out of swap.
	from, to := a.stack()
	must(syscall.SYS_MLOCK, from, to-from, 0, 0)
	return 0
}

// reportTasks sends the tasks' pids, or an error. After an error, it first kills and reaps
// the tasks that were forked, so that they no longer count against the job.
//
//go:nosplit
//go:norace
func (a *anchor) reportTasks(p *plan, failure syscall.Errno) {
	if failure == 0 {
		a.tasks, a.reapOnZero = p.tasks, p.reapOnZero
		a.send(a.tasks, 0)
		must(syscall.SYS_WRITE, a.socket, p.pids, 4*a.tasks, 0)
		return
	}
	for rank := range p.tasks {
		if pid := uintptr(*(*int32)(at(p.pids + 4*rank))); pid != 0 {
			must(syscall.SYS_KILL, pid, uintptr(syscall.SIGKILL), 0, 0)
			must(syscall.SYS_WAIT4, pid, 0, 0, 0)
		}
	}
	a.send(0, failure)
}

//go:nosplit
//go:norace
func closeSetupFiles() {
	for fd := uintptr(GateFD - 1); fd >= ControlFD; fd-- {
		must(syscall.SYS_CLOSE, fd, 0, 0, 0)
	}
}

// recordStatuses replaces each pid in the status file with its status from waitid. It then
// closes the pipe that a manager waits on. The tasks stay zombies, unless reapOnZero
// applies.
//
//go:nosplit
//go:norace
func (a *anchor) recordStatuses() {
	for rank := range a.tasks {
		_, errno := sys(syscall.SYS_PREAD64, StatusFD, uintptr(unsafe.Pointer(&a.slot)), 4, 4*rank)
		for again := errno == 0; again; again = errno == syscall.EINTR {
			_, errno = sys(syscall.SYS_WAITID, byPID, uintptr(-a.slot), uintptr(unsafe.Pointer(&a.child)), syscall.WEXITED|syscall.WNOWAIT)
		}
		if errno == 0 && a.reapOnZero && a.child.WaitStatus() == 0 {
			_, errno = sys(syscall.SYS_WAITID, byPID, uintptr(-a.slot), uintptr(unsafe.Pointer(&a.child)), syscall.WEXITED)
		}
		if errno == 0 {
			a.slot = int32(a.child.WaitStatus())
			must(syscall.SYS_PWRITE64, StatusFD, uintptr(unsafe.Pointer(&a.slot)), 4, 4*rank)
		}
	}
	must(syscall.SYS_CLOSE, doneWriterFD, 0, 0, 0)
}
