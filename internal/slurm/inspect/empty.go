package inspect

import (
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/proc"
)

func (s Step) empty() bool { return len(s.Cgroups) > 0 && len(s.Pids) == 0 }

// outlived reports whether the slurmstepd of an empty step is wedged. A healthy step can
// be empty too, so this judges by what its slurmstepd is waiting for.
func (s Step) outlived() bool {
	switch {
	case s.Stepd.blocked():
		return true
	case s.Step == api.ExternStep:
		// Since Slurm 25.05, a healthy extern step is empty for the whole job, and its
		// slurmstepd waits without a deadline.
		return false
	case s.unstarted || s.helpers > 0:
		return false
	case isNumber(s.Step):
		// A healthy slurmstepd may wait for minutes, for other nodes or for srun to take
		// its output, but it always waits with a deadline.
		return s.stepdWait == unboundedWait
	}
	return s.stepdWait != boundedWait
}

func (s Stepd) blocked() bool { return s.State == "D" }

// unstarted reports whether the tasks' cgroup has never used any CPU time. It works only
// on cgroup v2, where the tasks and slurmstepd have separate cgroups.
func (p place) unstarted() bool {
	counters, _ := p.dir.Child("user").Counters("cpu.stat") // Without the file, nothing is known.
	used, counted := counters["usage_usec"]
	return counted && used == 0
}

// A wait says whether a process's main thread is in a wait that will time out.
type wait int

const (
	// unknownWait means that the system call cannot be read. Only root may read that of a slurmstepd.
	unknownWait wait = iota
	// boundedWait is a wait for a condition variable or a lock that has a deadline.
	boundedWait
	unboundedWait
)

func readWait(pid int) wait {
	text, _ := proc.Read(pid, "syscall")
	return parseWait(text)
}

// parseWait reads /proc/PID/syscall, which has the number of a system call and its
// arguments. The fourth argument of futex is its timeout.
func parseWait(text string) wait {
	fields := strings.Fields(text)
	switch {
	case len(fields) == 0:
		return unknownWait
	case len(fields) > 4 && fields[0] == strconv.Itoa(unix.SYS_FUTEX) && fields[4] != "0x0":
		return boundedWait
	case fields[0] == strconv.Itoa(unix.SYS_RESTART_SYSCALL):
		// If a process is stopped and continued, a wait with a deadline resumes as restart_syscall.
		return boundedWait
	}
	return unboundedWait
}
