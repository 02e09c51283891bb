package inherit

import (
	"context"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

// An IO priority is a class, shifted by ioClassShift, and a level within it.
const (
	ioOfProcess    = 1 // IOPRIO_WHO_PROCESS
	ioClassShift   = 13
	ioLevelMask    = 7
	ioRealtime     = 1
	ioBestEffort   = 2
	ioDefaultLevel = 4
)

// ioPriorityOf gives 0 for a process that has set none.
func ioPriorityOf(pid int) uintptr {
	priority, _, errno := unix.Syscall(unix.SYS_IOPRIO_GET, ioOfProcess, uintptr(pid), 0)
	if errno != 0 || priority>>ioClassShift == 0 {
		return 0
	}
	return priority
}

// An Inheritance is what the tasks of one step are to get.
type Inheritance struct {
	State
	// Whole is false if the tasks get only the caller's restrictions, and the groups of the
	// job's owner.
	Whole bool
}

// For returns what a caller with this state hands down to the tasks of a job's owner.
// The privileges of one user, such as root's negative nice, never go to another.
func (s State) For(caller, owner uint32) Inheritance {
	if caller == owner && s.belongsTo(owner) {
		return Inheritance{s, true}
	}
	s.dropSchedulingPrivileges()
	if class := s.ioPriority >> ioClassShift; class == ioRealtime || (class == ioBestEffort && s.ioPriority&ioLevelMask < ioDefaultLevel) {
		s.ioPriority = 0
	}
	score, _ := strconv.Atoi(s.oomScoreAdj)
	s.oomScoreAdj, s.Umask = strconv.Itoa(max(score, 0)), s.Umask|0o022
	s.timerSlack, s.coredumpFilter, s.personality, s.ignoredSignals = "", "", 0, 0
	return Inheritance{s, false}
}

func (s *State) dropSchedulingPrivileges() {
	if s.nice = max(s.nice, 0); s.policy != unix.SCHED_BATCH && s.policy != unix.SCHED_IDLE {
		s.policy, s.priority = unix.SCHED_NORMAL, 0
	}
}

// Attributes returns what the tasks' launcher must change in itself. For most
// callers that is nothing, so that one launcher serves them all.
func (in Inheritance) Attributes() (hold.Attributes, error) {
	var own State
	err := own.readStatus(os.Getpid())
	return hold.Attributes{
		DroppedCapabilities: own.boundingSet &^ in.boundingSet,
		IgnoredSignals:      in.ignoredSignals,
		Personality:         in.personality,
		MemoryPolicy:        in.memoryPolicy,
		NoNewPrivs:          in.noNewPrivs && !own.noNewPrivs,
		NoHugePages:         in.noHugePages && !own.noHugePages,
	}, err
}

// Apply sets the rest on a step's held tasks, and warns of what they have not got.
// Their parent must not reap them meanwhile, since most calls take a plain pid.
func (in Inheritance) Apply(ctx context.Context, tasks []*proc.Handle) (warnings []string, err error) {
	var before State
	if err := before.readRlimits(tasks[0].PID()); err != nil {
		return nil, err
	}
	for resource, limit := range before.rlimits {
		in.rlimits[resource] = in.rlimitFor(resource, limit)
	}
	for _, task := range tasks {
		if err := in.set(task.PID(), &before); err != nil {
			return nil, err
		}
	}
	got, err := Read(ctx, tasks[0])
	if err != nil {
		return nil, err
	}
	return in.missingFrom(got), nil
}

// rlimitFor returns the limit for a task that has the manager's.
func (in Inheritance) rlimitFor(resource int, managers unix.Rlimit) unix.Rlimit {
	limit := in.rlimits[resource]
	// Go's runtime raises its own soft limit to this value, and gives its children
	// the former one, which the kernel no longer knows.
	raisedByGo := resource == unix.RLIMIT_NOFILE && limit.Cur == limit.Max-1
	if raisedByGo || !in.Whole {
		limit.Cur = min(limit.Cur, managers.Cur)
	}
	if !in.Whole {
		limit.Max = min(limit.Max, managers.Max)
	}
	return limit
}

// set applies the inheritance to one task. It fails only in a shortage. Anything that the
// kernel refuses is noticed when Apply reads the task's state back.
func (in Inheritance) set(pid int, before *State) error {
	// The rlimits come first, because RLIMIT_NICE and RLIMIT_RTPRIO decide which priorities
	// are allowed.
	for resource, limit := range in.rlimits {
		if had := before.rlimits[resource]; limit != had && unix.Prlimit(pid, resource, &limit, nil) != nil {
			// Only root may raise a hard limit.
			_ = unix.Prlimit(pid, resource, &unix.Rlimit{Cur: min(limit.Cur, had.Max), Max: had.Max}, nil)
		}
	}
	_ = unix.SchedSetAttr(pid, &unix.SchedAttr{Policy: in.policy, Priority: in.priority, Nice: int32(in.nice)}, 0)
	_ = unix.Setpriority(unix.PRIO_PROCESS, pid, in.nice)
	if ioPriorityOf(pid) != in.ioPriority {
		_, _, _ = unix.Syscall(unix.SYS_IOPRIO_SET, ioOfProcess, uintptr(pid), in.ioPriority)
	}
	in.setAffinity(pid)
	for name, text := range map[string]string{"oom_score_adj": in.oomScoreAdj, "timerslack_ns": in.timerSlack, "coredump_filter": in.coredumpFilter} {
		if text == "" {
			continue
		} else if name == "coredump_filter" {
			text = "0x" + text
		}
		if err := os.WriteFile(procPath(pid, name), []byte(text), 0); proc.IsShortage(err) {
			return err
		}
	}
	return nil
}

// setAffinity gives a task the caller's affinity mask. It first clears the mask that came
// from the manager. So if the caller's mask has none of the cpuset's CPUs, the task can use
// them all, as an attached task would.
func (in Inheritance) setAffinity(pid int) {
	const maskCPUs = 8192 // Linux cannot be built for more.
	all, callers := unix.NewCPUSet(maskCPUs), unix.NewCPUSet(maskCPUs)
	all.Fill()
	for _, cpu := range in.CPUs {
		callers.Set(cpu)
	}
	_ = unix.SchedSetaffinityDynamic(pid, all)
	_ = unix.SchedSetaffinityDynamic(pid, callers)
}
