package api

import (
	"time"

	"github.com/stepmgr/stepmgr/oomd"
)

// A State is where a step is in its life.
type State string

// The live states, then the final ones in order of precedence.
const (
	Pending    State = "pending"
	Running    State = "running"
	Suspended  State = "suspended"
	Completing State = "completing"
	Stuck      State = "stuck"

	OutOfMemory State = "out-of-memory"
	Timeout     State = "timeout"
	Cancelled   State = "cancelled"
	Lost        State = "lost"
	StateFailed State = "failed"
	Completed   State = "completed"
)

// States lists every state.
func States() []State {
	return []State{Pending, Running, Suspended, Completing, Stuck, OutOfMemory, Timeout, Cancelled, Lost, StateFailed, Completed}
}

// Final reports whether a step in this state has finished and has no processes left.
func (s State) Final() bool {
	return s != Pending && s != Running && s != Suspended && s != Completing && s != Stuck
}

// The values of a record's Placement inside a Slurm job.
const (
	PlacementSlurm = "slurm"
	// PlacementNone means that "stepmgr run" has supervised the step itself, without a
	// cgroup. No manager knows such a step.
	PlacementNone = "none"
)

// The exit statuses that stepmgr chooses itself.
const (
	ExitTimeout     = 124
	ExitFailure     = 125
	ExitOutOfMemory = 137
	ExitCancelled   = 143
)

// A Record describes a step, live or finished. What is not known is nil, never
// zero. Later versions may add fields and values.
type Record struct {
	// ID is "JOB.STEP", or "JOB" in the record of a whole job.
	ID   string `json:"id"`
	Job  string `json:"job"`
	Step string `json:"step"`
	// Key identifies this step uniquely, even after its id has been used again.
	Key string `json:"key"`
	// UID is the job's owner.
	UID uint32 `json:"uid"`
	// Name is the label that the step or its job was given. It need not be unique.
	Name string `json:"name,omitempty"`
	// Notes are copied from the step's request, as KEY=VALUE. They are nil if the reader may
	// not see them.
	Notes []string `json:"notes,omitempty"`
	// Command is nil if the step has none, or the reader may not see it.
	Command  []string `json:"command"`
	Detached bool     `json:"detached"`
	// Pids are the step's tasks, by rank.
	Pids []int `json:"pids"`
	// Directory is the working directory of a detached step. Output is the file that gets its
	// first task's standard output. ErrorOutput gets the standard error, and is set only if
	// it is a different file. All three are empty if the reader may not see them.
	Directory   string `json:"directory,omitempty"`
	Output      string `json:"output,omitempty"`
	ErrorOutput string `json:"error_output,omitempty"`
	// OutputKept says that the manager has chosen Output, bounds it, and will delete it.
	OutputKept bool `json:"output_kept,omitempty"`

	// Submitted is when the job or step entered the queue. It is nil if it was never queued.
	Submitted *time.Time `json:"submitted,omitempty"`
	Priority  int        `json:"priority,omitempty"`
	// Pending is set in the state Pending only.
	Pending *Wait  `json:"pending,omitempty"`
	Array   *Array `json:"array,omitempty"`
	// Attempt counts the times that a submitted job was queued, from 1. Each attempt has
	// its own record. It is 0 for a job that was not submitted.
	Attempt int `json:"attempt,omitempty"`

	State State `json:"state"`
	// ExitCode or Signal comes from the task with the highest exit status.
	ExitCode *int `json:"exit_code"`
	Signal   *int `json:"signal"`
	// Started is zero while a job is pending, and equal to Ended if it ended without having run.
	Started time.Time  `json:"started,omitzero"`
	Ended   *time.Time `json:"ended"`
	// Ending says what began the step's end.
	Ending *Ending `json:"ending"`
	// Error says why a detached command could not be executed, or why a queued job never started.
	Error *string `json:"error"`
	OOM   *OOM    `json:"oom"`
	// StepHitJobLimit is set in a main step if the job's memory limit has caused an OOM kill
	// in another step of the job.
	StepHitJobLimit bool `json:"step_hit_job_limit,omitempty"`
	// Pressure describes the latest period in which the step thrashed at its memory limit.
	Pressure *Pressure `json:"pressure"`
	// Stragglers counts the processes that outlived the tasks and were ended.
	Stragglers int `json:"stragglers"`
	// StragglerSample names the first few of them.
	StragglerSample []Process `json:"straggler_sample"`
	// StragglersWorking says that the stragglers were still busy when they were ended.
	StragglersWorking bool `json:"stragglers_working"`
	// FailedTasks counts the tasks that ended with a status other than 0, in a step
	// that has several. FailedTaskSample names the first few of them.
	FailedTasks      int          `json:"failed_tasks"`
	FailedTaskSample []FailedTask `json:"failed_task_sample"`
	// PidsLimitHits counts the step's forks that failed at a limit on processes.
	PidsLimitHits *uint64 `json:"pids_limit_hits"`
	// SharedPidsLimitHits counts the forks that failed at the limit of the job, or of a
	// cgroup above it, while the step ran. It is used on kernels that do not report in which
	// step such a fork failed.
	SharedPidsLimitHits uint64 `json:"shared_pids_limit_hits"`
	// Escaped names the first few processes that left the step. It is empty if none did,
	// and nil if the manager cannot tell, or the reader may not see them.
	Escaped []Escape `json:"escaped"`
	// Escapes counts the processes that left the step. It does not count the children that
	// they forked afterwards.
	Escapes int `json:"escapes,omitempty"`
	// Stuck is set once the step has become stuck, and stays set after the step has ended.
	Stuck *StuckReport `json:"stuck"`

	Limits Limits `json:"limits"`
	// Gres lists the resources of the node's pool that the step may use.
	Gres []Resource `json:"gres"`
	// GPUEnvironment has the variables that name the step's GPUs, as NAME=VALUE. It is nil if
	// the pool sets no such variables. The tasks then keep their caller's values.
	GPUEnvironment []string `json:"gpu_environment,omitzero"`
	// Unenforced names the flags whose limits are not in force.
	Unenforced []string `json:"unenforced"`
	Mode       string   `json:"mode"`
	Placement  string   `json:"placement"`
	// Unit is the systemd scope, if there is one.
	Unit *string `json:"unit"`
	// Cgroup is where the tasks are, as /proc/PID/cgroup shows it.
	Cgroup string `json:"cgroup"`
	Usage  Usage  `json:"usage"`
	// JobUsage is what all the job's steps have used together. It is set only in the records
	// of a whole job and of its main step. Records of earlier releases lack it.
	JobUsage *Usage `json:"job_usage,omitempty"`

	// Steps is set only in the record of a whole job. The main step comes first.
	Steps []Record `json:"steps,omitempty"`
}

// ExitStatus is what "stepmgr run" and "stepmgr wait" exit with.
func (r Record) ExitStatus() int {
	status := 0
	if r.Signal != nil {
		status = 128 + *r.Signal
	} else if r.ExitCode != nil {
		status = *r.ExitCode
	}
	if r.WholeArray() && r.State.Final() {
		return status // It is the highest among the array's jobs.
	}
	switch r.State {
	case OutOfMemory:
		return ExitOutOfMemory
	case Timeout:
		return ExitTimeout
	case Cancelled:
		if status == 0 {
			return ExitCancelled
		}
		return status
	case StateFailed, Completed:
		if r.NeverRan() && r.State == StateFailed {
			return ExitFailure
		}
		return status
	}
	return ExitFailure
}

// WholeArray reports whether the record sums up all the jobs of an array.
func (r Record) WholeArray() bool { return r.Array != nil && r.Array.States != nil }

// NeverRan reports whether the record is that of a job which ended while it was pending.
func (r Record) NeverRan() bool {
	return r.Submitted != nil && r.Ended != nil && r.Started.Equal(*r.Ended) && r.Ending != nil && r.Ending.Cause != EndReboot
}

// UsageOfJob returns JobUsage, or Usage where the record has none.
func (r Record) UsageOfJob() Usage {
	if r.JobUsage != nil {
		return *r.JobUsage
	}
	return r.Usage
}

// StuckItself reports whether the step's own tasks survived SIGKILL, now or earlier. It is
// false for a main step that is stuck only because it waits for another stuck step.
func (r Record) StuckItself() bool { return r.Stuck != nil && r.Stuck.Step == r.Job+"."+r.Step }

// An EndCause is what began a step's end.
type EndCause string

// The causes of an end.
const (
	// EndExit means that all tasks had exited.
	EndExit   EndCause = "exit"
	EndCancel EndCause = "cancel"
	// EndClientGone means that the process that ran the step died.
	EndClientGone   EndCause = "client-gone"
	EndSystemdStop  EndCause = "systemd-stop"
	EndTimeLimit    EndCause = "time-limit"
	EndJobTimeLimit EndCause = "job-time-limit"
	// EndJobEnded means that the job's main step ended first.
	EndJobEnded    EndCause = "job-ended"
	EndOOMKillStep EndCause = "oom-kill-step"
	// EndPressure means that the manager killed the step for thrashing.
	EndPressure EndCause = "pressure"
	// EndKilled means that the tasks of an enclosed step were sent SIGKILL, but did not die.
	EndKilled EndCause = "killed"
	// EndAnchorLost means that the scope of a step without tasks was killed.
	EndAnchorLost EndCause = "anchor-lost"
	EndReboot     EndCause = "reboot"
	// EndOOMTerm means that the first OOM kill ended the step with its grace.
	EndOOMTerm EndCause = "oom-term"
	// EndDependency means that a pending job's dependency can no longer be met.
	EndDependency EndCause = "dependency"
	// EndSlurmStep means that the Slurm step for which the job was created has ended.
	EndSlurmStep EndCause = "slurm-step-ended"
	// EndStartFailed means that a pending job's turn came, and it could not be started.
	EndStartFailed EndCause = "start-failed"
)

// An Ending says what began a step's end.
type Ending struct {
	Cause EndCause  `json:"cause"`
	At    time.Time `json:"at"`
	// UID is the user who cancelled the step.
	UID *uint32 `json:"uid"`
}

// OOM is a step's out-of-memory verdict.
type OOM struct {
	Kills uint64 `json:"kills"`
	// HitWithoutKill says that the step's own limit invoked the OOM killer, but no process
	// was killed. The system calls that needed the memory failed instead.
	HitWithoutKill bool `json:"hit_without_kill"`
	// Cause and LimitBytes explain the first kill.
	Cause      *oomd.Cause `json:"cause"`
	LimitBytes *uint64     `json:"limit_bytes"`
	// Victims lists the first few killed processes, if the kernel's log names them and the
	// reader may see them.
	Victims []Process `json:"victims"`
	// Siblings are the job's largest other steps at the first kill.
	Siblings []Sibling `json:"siblings"`
}

// A Sibling is another step of the same job.
type Sibling struct {
	ID string `json:"id"`
	// MemoryBytes leaves out the page cache.
	MemoryBytes uint64 `json:"memory_bytes"`
}

// Pressure describes a stretch of time in which a step thrashed.
type Pressure struct {
	Since    time.Time `json:"since"`
	LastSeen time.Time `json:"last_seen"`
	// StallPercent is the share of that time in which some task waited for memory.
	StallPercent int `json:"stall_percent"`
	// WouldKill says that a dry run has chosen the step to be killed for thrashing.
	WouldKill bool `json:"would_kill"`
}

// A Process has the pid and the name that a process had when it was observed.
type Process struct {
	PID  int    `json:"pid"`
	Comm string `json:"comm"`
}

// An Escape is a process that was moved out of its step's job, or was born outside it.
type Escape struct {
	PID  int    `json:"pid"`
	Comm string `json:"comm"`
	// Cgroup is the cgroup that the process went to, as /proc/PID/cgroup showed it.
	Cgroup string `json:"cgroup"`
}

// A FailedTask is one of a step's tasks, and how it ended.
type FailedTask struct {
	// Rank is its STEPMGR_TASK_ID.
	Rank     int  `json:"rank"`
	PID      int  `json:"pid"`
	ExitCode *int `json:"exit_code"`
	Signal   *int `json:"signal"`
}

// A StuckReport is the evidence about a step that SIGKILL did not empty.
type StuckReport struct {
	Since time.Time `json:"since"`
	// Step is the id of the step that the tasks are in.
	Step string `json:"step"`
	// Tasks is nil if the reader may not see them.
	Tasks []StuckTask `json:"tasks"`
}

// A StuckTask is a thread that survived SIGKILL.
type StuckTask struct {
	PID     int      `json:"pid"`
	TID     int      `json:"tid"`
	Comm    *string  `json:"comm"`
	State   *string  `json:"state"`
	Wchan   *string  `json:"wchan"`
	Stack   []string `json:"stack"`
	Syscall *string  `json:"syscall"`
	// Path is the file that the thread is blocked on. Mount and FSType describe that file's
	// filesystem.
	Path   *string `json:"path"`
	Mount  *string `json:"mount"`
	FSType *string `json:"fstype"`
	// Device is the source of Mount, or else the device that Path names.
	Device *string `json:"device"`
	// DeviceSuspended is nil unless Device belongs to the device mapper.
	DeviceSuspended *bool `json:"device_suspended"`
}

// Usage is what a step's tasks have used.
type Usage struct {
	// WallUSec does not count suspension.
	WallUSec         *uint64 `json:"wall_usec"`
	CPUUSec          *uint64 `json:"cpu_usec"`
	CPUUserUSec      *uint64 `json:"cpu_user_usec"`
	CPUSystemUSec    *uint64 `json:"cpu_system_usec"`
	CPUThrottledUSec *uint64 `json:"cpu_throttled_usec"`
	// MemoryBytes and Pids are current values, and nil once the step has ended.
	MemoryBytes *uint64 `json:"memory_bytes"`
	Pids        *uint64 `json:"pids"`
	// MemoryPeakBytes is the kernel's exact peak, page cache included.
	MemoryPeakBytes *uint64 `json:"memory_peak_bytes"`
	// MemorySampledPeakBytes leaves out the page cache. It is sampled, and so can
	// miss a short spike.
	MemorySampledPeakBytes *uint64 `json:"memory_sampled_peak_nocache_bytes"`
	SwapPeakBytes          *uint64 `json:"swap_peak_bytes"`
	IOReadBytes            *uint64 `json:"io_read_bytes"`
	IOWriteBytes           *uint64 `json:"io_write_bytes"`
	PidsPeak               *uint64 `json:"pids_peak"`
	// The stall totals count the time in which some task waited for the resource.
	CPUStallUSec    *uint64 `json:"cpu_stall_usec"`
	MemoryStallUSec *uint64 `json:"memory_stall_usec"`
	IOStallUSec     *uint64 `json:"io_stall_usec"`
}
