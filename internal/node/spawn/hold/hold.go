// Package hold forks tasks and holds them before exec, so that they can be put
// under their limits before the command has run a single instruction.
//
// A held task is a bare fork: it has one thread, no Go runtime, and every signal blocked. So
// it fits any limit, and inherits terminal, descriptors and the rest as a shell's child
// does. It waits on a pipe, called its gate. If that pipe is closed without a write, the
// task exits without running the command.
//
// This package is also the launcher of anchors, which takes over the process in init. The
// package has very few imports, so that its init runs before those of other packages.
package hold

import (
	"syscall"
	"unsafe"
)

// A Spec describes the tasks of a step.
type Spec struct {
	Tasks int
	Argv  []string
	// Env is the environment, apart from what is added on release.
	Env []string
	// Detach is nil for tasks that inherit everything from the caller.
	Detach *Detach
	// Namespaces are files such as /proc/PID/ns/mnt, which an anchor enters before it forks.
	// A spec with Namespaces may have no tasks.
	Namespaces []string
}

// Detach describes tasks that each get a session of their own.
type Detach struct {
	// SetIDs says whether to take on UID, GID and Groups, which needs root.
	SetIDs   bool
	UID, GID uint32
	Groups   []uint32
	Umask    uint32
	// Attributes reach the tasks through their launcher, and are no part of the plan.
	Attributes Attributes
	// Input is the descriptor for the tasks' standard input, which also reaches them through
	// their launcher. 0 means /dev/null.
	Input int
	// A task uses Dir and Files only after its release, and after it has changed its ids.
	Dir string
	// Files has an entry for each task, or one for all. The first task that names a
	// file empties it, unless Append is set.
	Files  []Files
	Append bool
	// ReapOnZero has the anchor reap a task that seems to have succeeded, because on
	// this kernel nothing else gives its true status. Package anchor sets it.
	ReapOnZero bool
}

// Files are where a task writes. An empty Stderr means the same file as Stdout.
type Files struct{ Stdout, Stderr string }

// FilesOf returns the files of the task with a rank.
func (d *Detach) FilesOf(rank int) Files { return d.Files[min(rank, len(d.Files)-1)] }

// A Stage is the part of its start at which a task failed.
type Stage uint32

// The stages, in order.
const (
	StageIdentity Stage = iota + 1
	StageDir
	StageStdout
	StageStderr
	StageExec
)

// A Failure says why a task exited instead of running the command.
type Failure struct {
	Stage Stage
	Errno uint32
	// Rank says which task could not open its files. It is 0 at the other stages.
	Rank uint32
}

// FailureSize is the length of a Failure on a task's report channel.
const FailureSize = int(unsafe.Sizeof(Failure{}))

// ParseFailure reads what a task wrote to its report channel.
func ParseFailure(report [FailureSize]byte) (failure Failure) {
	copy(bytesOf(&failure), report[:])
	return failure
}

// Tasks are held children of the calling process.
type Tasks struct {
	// PIDs are in order of rank.
	PIDs []int

	env []string
	// sharedEnv is mapped into every task, so that it can be written after the fork.
	sharedEnv    []byte
	gate, report int
}

// Start forks the tasks of a spec without Detach.
func Start(spec Spec) (*Tasks, error) {
	t := &Tasks{env: spec.Env, gate: -1, report: -1}
	if err := t.fork(spec); err != nil {
		t.Abandon()
		return nil, err
	}
	return t, nil
}

const readWrite = syscall.PROT_READ | syscall.PROT_WRITE

// mapPlan returns the plan of a spec in memory of its own.
func mapPlan(spec Spec) ([]byte, error) {
	memory, err := syscall.Mmap(-1, 0, len(EncodePlan(spec, 0)), readWrite, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	if err == nil {
		copy(memory, EncodePlan(spec, uintptr(unsafe.Pointer(&memory[0]))))
	}
	return memory, err
}

// Exec makes the calling process the task with a rank. It looks for the command as a
// held task does, and returns only if that fails, with the status to exit with.
func Exec(argv, env []string, rank int) (failure Failure, status int) {
	memory, err := mapPlan(Spec{Tasks: rank + 1, Argv: argv, Env: env, Detach: &Detach{Files: []Files{{}}}})
	errno := syscall.ENOMEM
	if err == nil {
		p := (*plan)(unsafe.Pointer(&memory[0]))
		p.collectEnv(uintptr(rank))
		RestoreFileLimit()
		errno = p.exec()
	}
	if status = exitCannotExec; errno == syscall.ENOENT {
		status = exitNotFound
	}
	return Failure{Stage: StageExec, Errno: uint32(errno)}, status
}

func (t *Tasks) fork(spec Spec) error {
	memory, err := mapPlan(spec)
	if err != nil {
		return err
	}
	defer syscall.Munmap(memory) //nolint:errcheck // It was just mapped.

	envSize := extraEnvBytes
	for _, entry := range spec.Env {
		envSize += len(entry) + 1
	}
	if t.sharedEnv, err = syscall.Mmap(-1, 0, envSize, readWrite, syscall.MAP_SHARED|syscall.MAP_ANON); err != nil {
		return err
	}
	var report [2]int
	if err := syscall.Pipe2(report[:], syscall.O_CLOEXEC); err != nil {
		return err
	}
	defer syscall.Close(report[1])
	t.report = report[0]

	p := (*plan)(unsafe.Pointer(&memory[0]))
	p.env, p.report = uintptr(unsafe.Pointer(&t.sharedEnv[0])), uintptr(report[1])
	RestoreFileLimit()
	errno := p.forkAttached(uintptr(t.report))
	syscall.Close(int(p.gate[0]))
	t.gate = int(p.gate[1])
	for _, pid := range unsafe.Slice((*int32)(at(p.pids)), spec.Tasks) {
		if pid > 0 {
			t.PIDs = append(t.PIDs, int(pid))
		}
	}
	if errno != 0 {
		return errno
	}
	return nil
}

// InheritOnly replaces the spec's environment with a subset of it. It must be called before
// Release.
func (t *Tasks) InheritOnly(env []string) { t.env = env }

// Release lets the tasks run, with extra variables in their environment.
func (t *Tasks) Release(extraEnv []string) error {
	env := appendEnv(nil, t.env, extraEnv)
	if len(extraEnv) > extraEnvEntries || len(env) > len(t.sharedEnv) {
		return syscall.E2BIG
	}
	copy(t.sharedEnv, env)
	// EPIPE means that the tasks died while held, which the manager reports.
	if _, err := syscall.Write(t.gate, []byte{1}); err != nil && err != syscall.EPIPE { //nolint:errorlint // A bare errno.
		return err
	}
	return nil
}

// Failure waits until every released task has executed the command or given up,
// and returns the first failure.
func (t *Tasks) Failure() (failure Failure, failed bool) {
	var report [FailureSize]byte
	for readFull(t.report, report[:]) {
		if !failed {
			failure, failed = ParseFailure(report), true
		}
	}
	return failure, failed
}

// Abandon ends and reaps tasks that were never released.
func (t *Tasks) Abandon() {
	syscall.Close(t.gate)
	syscall.Close(t.report)
	for _, pid := range t.PIDs {
		// They are unreaped children, so the pids are still theirs.
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	for _, pid := range t.PIDs {
		for {
			if _, err := syscall.Wait4(pid, nil, 0, nil); err != syscall.EINTR { //nolint:errorlint // A bare errno.
				break
			}
		}
	}
	_ = syscall.Munmap(t.sharedEnv) // A start that failed early has none.
}

func readFull(fd int, buffer []byte) bool {
	for len(buffer) > 0 {
		n, err := syscall.Read(fd, buffer)
		if err == syscall.EINTR { //nolint:errorlint // A bare errno.
			continue
		}
		if n <= 0 {
			return false
		}
		buffer = buffer[n:]
	}
	return true
}
