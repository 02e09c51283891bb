// Package proc follows processes that need not be our children, safe from the
// reuse of their ids.
package proc

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/core/job"
)

// ErrGone means that a process has exited and been reaped.
var ErrGone = errors.New("no such process")

// An ID names one process for as long as the machine is up.
type ID = job.ProcessID

// Stat is the part of /proc/PID/stat that we use.
type Stat struct {
	ID
	Comm         string
	State        string
	Parent       int
	Session      int
	KernelThread bool
	// Exiting says that every thread is on its way out, or gone.
	Exiting bool
	// LeaderExiting says that the first thread is exiting.
	LeaderExiting bool
	Threads       int
	// CPUTime includes that of the children that the process has reaped.
	CPUTime time.Duration
	// Status is a zombie's wait status. A 0 may be wrong: see Handle.ExitStatus.
	Status unix.WaitStatus
}

// Dead reports whether every thread has exited.
func (s Stat) Dead() bool { return (s.State == "Z" || s.State == "X") && s.Threads <= 1 }

// Read returns a file of /proc/PID, or ErrGone.
func Read(pid int, name string) (string, error) {
	path := "/proc/" + strconv.Itoa(pid) + "/" + name
	text, err := readFile(path)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH) {
		return "", ErrGone
	} else if err != nil {
		return "", &fs.PathError{Op: "read", Path: path, Err: err}
	}
	return string(text), nil
}

// readFile makes a third as many system calls as os.ReadFile, which matters because a start
// reads a dozen files.
func readFile(path string) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	for text := make([]byte, 0, 2048); ; text = slices.Grow(text, 1) {
		switch n, err := unix.Read(fd, text[len(text):cap(text)]); {
		case errors.Is(err, unix.EINTR):
		case err != nil || n == 0:
			return text, err
		default:
			text = text[:len(text)+n]
		}
	}
}

// ReadStat reads /proc/PID/stat. Only ErrGone means that there is no such process.
func ReadStat(pid int) (Stat, error) {
	text, err := Read(pid, "stat")
	// /proc also reports ENOENT if it has no memory for the inode, or if it hides the
	// process.
	if errors.Is(err, ErrGone) && pid > 0 && unix.Kill(pid, 0) == nil {
		if text, err = Read(pid, "stat"); errors.Is(err, ErrGone) && unix.Kill(pid, 0) == nil {
			err = fmt.Errorf("/proc does not show process %d: %w", pid, unix.EAGAIN)
		}
	}
	if err != nil {
		return Stat{}, err
	}
	return parseStat(pid, text)
}

func parseStat(pid int, text string) (Stat, error) {
	const exitingFlag, kernelThreadFlag = 0x4, 0x00200000
	const tick = 10 * time.Millisecond // /proc counts in hundredths of a second on every kernel.
	// The name may hold anything, parentheses and spaces included.
	open, shut := strings.IndexByte(text, '('), strings.LastIndexByte(text, ')')
	fields := strings.Fields(text[shut+1:])
	if open < 0 || shut < open || len(fields) < 50 {
		return Stat{}, fmt.Errorf("cannot parse /proc/%d/stat", pid)
	}
	// field returns a field by its number in proc(5).
	field := func(number int) uint64 {
		value, _ := strconv.ParseUint(fields[number-3], 10, 64)
		return value
	}
	return Stat{
		ID:            ID{PID: pid, Start: field(22)},
		Comm:          text[open+1 : shut],
		State:         fields[0],
		Parent:        int(field(4)),
		Session:       int(field(6)),
		KernelThread:  field(9)&kernelThreadFlag != 0,
		Exiting:       field(9)&exitingFlag != 0 && field(20) <= 1,
		LeaderExiting: field(9)&exitingFlag != 0,
		Threads:       int(field(20)),
		CPUTime:       time.Duration(field(14)+field(15)+field(16)+field(17)) * tick,
		Status:        unix.WaitStatus(field(52)),
	}, nil
}

// Identity is who a process runs as.
type Identity struct {
	// UIDs and GIDs are the real, effective and saved ids.
	UIDs, GIDs [3]uint32
	// Leader is the process that the id belongs to, if it names a thread.
	Leader int
}

// ReadIdentity reads /proc/PID/status.
func ReadIdentity(pid int) (Identity, error) {
	status, err := ReadFields(pid)
	if err != nil {
		return Identity{}, err
	}
	var id Identity
	_, errLeader := fmt.Sscan(status["Tgid"], &id.Leader)
	_, errUIDs := fmt.Sscan(status["Uid"], &id.UIDs[0], &id.UIDs[1], &id.UIDs[2])
	_, errGIDs := fmt.Sscan(status["Gid"], &id.GIDs[0], &id.GIDs[1], &id.GIDs[2])
	if errors.Join(errLeader, errUIDs, errGIDs) != nil {
		return Identity{}, fmt.Errorf("cannot parse /proc/%d/status", pid)
	}
	return id, nil
}

// OwnedBy reports whether the process is wholly the user's, with no other
// user's privileges.
func (id Identity) OwnedBy(uid uint32) bool { return id.UIDs == [3]uint32{uid, uid, uid} }

// TakesSignalsFrom reports whether the user may signal the process, by the rule of kill(2).
func (id Identity) TakesSignalsFrom(uid uint32) bool {
	return uid == 0 || uid == id.UIDs[0] || uid == id.UIDs[2]
}

// The ends of the scale of oom_score_adj.
const (
	OOMNever = -1000
	OOMFirst = 1000
)

// OOMImmune reports whether the OOM killer must spare a process.
func OOMImmune(pid int) bool {
	score, _ := Read(pid, "oom_score_adj")
	return strings.TrimSpace(score) == strconv.Itoa(OOMNever)
}

// SetOOMScoreAdj tells the OOM killer how much to prefer a process.
func SetOOMScoreAdj(pid, score int) error {
	return os.WriteFile("/proc/"+strconv.Itoa(pid)+"/oom_score_adj", []byte(strconv.Itoa(score)), 0)
}

// Comm returns a process's name, or "" if it is gone. Unlike stat, this file
// takes no lock that a stuck process may hold.
func Comm(pid int) string {
	comm, _ := Read(pid, "comm")
	return strings.TrimSuffix(comm, "\n")
}
