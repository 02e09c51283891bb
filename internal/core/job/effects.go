package job

import (
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/resources"
)

// An Effect is an action for the step with a key. A Reply has no key.
type Effect struct {
	Step   string
	Action Action
}

// An Action is one of the types below.
type Action interface{ isAction() }

// The shell carries these out at once and in order. It applies their answers
// before any other event.
type (
	// Save replaces the step's saved state. Only with Confirm is it answered, by Saved.
	Save struct {
		State   SavedStep
		Confirm bool
	}
	// Archive puts a finished step in the history. Its saved state goes once it is Released.
	Archive struct {
		State    SavedStep
		Released bool
	}
	// Forget drops the saved state of a step that never ran.
	Forget struct{}
	// Reserve asks the ledger, and is answered by Granted.
	Reserve struct{ Claim resources.Claim }
	// Publish replaces what queries see of the step, and what the ledger says that it holds.
	Publish struct {
		View    View
		Holding resources.Holding
		// Reserving says that a claim is being decided, so the ledger knows better.
		Reserving bool
	}
	// Announce tells the subscribers.
	Announce struct{ Event api.Event }
	// Reply answers a request.
	Reply struct {
		To     uint64
		Result api.Result
		Err    error
	}
	// SetTimer replaces the step's one timer. 0 stops it.
	SetTimer struct{ At time.Duration }
	// Log reports trouble that the job gets over by itself.
	Log struct {
		Message string
		Err     error
	}
	// Supervise begins the observations of a step.
	Supervise struct{}
	// AbortFreeze has a Freeze that is under way give up and answer.
	AbortFreeze struct{}
	// RecheckOOM asks for an OOMRead of every step of the job, or of the node.
	RecheckOOM struct{ WholeNode bool }
	// LiftOOMImmunity lets the OOM killer choose the processes of the step, or of the whole job.
	LiftOOMImmunity struct{ WholeJob bool }
	// SignalTasks sends a signal to the step's tasks, and not to what they have forked.
	SignalTasks struct{ Signal int }
	// RelievePressure asks for one thrashing step of the node to be Condemned.
	RelievePressure struct{}
)

// These may take any time, so the shell gives each to a worker. Each is followed
// by the event that answers it, exactly once.
type (
	// Spawn starts the anchor, and checks the held tasks of an attached step.
	Spawn struct{}
	// Spawned may name an anchor even with an error.
	Spawned struct {
		Anchor ProcessID
		Tasks  []ProcessID
		Client *ProcessID
		// These are for the record of a detached step.
		Output, ErrorOutput string
		OutputKept          bool
		Warnings            []string
		Err                 error
	}
	// ResizeJob sets the job's limit on pids.
	ResizeJob  struct{ Limits cgroup.Limits }
	JobResized struct{ Err error }
	// OpenScope tells the anchor to stay, and makes the step's cgroups around it.
	OpenScope struct {
		JobLimits   cgroup.Limits
		StopTimeout time.Duration
	}
	ScopeOpened struct {
		Cgroup string
		Unit   *string
		Err    error
	}
	// SetLimits sets a new step's limits, and a new job's. It stops at the first that fails.
	// If none does, it subscribes to the payload's events.
	SetLimits struct {
		Step         cgroup.Limits
		Job          *cgroup.Limits
		KillTogether bool
		// CapMemory asks for MemoryCap on all jobs together, where nil lifts it.
		CapMemory bool
		MemoryCap *uint64
		Deny      []cgroup.DeviceRule
	}
	// LimitsSet has a LimitError if one limit is to blame, and the OOM counters if there are any.
	LimitsSet struct {
		Baseline *cgroup.OOMReport
		// PidsHitsAbove is the baseline for the limits on processes.
		PidsHitsAbove uint64
		// Above are the limits of the cgroups above the job.
		Above []cgroup.Bound
		Err   error
	}
	// ForkTasks has the anchor fork a detached step's tasks, and hold them.
	ForkTasks   struct{}
	TasksForked struct {
		Tasks []ProcessID
		// Warnings name what the tasks could not inherit from the caller.
		Warnings []string
		Err      error
	}
	// Move moves processes into the payload, and fails if that passes a limit on pids.
	Move struct {
		Processes []ProcessID
		// JobPids is the job's limit as its user knows it, and SlicePids that with the anchors.
		StepPids, JobPids, SlicePids *uint64
		// ClearAffinity lets them use all the step's CPUs, whatever masks they have.
		ClearAffinity bool
	}
	Moved struct{ Err error }
	// ReleaseTasks lets detached tasks run. It can be repeated.
	ReleaseTasks struct{}
	// TasksReleased says why the command could not be executed, if that is known soon.
	TasksReleased struct{ Problem string }
	// Undo ends a failed start's processes by pid, and removes what it has made.
	Undo   struct{}
	Undone struct{ Err error }

	// Freeze freezes the payload, or leaves it thawed and fails.
	Freeze struct{}
	Froze  struct{ Err error }
	// Thaw thaws steps in order, with Units also after "systemctl freeze".
	Thaw struct {
		Steps []string
		Units bool
	}
	// Thawed counts the steps whose own freeze was withdrawn.
	Thawed struct {
		Count int
		Err   error
	}
	// ChangeLimits takes the kernel from one set of limits to another. It stops at
	// the first that fails, unless it is Restoring.
	ChangeLimits struct {
		Job       *LimitChange
		Steps     []LimitChange
		Restoring bool
		// SwapImplied says that no limit on swap was asked for, so a kernel may lack one.
		SwapImplied bool
	}
	// LimitsChanged has a LimitError if one limit is to blame.
	LimitsChanged struct {
		Err           error
		SwapUncounted bool
		Above         []cgroup.Bound
	}

	// CheckStopping asks whether systemd is stopping the step's scope.
	CheckStopping struct{}
	StopChecked   struct{ Stopping bool }
	// WatchStragglers waits for a while, or until the step is empty, and then looks at what is left.
	WatchStragglers struct{ For time.Duration }
	// StragglersSeen has totals so far. Runnable says that a thread runs, or waits for a CPU or a disk.
	StragglersSeen struct {
		Count            int
		Sample           []api.Process
		CPUUSec, IOBytes uint64
		Runnable         bool
		Err              error
	}
	// Warn thaws, and then sends SIGTERM to each process that has not had one.
	Warn struct {
		Thaw, ThawUnit, Signal bool
		// UnlessStopping leaves the signal to a systemd that is stopping the scope.
		UnlessStopping bool
	}
	Warned struct{ Err error }
	// AwaitEmpty waits until no process is left.
	AwaitEmpty struct{}
	Emptied    struct{ Err error }
	// Kill sends SIGKILL until no process is left.
	Kill   struct{}
	Killed struct{ Err error }
	// GatherEvidence finds out what the survivors of SIGKILL wait for.
	GatherEvidence struct{}
	// EvidenceGathered also has the --stuck-after that the configuration gives by default.
	EvidenceGathered struct {
		Tasks          []api.StuckTask
		SiteStuckAfter time.Duration
	}
	// ReadCounters ends the observations of the payload, and takes the last reading.
	ReadCounters struct{}
	// CountersRead has no OOM if the counters are gone, and an Err only if it is worth trying again.
	CountersRead struct {
		OOM         *OOMRead
		Usage       cgroup.Usage
		PidsHits    cgroup.PidsHits
		Statuses    []uint32
		ClientDying bool
		// Unwatched says that a process may have left the step unseen.
		Unwatched bool
		Err       error
	}
	// Remove removes the payload, with one rmdir for each directory.
	Remove  struct{}
	Removed struct{ Err error }
	// AskAnchor waits for what waitid has told the anchor of a detached step.
	AskAnchor struct{}
	// AnchorAnswered has no Statuses if the anchor cannot tell.
	AnchorAnswered struct{ Statuses []uint32 }
	// ReadJobUsage reads the counters of the job's slice.
	ReadJobUsage struct{}
	JobUsageRead struct{ Usage cgroup.Usage }
	// RunHook runs the site's hook for a step that is stuck, or has Recovered.
	RunHook struct {
		Record    api.Record
		Recovered bool
	}
	HookRan struct{ Recovered bool }
	// Release ends the anchor and removes the scope, and for a main step the slice.
	Release  struct{}
	Released struct{ Err error }
)

// Saved answers a Save that asked for it.
type Saved struct{ Err error }

// Granted answers Reserve.
type Granted struct {
	Grant resources.Grant
	Err   error
}

// A LimitChange is the part of ChangeLimits for one cgroup.
type LimitChange struct {
	Step          string
	Before, After cgroup.Limits
	// KillTogether is nil if it stays as it is.
	KillTogether *bool
	// ClearAffinity is as for Move.
	ClearAffinity bool
}

func (Save) isAction()            {}
func (Archive) isAction()         {}
func (Forget) isAction()          {}
func (Reserve) isAction()         {}
func (Publish) isAction()         {}
func (Announce) isAction()        {}
func (Reply) isAction()           {}
func (SetTimer) isAction()        {}
func (Log) isAction()             {}
func (Supervise) isAction()       {}
func (AbortFreeze) isAction()     {}
func (RecheckOOM) isAction()      {}
func (RelievePressure) isAction() {}
func (SignalTasks) isAction()     {}
func (LiftOOMImmunity) isAction() {}
func (WatchStragglers) isAction() {}
func (Spawn) isAction()           {}
func (ResizeJob) isAction()       {}
func (OpenScope) isAction()       {}
func (SetLimits) isAction()       {}
func (ForkTasks) isAction()       {}
func (Move) isAction()            {}
func (ReleaseTasks) isAction()    {}
func (Undo) isAction()            {}
func (Freeze) isAction()          {}
func (Thaw) isAction()            {}
func (ChangeLimits) isAction()    {}
func (CheckStopping) isAction()   {}
func (Warn) isAction()            {}
func (AwaitEmpty) isAction()      {}
func (Kill) isAction()            {}
func (GatherEvidence) isAction()  {}
func (ReadCounters) isAction()    {}
func (Remove) isAction()          {}
func (AskAnchor) isAction()       {}
func (ReadJobUsage) isAction()    {}
func (RunHook) isAction()         {}
func (Release) isAction()         {}
