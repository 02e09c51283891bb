package api

import "math"

// UnlimitedSwap is the value of SwapBytes that lifts the limit. The value 0 allows no swap.
const UnlimitedSwap uint64 = math.MaxUint64

// Limits are what a job or step may use, and how it is ended.
//
// In a request nil means "not given", and 0 asks for no limit on memory, CPUs,
// CPU time, processes or wall time. In a record nil means no limit.
type Limits struct {
	MemoryBytes *uint64 `json:"memory_bytes"`
	// SwapBytes is in addition to MemoryBytes. If MemoryBytes is given, it defaults to 0.
	SwapBytes *uint64 `json:"swap_bytes"`
	// CPUs is a number of CPUs to allocate. No other request gets those CPUs.
	CPUs *uint64 `json:"cpus"`
	// CPUSet is a list of CPUs, such as "0-3,8". In a record, it also lists the CPUs that
	// were allocated for the field CPUs.
	CPUSet *string `json:"cpuset"`
	// CPUQuotaPercent limits CPU time. The value 100 stands for one CPU.
	CPUQuotaPercent *uint64 `json:"cpu_quota_percent"`
	// Pids counts processes and threads.
	Pids *uint64 `json:"pids"`
	// IOMax has lines of the kernel's io.max, separated by semicolons, such as "8:0
	// rbps=1048576 wiops=100". The empty string asks for no limit.
	IOMax *string `json:"io_max"`
	// Gres asks for resources of the node's pool, such as "gpu:a100:2,licence:1".
	Gres *string `json:"gres"`
	// TimeUSec is wall time, not counting suspension.
	TimeUSec *uint64 `json:"time_usec"`
	// GraceUSec is the time from SIGTERM to SIGKILL.
	GraceUSec *uint64 `json:"grace_usec"`
	// StuckAfterUSec is the time from SIGKILL to the state Stuck.
	StuckAfterUSec *uint64 `json:"stuck_after_usec"`
	// WaitStragglersUSec is how long the processes that outlive the tasks may keep running.
	// If it is nil, they may run for as long as they are busy, up to 30 seconds. JSON omits a
	// nil value, because a manager of the first release rejects the key.
	WaitStragglersUSec *uint64 `json:"wait_stragglers_usec,omitempty"`
	// OOMKillStep makes one OOM kill end the whole step.
	OOMKillStep *bool `json:"oom_kill_step"`
	// OnOOM says what the manager does at the first OOM kill. In a request, it overrides
	// OOMKillStep.
	OnOOM *OOMAction `json:"on_oom,omitempty"`
	// Signal warns the tasks that the time limit is near.
	Signal *Warning `json:"signal,omitempty"`

	// PrivateTmp gives a job its own /tmp, /var/tmp and /dev/shm, and its own IPC objects.
	PrivateTmp *bool `json:"private_tmp,omitempty"`
	// PrivateTmpBytes limits the total size of those directories, and implies PrivateTmp.
	PrivateTmpBytes *uint64 `json:"private_tmp_bytes,omitempty"`
	// Delegate gives each step a cgroup beneath which the job's owner may create cgroups.
	Delegate *bool `json:"delegate,omitempty"`
	// Contain keeps podman and tmux inside a job, and ends the processes that leave
	// it. It implies PrivateTmp and Delegate.
	Contain *bool `json:"contain,omitempty"`
}

// An OOMAction is what the manager does at a step's first OOM kill.
type OOMAction string

// The actions.
const (
	OOMContinue OOMAction = "continue"
	// OOMTerm ends the step as a cancel does, with its grace.
	OOMTerm OOMAction = "term"
	// OOMKill is the same as OOMKillStep.
	OOMKill OOMAction = "kill"
)

// A Warning is a signal that goes to a step's tasks, and not to what they have forked,
// some time before the time limit. In a request, the Number 0 asks for none.
type Warning struct {
	Number     int    `json:"number"`
	BeforeUSec uint64 `json:"before_usec"`
}
