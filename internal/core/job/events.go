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

// A Request is embedded in each event that gets exactly one Reply. The shell has already
// checked that the caller may use the job.
type Request struct {
	// ID is not 0.
	ID     uint64
	Caller access.Caller
	// Deadline is when the request is refused, if it is still waiting for its turn.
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
	// PassedOnTime is copied to the step's resources.Booking.
	PassedOnTime bool
}

// The requests.
type (
	// Start adds a step. The first Start of a job creates the job and its main step.
	Start struct {
		Request
		// JobID and Owner are used only in a job's first Start.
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
	// Cancel ends a step or job. A nil Grace means the step's own grace.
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
	// ReportExit carries the statuses that the parent of attached tasks got from waitid.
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
	// SupervisorSilent says that enclosed tasks exited long ago, and that their supervisor
	// has not reported it.
	SupervisorSilent struct{ Exit TasksExited }
	// EndedOutside says that something other than the manager has ended the step. Its client
	// or its anchor has died, systemd is stopping it, its enclosed tasks were killed but did
	// not die, or the Slurm step that its job was made for has ended.
	EndedOutside struct{ Cause api.EndCause }
	// FreezerRead has the state of the freezer. The shell must read that state right before
	// it applies the event, so that it is never stale. It sends one before each answer to a
	// Freeze, a Thaw, or a Warn that thaws.
	FreezerRead struct{ Frozen bool }
	// OOMRead has the OOM counters. If they show new kills, it also has the victims and the
	// job's largest other steps.
	OOMRead struct {
		Report   cgroup.OOMReport
		Victims  []api.Process
		Siblings []api.Sibling
	}
	// Sampled has a step's memory use without the page cache. For a main step, it also has
	// the job's.
	Sampled struct{ HeldBytes, JobHeldBytes *uint64 }
	// PressureRead has the counters of a step that stalls on memory. If Act is set, thrashing
	// leads to RelievePressure, and is not only reported.
	PressureRead struct {
		Pressure  cgroup.Pressure
		Threshold oomd.Threshold
		Act       bool
	}
	// Condemned says that the step was chosen among the thrashing steps to be killed.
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
