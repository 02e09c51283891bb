package job

import (
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/access"
	"github.com/stepmgr/stepmgr/internal/core/resources"
	"github.com/stepmgr/stepmgr/oomd"
)

// An Event is a request, an observation, or the answer to an effect. The answers
// are declared beside their effects.
type Event interface{ apply(*Job, *step) }

// ErrGone answers a request about a step or job of which nothing is left.
var ErrGone = api.Errorf(api.WrongState, "it has just ended; \"stepmgr list\" shows what is live")

// ErrBusy answers a request that has not had its turn by its deadline.
var ErrBusy = api.Errorf(api.TimedOut, "the job is still busy with an earlier request, and systemd may not be answering; try again, or allow longer with timeouts.start")

// ErrSuspendedBySlurm answers a request for a new step or process while Slurm keeps the job frozen.
var ErrSuspendedBySlurm = api.Errorf(api.WrongState, "Slurm has suspended the job, and it takes nothing new; wait for \"scontrol resume\"")

// A ProcessID names one process for as long as the machine is up.
type ProcessID struct {
	PID int `json:"pid"`
	// Start is when it began, in clock ticks since boot.
	Start uint64 `json:"start"`
}

// A Request heads each event that gets exactly one Reply. The shell has checked
// that the caller may use the job.
type Request struct {
	// ID is not 0.
	ID     uint64
	Caller access.Caller
	// Deadline is when a request that has had to wait is refused.
	Deadline time.Duration
}

// Header returns the request of any event that embeds one.
func (r Request) Header() Request { return r }

// A RequestEvent is one of the requests below.
type RequestEvent interface {
	Event
	Header() Request
}

// An Origin is what a step's record says of its request, and of its time in the queue.
type Origin struct {
	Label, Directory string
	Notes            []string
	Submitted        *time.Time
	Priority         int
	Array            *api.Array
	// Attempt is 0 for a job that was not submitted, and so has only one.
	Attempt int
	// PassedOnTime is for its resources.Booking.
	PassedOnTime bool
}

// The requests.
type (
	// Start adds a step. A job's first makes the job, and its main step.
	Start struct {
		Request
		// JobID and Owner count in a job's first Start only.
		JobID string
		Owner uint32
		// Name is empty for a numbered step.
		Key, Name string
		Command   []api.Text
		Tasks     int
		Detached  bool
		// Relayed says that the step is attached, but that its anchor forks the tasks.
		Relayed    bool
		Limits     resources.Request
		BestEffort bool
		// BestEffortFor names the flags that may go unenforced without BestEffort.
		BestEffortFor []string
		// Supervisor makes it an enclosed step, whose processes come with MoveIn.
		Supervisor *ProcessID
		// Parent is the key of the step that the caller is in, unless that is the main one.
		Parent string
		Origin
	}
	// Cancel ends a step or job. A nil Grace means its own.
	Cancel struct {
		Request
		Grace *time.Duration
	}
	// Finish says that the work of a step or job without a command is over.
	Finish struct {
		Request
		Exit  TasksExited
		Grace *time.Duration
	}
	// ReportExit brings what waitid has told the parent of attached tasks.
	ReportExit struct {
		Request
		Statuses []uint32
	}
	// Suspend freezes a step or job.
	Suspend struct{ Request }
	// Resume thaws a step or job.
	Resume struct{ Request }
	// Update changes limits. HeldBytes is the memory that the step or job holds.
	Update struct {
		Request
		Limits     resources.Request
		BestEffort bool
		HeldBytes  uint64
	}
	// MoveIn adds running processes to a step. With Enclose they become its tasks.
	MoveIn struct {
		Request
		Processes []ProcessID
		Enclose   bool
	}
)

// The observations.
type (
	// TimerFired comes at the time of the step's last SetTimer.
	TimerFired struct{}
	// TasksExited says that all tasks are dead. Statuses are nil unless all could
	// be read for certain from the zombies.
	TasksExited struct {
		Statuses   []uint32
		Stragglers int
		Sample     []api.Process
		// Empty says that the kernel has confirmed that the step has no process. A count
		// of 0 stragglers can also mean that they could not be listed.
		Empty bool
	}
	// SupervisorSilent says that enclosed tasks exited long ago, and nobody has reported it.
	SupervisorSilent struct{ Exit TasksExited }
	// EndedOutside says that something other than the manager has ended the step:
	// its client or its anchor has died, systemd stops it, it was killed in vain, or
	// the step of Slurm that its job was made for has ended.
	EndedOutside struct{ Cause api.EndCause }
	// FreezerRead must be read right before it is applied, so that it is never stale.
	// One comes before each answer to Freeze, Thaw and a Warn that thaws.
	FreezerRead struct{ Frozen bool }
	// OOMRead has the OOM counters and, if they show new kills, what else is known of those.
	OOMRead struct {
		Report   cgroup.OOMReport
		Victims  []api.Process
		Siblings []api.Sibling
	}
	// Sampled has the memory without page cache of a step, and for a main step of the job.
	Sampled struct{ HeldBytes, JobHeldBytes *uint64 }
	// PressureRead has the counters of a step that stalls. With Act, thrashing has consequences.
	PressureRead struct {
		Pressure  cgroup.Pressure
		Threshold oomd.Threshold
		Act       bool
	}
	// Condemned says that the step was picked among those that thrash.
	Condemned struct {
		DryRun    bool
		Processes int
	}
	// Escaped says that a process of the step has left its job.
	Escaped struct{ api.Escape }
	// SpreadSeen says that the step's scope holds more than the payload and the anchor.
	SpreadSeen struct{}
	// Recovered brings the saved steps of one job, main first and then oldest first.
	Recovered struct{ Steps []Found }
)
