// Package witness tells whether a signal was sent to a whole process group.
//
// The tasks of "stepmgr run" are in its process group. So they receive a signal that is sent
// to the group, but not one that is sent to run alone. The kernel does not tell run which of
// the two it has received. So run keeps two witnesses: held children that never execute
// anything, and that block every signal so that /proc shows it as pending. One is inside the
// group and one outside. A signal to the group reaches only the first. A signal that is sent
// by name, or to each process of run's cgroup, reaches both.
package witness

import (
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

// Name is the name of a witness, by which the manager knows it.
const Name = "stepmgr-witness"

// Watched are the signals that run passes on to its tasks.
var Watched = []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2}

// A Set is a set of signals, as /proc shows one.
type Set uint64

// Only returns the set of one signal.
func Only(sig syscall.Signal) Set { return 1 << (sig - 1) }

// Has reports whether sig is in the set.
func (s Set) Has(sig syscall.Signal) bool { return s&Only(sig) != 0 }

// A Pair is the two witnesses of a process. Its zero value has seen nothing.
type Pair struct {
	Inside, Outside int
	// held is nil for another process's witnesses.
	held *hold.Tasks
}

// Start forks the calling process's witnesses. They exit when it does.
func Start() (Pair, error) {
	// A child gets the name of the thread that forks it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var own, name [16]byte
	copy(name[:], Name)
	// These calls fail only for a bad address.
	_, _, _ = unix.RawSyscall(unix.SYS_PRCTL, unix.PR_GET_NAME, uintptr(unsafe.Pointer(&own)), 0)
	_, _, _ = unix.RawSyscall(unix.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(&name)), 0)
	held, err := hold.Start(hold.Spec{Tasks: 2, Argv: []string{""}})
	_, _, _ = unix.RawSyscall(unix.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(&own)), 0)
	if err != nil {
		return Pair{}, err
	}
	p := Pair{Outside: slices.Min(held.PIDs), Inside: slices.Max(held.PIDs), held: held}
	if err := unix.Setpgid(p.Outside, p.Outside); err != nil {
		p.Stop()
		return Pair{}, err
	}
	for _, pid := range held.PIDs {
		retitle(pid)
	}
	return p, nil
}

// retitle replaces a witness's copy of our command line with its name. Otherwise ps shows
// three of "stepmgr run", and a user who means to end the step may signal the wrong one.
func retitle(pid int) {
	title := make([]byte, len(strings.Join(os.Args, " ")))
	copy(title, Name)
	from := unix.Iovec{Base: unsafe.SliceData(title)}
	from.SetLen(len(title))
	// The runtime leaves the arguments where the kernel has put them, one after another.
	to := unix.RemoteIovec{Base: uintptr(unsafe.Pointer(unsafe.StringData(os.Args[0]))), Len: len(title)}
	// If this fails, the witness still works.
	_, _ = unix.ProcessVMWritev(pid, []unix.Iovec{from}, []unix.RemoteIovec{to}, 0)
}

// Stop ends and reaps witnesses that came from Start.
func (p Pair) Stop() {
	if p.held != nil {
		p.held.Abandon()
	}
}

// Children lists the witnesses of another process. It has four while it replaces them.
func Children(pid int) []int {
	return slices.DeleteFunc(proc.Children(pid), func(child int) bool { return proc.Comm(child) != Name })
}

// Of finds the witnesses of another process.
func Of(pid int) (p Pair) {
	for _, child := range Children(pid) {
		if group, _ := unix.Getpgid(child); group == child {
			p.Outside = child
		} else {
			p.Inside = child
		}
	}
	return p
}

// Seen returns the signals that were sent to the process group, and those that were
// sent to one process after another. A signal stays in them for the witnesses' life.
func (p Pair) Seen() (toGroup, oneByOne Set) {
	// A sender that goes through processes by pid or by age reaches Outside first. Reading
	// Outside last therefore never mistakes such a signal for one to the group.
	inside := pending(p.Inside)
	outside := pending(p.Outside)
	return inside &^ outside, outside
}

func pending(pid int) Set {
	status, _ := proc.ReadFields(pid) // A witness that has gone has seen nothing.
	return Set(status.Mask("ShdPnd"))
}
