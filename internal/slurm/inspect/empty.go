package inspect

import (
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/proc"
)

func (s Step) empty() bool { return len(s.Cgroups) > 0 && len(s.Pids) == 0 }

// outlived tells a wedged slurmstepd from those of the healthy steps that are empty too.
func (s Step) outlived() bool {
	switch {
	case s.Stepd.blocked():
		return true
	case s.Step == api.ExternStep:
		// From Slurm 25.05 it is empty for the whole job, and its slurmstepd waits without a deadline.
		return false
	case s.unstarted || s.helpers > 0:
		return false
	case isNumber(s.Step):
		// It may wait for minutes, for other nodes or for srun to take its output, but with a deadline.
		return s.stepdWait == unboundedWait
	}
	return s.stepdWait != boundedWait
}

func (s Stepd) blocked() bool { return s.State == "D" }

// unstarted is true if the tasks' cgroup has never used a CPU. Only v2 keeps them apart from slurmstepd.
func (p place) unstarted() bool {
	counters, _ := p.dir.Child("user").Counters("cpu.stat") // Without the file, nothing is known.
	used, counted := counters["usage_usec"]
	return counted && used == 0
}

// A wait says whether a process's main thread will go on by itself.
type wait int

const (
	// unknownWait is all that a user other than root can learn of a slurmstepd.
	unknownWait wait = iota
	// boundedWait is one for a condition or a lock, with a deadline.
	boundedWait
	unboundedWait
)

func readWait(pid int) wait {
	text, _ := proc.Read(pid, "syscall")
	return parseWait(text)
}

// parseWait reads the number of a system call and its arguments. The fourth of futex is its timeout.
func parseWait(text string) wait {
	fields := strings.Fields(text)
	switch {
	case len(fields) == 0:
		return unknownWait
	case len(fields) > 4 && fields[0] == strconv.Itoa(unix.SYS_FUTEX) && fields[4] != "0x0":
		return boundedWait
	case fields[0] == strconv.Itoa(unix.SYS_RESTART_SYSCALL):
		// A wait with a deadline goes on as this call after a stop.
		return boundedWait
	}
	return unboundedWait
}
