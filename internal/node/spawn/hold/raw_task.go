//go:build linux && (amd64 || arm64)

package hold

import (
	"syscall"
	"unsafe"
)

const (
	exitCannotExec  = 126
	exitNotFound    = 127
	ignoreSignal    = 1            // SIG_IGN
	currentDir      = ^uintptr(99) // AT_FDCWD
	outputFlags     = syscall.O_WRONLY | syscall.O_CREAT | syscall.O_APPEND | syscall.O_NOCTTY | syscall.O_CLOEXEC
	lastSignal      = 64
	outputFilePerms = 0o666
	// notATask is the rank of the process that forks.
	notATask = ^uintptr(0)
)

// forkAttached forks the tasks as the caller's children. Signals are blocked
// first, so that no child ever runs a Go handler.
//
//go:norace
//go:nocheckptr
//go:noinline
func (p *plan) forkAttached(reportReader uintptr) syscall.Errno {
	p.oldSet = allSignals
	swapSignalMask(&p.oldSet)
	rank, errno := p.forkTasks()
	if rank != notATask {
		must(syscall.SYS_CLOSE, reportReader, 0, 0, 0)
		p.runTask(rank)
	}
	swapSignalMask(&p.oldSet)
	return errno
}

// forkTasks returns in each task, with its rank, and in the caller, with notATask. The
// caller is left with the pipe gate open, and the pipe chain closed.
//
//go:nosplit
//go:norace
func (p *plan) forkTasks() (uintptr, syscall.Errno) {
	_, errno := sys(syscall.SYS_PIPE2, uintptr(unsafe.Pointer(&p.gate)), syscall.O_CLOEXEC, 0, 0)
	if errno != 0 {
		p.gate = [2]int32{-1, -1}
		return notATask, errno
	}
	if _, errno = sys(syscall.SYS_PIPE2, uintptr(unsafe.Pointer(&p.chain)), syscall.O_CLOEXEC, 0, 0); errno != 0 {
		return notATask, errno
	}
	for rank := uintptr(0); rank < p.tasks && errno == 0; rank++ {
		var pid uintptr
		if pid, errno = sys(syscall.SYS_CLONE, uintptr(syscall.SIGCHLD), 0, 0, 0); errno == 0 && pid == 0 {
			return rank, 0
		}
		if rank == 0 {
			must(syscall.SYS_CLOSE, uintptr(p.chain[1]), 0, 0, 0)
		}
		if errno == 0 {
			*(*int32)(at(p.pids + 4*rank)) = int32(pid)
		}
		// Stop at the first death. In a job that is at its memory limit, each further fork
		// would cause another OOM kill.
		if errno == 0 && p.detached && p.childHasDied() {
			errno = syscall.ENOMEM
		}
	}
	must(syscall.SYS_CLOSE, uintptr(p.chain[0]), 0, 0, 0)
	return notATask, errno
}

//go:nosplit
//go:norace
func (p *plan) childHasDied() bool {
	must(syscall.SYS_RT_SIGPENDING, uintptr(unsafe.Pointer(&p.signals)), signalSetSize, 0, 0)
	return p.signals&(1<<(syscall.SIGCHLD-1)) != 0
}

// runTask waits for the release and executes the command. It never returns.
//
//go:nosplit
//go:norace
func (p *plan) runTask(rank uintptr) {
	p.awaitRelease(rank)
	if p.detached {
		if stage, errno := p.leaveSession(rank); errno != 0 {
			p.fail(stage, errno, exitNotRun)
		}
	}
	if rank == 0 {
		// Each of the other tasks needs one byte, and its value does not matter.
		must(syscall.SYS_WRITE, uintptr(p.chain[1]), p.pids, p.tasks-1, 0)
	}
	p.collectEnv(rank)
	p.restoreSignals()
	if errno := p.exec(); errno == syscall.ENOENT {
		p.fail(StageExec, errno, exitNotFound)
	} else {
		p.fail(StageExec, errno, exitCannotExec)
	}
}

// awaitRelease exits unless the task is released. It is a function of its own because
// the chains through runTask have no stack to spare on arm64.
//
//go:nosplit
//go:norace
func (p *plan) awaitRelease(rank uintptr) {
	must(syscall.SYS_CLOSE, uintptr(p.gate[1]), 0, 0, 0)
	door := p.chain[0]
	if rank == 0 {
		door = p.gate[0]
	}
	if !receive(uintptr(door), uintptr(unsafe.Pointer(&door)), 1) {
		must(syscall.SYS_EXIT_GROUP, exitNotRun, 0, 0, 0)
	}
}

//go:nosplit
//go:norace
func (p *plan) fail(stage Stage, errno syscall.Errno, status uintptr) {
	// A reader that has gone must not turn the status into SIGPIPE.
	p.signals = allSignals
	swapSignalMask(&p.signals)
	p.failure.Stage, p.failure.Errno = stage, uint32(errno)
	must(syscall.SYS_WRITE, p.report, uintptr(unsafe.Pointer(&p.failure)), uintptr(FailureSize), 0)
	must(syscall.SYS_EXIT_GROUP, status, 0, 0, 0)
}

// leaveSession gives a detached task its own session, its owner's ids, its directory and its
// output files. It drops the manager's identity before it touches any path.
//
//go:nosplit
//go:norace
func (p *plan) leaveSession(rank uintptr) (Stage, syscall.Errno) {
	var fd uintptr
	var errno syscall.Errno
	must(syscall.SYS_SETSID, 0, 0, 0, 0)
	must(syscall.SYS_UMASK, p.umask, 0, 0, 0)
	if p.setIDs {
		_, errno = sys(syscall.SYS_SETGROUPS, p.groupCount, p.groups, 0, 0)
		if errno == 0 {
			_, errno = sys(syscall.SYS_SETRESGID, p.gid, p.gid, p.gid, 0)
		}
		if errno == 0 {
			_, errno = sys(syscall.SYS_SETRESUID, p.uid, p.uid, p.uid, 0)
		}
		if errno != 0 {
			return StageIdentity, errno
		}
	}
	if _, errno = sys(syscall.SYS_CHDIR, p.dir, 0, 0, 0); errno != 0 {
		return StageDir, errno
	}
	files := (*taskFiles)(at(p.files + rank*unsafe.Sizeof(taskFiles{})))
	p.failure.Rank = uint32(rank)
	if fd, errno = sys(syscall.SYS_OPENAT, currentDir, files.stdout, files.stdoutFlags, outputFilePerms); errno != 0 {
		return StageStdout, errno
	}
	must(syscall.SYS_DUP3, fd, 1, 0, 0)
	if files.stderr != 0 {
		if fd, errno = sys(syscall.SYS_OPENAT, currentDir, files.stderr, files.stderrFlags, outputFilePerms); errno != 0 {
			return StageStderr, errno
		}
	}
	must(syscall.SYS_DUP3, fd, 2, 0, 0)
	p.failure.Rank = 0
	return 0, 0
}

//go:nosplit
//go:norace
func (p *plan) collectEnv(rank uintptr) {
	*(*uintptr)(at(p.envp)) = *(*uintptr)(at(p.ranks + rank*wordSize))
	for slot, next := p.envp+wordSize, p.env; *(*byte)(at(next)) != 0; slot, next = slot+wordSize, next+1 {
		*(*uintptr)(at(slot)) = next
		for *(*byte)(at(next)) != 0 {
			next++
		}
	}
}

// restoreSignals removes Go's handlers before it unblocks the signals. So a Ctrl-C that came
// while the task was held ends the task. The signals that its parent ignores or blocks stay
// so, as under nohup. A detached task's oldSet is empty.
//
//go:nosplit
//go:norace
func (p *plan) restoreSignals() {
	for sig := uintptr(1); sig <= lastSignal; sig++ {
		must(syscall.SYS_RT_SIGACTION, sig, 0, uintptr(unsafe.Pointer(&p.action)), signalSetSize)
		if p.action[0] > ignoreSignal {
			p.action = [4]uint64{}
			must(syscall.SYS_RT_SIGACTION, sig, uintptr(unsafe.Pointer(&p.action)), 0, signalSetSize)
		}
	}
	swapSignalMask(&p.oldSet)
}

// exec follows execvp, and returns only if no file could be executed.
//
//go:nosplit
//go:norace
func (p *plan) exec() syscall.Errno {
	argv, prefix, worst := p.shellArgv+wordSize, p.prefixes, syscall.ENOENT
	for range p.prefixCount {
		length := copyString(p.file, prefix)
		copyString(p.file+length, *(*uintptr)(at(argv)))
		prefix += length + 1
		_, errno := sys(syscall.SYS_EXECVE, p.file, argv, p.envp, 0)
		switch errno {
		case syscall.ENOENT, syscall.ENOTDIR:
		case syscall.EACCES:
			// As in a shell, skip a directory that may not be searched.
			if _, missing := sys(syscall.SYS_FACCESSAT, currentDir, p.file, 0, 0); missing == 0 || p.prefixCount == 1 {
				worst = errno
			}
		case syscall.ENOEXEC:
			if p.fileIsBinary() {
				return errno
			}
			// A file without "#!" is a script for the shell.
			*(*uintptr)(at(argv)) = p.file
			must(syscall.SYS_EXECVE, *(*uintptr)(at(p.shellArgv)), p.shellArgv, p.envp, 0)
			return errno
		default:
			return errno
		}
	}
	return worst
}

// fileIsBinary reports whether there is a NUL in the file's first line, as in a program for
// another machine. A shell would run such bytes as commands. It makes its system calls
// directly, because this chain has no stack left for sys.
//
//go:nosplit
//go:norace
func (p *plan) fileIsBinary() bool {
	fd, _, errno := syscall.RawSyscall6(syscall.SYS_OPENAT, currentDir, p.file, syscall.O_RDONLY|syscall.O_CLOEXEC, 0, 0, 0)
	for errno == 0 && p.char != '\n' {
		var n uintptr
		if n, _, errno = syscall.RawSyscall6(syscall.SYS_READ, fd, uintptr(unsafe.Pointer(&p.char)), 1, 0, 0, 0); n != 1 {
			return false
		} else if p.char == 0 {
			return true
		}
	}
	return false
}

// copyString copies a string with its NUL, and returns its length without the NUL.
//
//go:nosplit
//go:norace
func copyString(to, from uintptr) (length uintptr) {
	for ; ; length++ {
		char := *(*byte)(at(from + length))
		if *(*byte)(at(to + length)) = char; char == 0 {
			return length
		}
	}
}
