//go:build linux && (amd64 || arm64)

package hold

import (
	"syscall"
	"unsafe"
)

// Everything in this file runs in a forked child, where the runtime's other
// threads are gone and its locks may be held. It must not allocate, grow its
// stack, write a pointer or call anything that might.

const (
	exitNotRun      = 125
	exitCannotExec  = 126
	exitNotFound    = 127
	setSignalMask   = 2 // SIG_SETMASK
	signalSetSize   = 8
	ignoreSignal    = 1            // SIG_IGN
	currentDir      = ^uintptr(99) // AT_FDCWD
	outputFlags     = syscall.O_WRONLY | syscall.O_CREAT | syscall.O_APPEND | syscall.O_NOCTTY | syscall.O_CLOEXEC
	lastSignal      = 64
	outputFilePerms = 0o666
)

//go:nosplit
//go:norace
func sys(trap, a, b, c, d uintptr) (uintptr, syscall.Errno) {
	result, _, errno := syscall.RawSyscall6(trap, a, b, c, d, 0, 0)
	return result, errno
}

// must makes a call that cannot fail, or whose failure a child can do nothing about.
//
//go:nosplit
//go:norace
func must(trap, a, b, c, d uintptr) {
	_, _, _ = syscall.RawSyscall6(trap, a, b, c, d, 0, 0)
}

//go:nosplit
//go:norace
func closeFD(fd int) { must(syscall.SYS_CLOSE, uintptr(fd), 0, 0, 0) }

// fork starts the tasks, as the caller's children or as those of a new anchor.
// Signals are blocked first, so that no child ever runs a Go handler.
//
//go:nosplit
//go:norace
//go:noinline
func (p *plan) fork(anchored bool) (errno syscall.Errno) {
	must(syscall.SYS_RT_SIGPROCMASK, setSignalMask, uintptr(unsafe.Pointer(&p.blockAll)), uintptr(unsafe.Pointer(&p.oldSet)), signalSetSize)
	if anchored {
		// The anchor becomes the manager's child, which then keeps its pid from reuse.
		var pid uintptr
		if pid, errno = sys(syscall.SYS_CLONE, syscall.CLONE_PARENT|uintptr(syscall.SIGCHLD), 0, 0, 0); errno == 0 && pid == 0 {
			closeFD(ControlFD)
			must(syscall.SYS_SETSID, 0, 0, 0, 0)
			p.runAnchor(p.forkTasks())
		}
	} else {
		errno = p.forkTasks()
	}
	must(syscall.SYS_RT_SIGPROCMASK, setSignalMask, uintptr(unsafe.Pointer(&p.oldSet)), 0, signalSetSize)
	return errno
}

//go:nosplit
//go:norace
func (p *plan) forkTasks() syscall.Errno {
	for rank := range p.ranks {
		pid, errno := sys(syscall.SYS_CLONE, uintptr(syscall.SIGCHLD), 0, 0, 0)
		if errno == 0 && pid == 0 {
			p.runTask(rank)
		}
		if rank == 0 {
			closeFD(p.chain[1])
		}
		if errno != 0 {
			return errno
		}
		p.pids[1+rank] = int32(pid)
	}
	return 0
}

// awaitByte reports whether a byte came, rather than the end of the file.
//
//go:nosplit
//go:norace
func (p *plan) awaitByte(fd int) bool {
	for {
		if n, errno := sys(syscall.SYS_READ, uintptr(fd), uintptr(unsafe.Pointer(&p.buffer[0])), 1, 0); errno != syscall.EINTR {
			return errno == 0 && n == 1
		}
	}
}

//go:nosplit
//go:norace
func (p *plan) runTask(rank int) {
	closeFD(p.gate[1])
	closeFD(p.reportReader)
	door := p.chain[0]
	if rank == 0 {
		door = p.gate[0]
	}
	if !p.awaitByte(door) {
		must(syscall.SYS_EXIT_GROUP, exitNotRun, 0, 0, 0)
	}
	if p.detach != nil {
		if stage, errno := p.leaveSession(rank); errno != 0 {
			p.fail(stage, errno, exitNotRun)
		}
	}
	if rank == 0 {
		must(syscall.SYS_WRITE, uintptr(p.chain[1]), uintptr(unsafe.Pointer(&p.buffer[0])), uintptr(len(p.ranks)-1), 0)
	}
	p.collectEnv(rank)
	p.restoreSignals()
	if errno := p.exec(); errno == syscall.ENOENT {
		p.fail(StageExec, errno, exitNotFound)
	} else {
		p.fail(StageExec, errno, exitCannotExec)
	}
}

//go:nosplit
//go:norace
func (p *plan) fail(stage Stage, errno syscall.Errno, status uintptr) {
	// A reader that has gone must not turn the status into SIGPIPE.
	must(syscall.SYS_RT_SIGPROCMASK, setSignalMask, uintptr(unsafe.Pointer(&p.blockAll)), 0, signalSetSize)
	p.failure.Stage, p.failure.Errno = stage, uint32(errno)
	must(syscall.SYS_WRITE, uintptr(p.report), uintptr(unsafe.Pointer(&p.failure)), uintptr(FailureSize), 0)
	must(syscall.SYS_EXIT_GROUP, status, 0, 0, 0)
}

// leaveSession gives up the manager's identity before it touches any path.
//
//go:nosplit
//go:norace
func (p *plan) leaveSession(rank int) (Stage, syscall.Errno) {
	d := p.detach
	must(syscall.SYS_SETSID, 0, 0, 0, 0)
	must(syscall.SYS_UMASK, uintptr(d.Umask), 0, 0, 0)
	if d.SetIDs {
		_, errno := sys(syscall.SYS_SETGROUPS, uintptr(len(d.Groups)), uintptr(unsafe.Pointer(unsafe.SliceData(d.Groups))), 0, 0)
		if errno == 0 {
			_, errno = sys(syscall.SYS_SETRESGID, uintptr(d.GID), uintptr(d.GID), uintptr(d.GID), 0)
		}
		if errno == 0 {
			_, errno = sys(syscall.SYS_SETRESUID, uintptr(d.UID), uintptr(d.UID), uintptr(d.UID), 0)
		}
		if errno != 0 {
			return StageIdentity, errno
		}
	}
	if _, errno := sys(syscall.SYS_CHDIR, p.dir, 0, 0, 0); errno != 0 {
		return StageDir, errno
	}
	flags := uintptr(outputFlags)
	if rank == 0 {
		flags |= syscall.O_TRUNC
	}
	fd, errno := sys(syscall.SYS_OPENAT, currentDir, p.stdout, flags, outputFilePerms)
	if errno != 0 {
		return StageStdout, errno
	}
	must(syscall.SYS_DUP3, fd, 1, 0, 0)
	if p.stderr != 0 {
		if fd, errno = sys(syscall.SYS_OPENAT, currentDir, p.stderr, flags, outputFilePerms); errno != 0 {
			return StageStderr, errno
		}
	}
	must(syscall.SYS_DUP3, fd, 2, 0, 0)
	return 0, 0
}

//go:nosplit
//go:norace
func (p *plan) collectEnv(rank int) {
	p.envp[0] = p.ranks[rank]
	for entry, at := 1, 0; p.sharedEnv[at] != 0; entry, at = entry+1, at+1 {
		p.envp[entry] = uintptr(unsafe.Pointer(&p.sharedEnv[at]))
		for p.sharedEnv[at] != 0 {
			at++
		}
	}
}

// restoreSignals drops Go's handlers before it unblocks, so that a Ctrl-C that
// came while the task was held ends it. An attached task keeps what its caller
// ignores or blocks, as under nohup.
//
//go:nosplit
//go:norace
func (p *plan) restoreSignals() {
	for sig := uintptr(1); sig <= lastSignal; sig++ {
		must(syscall.SYS_RT_SIGACTION, sig, 0, uintptr(unsafe.Pointer(&p.action)), signalSetSize)
		if handler := p.action[0]; handler > ignoreSignal || (handler == ignoreSignal && p.detach != nil) {
			p.action = [4]uint64{}
			must(syscall.SYS_RT_SIGACTION, sig, uintptr(unsafe.Pointer(&p.action)), 0, signalSetSize)
		}
	}
	if p.detach != nil {
		p.oldSet = 0
	}
	must(syscall.SYS_RT_SIGPROCMASK, setSignalMask, uintptr(unsafe.Pointer(&p.oldSet)), 0, signalSetSize)
}

// exec follows execvp, and returns only if no candidate could be executed.
//
//go:nosplit
//go:norace
func (p *plan) exec() syscall.Errno {
	envp, worst := uintptr(unsafe.Pointer(&p.envp[0])), syscall.ENOENT
	for _, file := range p.candidates {
		_, errno := sys(syscall.SYS_EXECVE, file, uintptr(unsafe.Pointer(&p.argv[0])), envp, 0)
		switch errno {
		case syscall.ENOENT, syscall.ENOTDIR:
		case syscall.EACCES:
			// As in a shell, a directory that may not be searched does not have the file.
			if _, missing := sys(syscall.SYS_FACCESSAT, currentDir, file, 0, 0); missing == 0 || len(p.candidates) == 1 {
				worst = errno
			}
		case syscall.ENOEXEC:
			p.scriptArgv[1] = file
			must(syscall.SYS_EXECVE, p.scriptArgv[0], uintptr(unsafe.Pointer(&p.scriptArgv[0])), envp, 0)
			return errno
		default:
			return errno
		}
	}
	return worst
}

// runAnchor reports the pids, or the error of a fork, and waits to hear that the
// manager has saved them. From then on it does nothing at all: it handles no
// signal, and never reaps, so its tasks' statuses stay readable in /proc.
//
//go:nosplit
//go:norace
func (p *plan) runAnchor(forkError syscall.Errno) {
	must(syscall.SYS_PRCTL, syscall.PR_SET_NAME, p.comm, 0, 0)
	self, _ := sys(syscall.SYS_GETPID, 0, 0, 0, 0)
	p.pids[0] = int32(self)
	if forkError != 0 {
		p.pids[len(p.pids)-1] = -int32(forkError)
	}
	must(syscall.SYS_DUP3, uintptr(p.gate[1]), GateFD, syscall.O_CLOEXEC, 0)
	must(syscall.SYS_WRITE, uintptr(p.report), uintptr(unsafe.Pointer(&p.pids[0])), uintptr(4*len(p.pids)), 0)
	if !p.awaitByte(p.report) {
		must(syscall.SYS_EXIT_GROUP, exitNotRun, 0, 0, 0)
	}
	for fd := GateFD - 1; fd >= ControlFD; fd-- {
		if fd != p.gate[0] {
			closeFD(fd)
		}
	}
	rest(p.mainStack, p.pageMask)
}

// rest gives back all memory but the stack that it runs on, and the main one,
// where ps reads the arguments. Otherwise each anchor would come to own a copy
// of every page that the launcher changes later.
//
//go:nosplit
//go:norace
func rest(mainStack, pageMask uintptr) {
	const frames = 1024
	var here byte
	from := (uintptr(unsafe.Pointer(&here)) - frames) &^ pageMask
	to := (uintptr(unsafe.Pointer(&here)) + frames + pageMask) &^ pageMask
	if to < mainStack {
		must(syscall.SYS_MADVISE, to, mainStack-to, syscall.MADV_DONTNEED, 0)
		must(syscall.SYS_MADVISE, 0, from, syscall.MADV_DONTNEED, 0)
	}
	for {
		must(syscall.SYS_PPOLL, 0, 0, 0, 0)
	}
}
