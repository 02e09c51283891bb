// Package inherit gives the tasks of a detached step the state that they would
// have inherited, had their caller forked them.
//
// It reads that state from the kernel, and never from a request. Most of the state is set on
// the held tasks from outside, and the rest reaches them as hold.Attributes. The package
// then reads a task's state back, and warns of what is missing.
package inherit

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

// rlimitNames are those of prlimit(1), in the kernel's order.
var rlimitNames = [...]string{
	"cpu", "fsize", "data", "stack", "core", "rss", "nproc", "nofile",
	"memlock", "as", "locks", "sigpending", "msgqueue", "nice", "rtprio", "rttime",
}

// surroundingNames lists a process's namespaces and root directory, which cannot be given to
// another process.
var surroundingNames = [...]struct{ link, name string }{
	{"ns/mnt", "mount namespace"}, {"ns/net", "network namespace"}, {"ns/user", "user namespace"},
	{"ns/pid", "PID namespace"}, {"ns/ipc", "IPC namespace"}, {"ns/uts", "UTS namespace"},
	{"ns/cgroup", "cgroup namespace"}, {"ns/time", "time namespace"}, {"root", "root directory"},
}

// keptIgnored are the signals that an attached task goes on ignoring, as under nohup.
const keptIgnored = 1<<(unix.SIGHUP-1) | 1<<(unix.SIGINT-1)

// A State is what a process hands down to its children.
type State struct {
	// GID is the real gid.
	GID    uint32
	Groups []uint32
	Umask  uint32
	// CPUs is the affinity mask, or nil for no mask.
	CPUs cgroup.CPUSet

	uids, gids []uint32
	// dumpable is false while a process runs a setuid or setgid program.
	dumpable bool

	rlimits          [len(rlimitNames)]unix.Rlimit
	nice             int
	policy, priority uint32
	ioPriority       uintptr
	// These are the texts of files in /proc/PID, or "" where those may not be read.
	oomScoreAdj, timerSlack, coredumpFilter string

	boundingSet, ignoredSignals uint64
	noNewPrivs, noHugePages     bool
	personality                 uint32
	memoryPolicy                hold.MemoryPolicy

	seccompFilters int
	securityLabel  string
	surroundings   [len(surroundingNames)]string
}

// Read returns the state of a process's first thread, or proc.ErrGone.
func Read(ctx context.Context, process *proc.Handle) (s State, err error) {
	pid := process.PID()
	err = cmp.Or(s.readStatus(pid), s.readRlimits(pid), s.readScheduling(pid), s.readOptional(pid), s.readMemoryPolicy(ctx, pid))
	// The process may have executed a setuid program since its ids were read.
	var again State
	if err = cmp.Or(err, again.readStatus(pid)); err == nil && !again.belongsTo(s.uids[0]) {
		s.dumpable = false
	}
	// Checked last, this proves that all the above was read from the pinned process.
	if process.Exited() {
		return State{}, proc.ErrGone
	}
	return s, err
}

func procPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

func parseIDs(text string) (ids []uint32) {
	for word := range strings.FieldsSeq(text) {
		if id, err := strconv.ParseUint(word, 10, 32); err == nil {
			ids = append(ids, uint32(id))
		}
	}
	return ids
}

func (s *State) readStatus(pid int) error {
	status, err := proc.ReadFields(pid)
	if err != nil {
		return err
	}
	s.uids, s.gids, s.Groups = parseIDs(status["Uid"]), parseIDs(status["Gid"]), parseIDs(status["Groups"])
	umask, errUmask := strconv.ParseUint(cmp.Or(status["Umask"], "022"), 8, 32)
	if s.CPUs, err = cgroup.ParseCPUSet(status["Cpus_allowed_list"]); err != nil || errUmask != nil || len(s.uids) == 0 || len(s.gids) == 0 {
		return fmt.Errorf("cannot parse %s", procPath(pid, "status"))
	}
	s.GID, s.Umask = s.gids[0], uint32(umask)
	s.boundingSet, s.ignoredSignals = status.Mask("CapBnd"), status.Mask("SigIgn")&keptIgnored
	if s.uids[0] == 0 {
		// Root gets the whole bounding set at each exec, unless securebits that /proc does not show forbid it.
		s.boundingSet &= status.Mask("CapPrm")
	}
	s.noNewPrivs, s.noHugePages = status["NoNewPrivs"] == "1", status["THP_enabled"] == "0"
	// Before Linux 5.9 only the mode is shown, which is 0 without a filter.
	s.seccompFilters, _ = strconv.Atoi(cmp.Or(status["Seccomp_filters"], status["Seccomp"]))
	// The files of a process that is not dumpable belong to root.
	var file unix.Stat_t
	err = unix.Stat(procPath(pid, "status"), &file)
	s.dumpable = file.Uid == s.uids[0]
	return err
}

// readRlimits reads /proc, since prlimit(2) refuses a process with another gid.
func (s *State) readRlimits(pid int) error {
	const nameWidth = 26
	text, err := proc.Read(pid, "limits")
	if err != nil {
		return err
	}
	lines := strings.Split(text, "\n")[1:]
	for resource := range s.rlimits {
		if resource >= len(lines) || len(lines[resource]) < nameWidth {
			return fmt.Errorf("cannot parse %s", procPath(pid, "limits"))
		}
		values := strings.ReplaceAll(lines[resource][nameWidth:], "unlimited", strconv.FormatUint(unix.RLIM_INFINITY, 10))
		if _, err := fmt.Sscan(values, &s.rlimits[resource].Cur, &s.rlimits[resource].Max); err != nil {
			return fmt.Errorf("cannot parse %s: %w", procPath(pid, "limits"), err)
		}
	}
	return nil
}

func (s *State) readScheduling(pid int) error {
	attributes, err := unix.SchedGetAttr(pid, 0)
	if err != nil {
		return os.NewSyscallError("sched_getattr", err)
	}
	priority, err := unix.Getpriority(unix.PRIO_PROCESS, pid)
	if err != nil {
		return os.NewSyscallError("getpriority", err)
	}
	s.nice, s.policy, s.priority = 20-priority, attributes.Policy, attributes.Priority
	if attributes.Flags&unix.SCHED_FLAG_RESET_ON_FORK != 0 {
		s.dropSchedulingPrivileges()
	}
	s.ioPriority = ioPriorityOf(pid)
	return nil
}

// readOptional reads the files that some kernels lack, or hide from a manager without root.
// It fails only in a shortage, because a confined process would otherwise look unconfined.
func (s *State) readOptional(pid int) (shortage error) {
	read := func(name string) string {
		text, err := proc.Read(pid, name)
		if proc.IsShortage(err) {
			shortage = err
		}
		return strings.TrimRight(text, "\n\x00")
	}
	s.oomScoreAdj, s.timerSlack, s.coredumpFilter = read("oom_score_adj"), read("timerslack_ns"), read("coredump_filter")
	s.securityLabel = read("attr/current")
	personality, _ := strconv.ParseUint(read("personality"), 16, 32)
	s.personality = uint32(personality)
	s.surroundings = readSurroundings(pid)
	return shortage
}

func readSurroundings(pid int) (links [len(surroundingNames)]string) {
	for i, surrounding := range surroundingNames {
		links[i], _ = os.Readlink(procPath(pid, surrounding.link))
	}
	return links
}

// belongsTo reports whether the process has a user's own rights and no others, so
// that all its state may go to that user's tasks. A caller could otherwise connect,
// execute a setuid or setgid program, and have that program's state copied.
func (s State) belongsTo(uid uint32) bool {
	differs := func(want uint32) func(uint32) bool { return func(id uint32) bool { return id != want } }
	return s.dumpable && !slices.ContainsFunc(s.uids, differs(uid)) && !slices.ContainsFunc(s.gids, differs(s.GID))
}
