package job

import (
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/resources"
)

// An Effect is an action, together with the key of the step that it applies to. A Reply has
// no key.
type Effect struct {
	Step   string
	Action Action
}

// An Action is one of the types below.
type Action interface{ isAction() }

// The shell carries out these actions immediately and in order. It applies their answers
// before any other event.
type (
	// Save replaces the step's saved state. If Confirm is set, the shell answers with Saved.
	Save struct {
		State   SavedStep
		Confirm bool
	}
	// Archive puts a finished step in the history. If Released is set, the step's saved state
	// is then deleted.
	Archive struct {
		State    SavedStep
		Released bool
	}
	// Forget drops the saved state of a step that never ran.
	Forget struct{}
	// Reserve asks the ledger for resources, and is answered by Granted.
	Reserve struct{ Claim resources.Claim }
	// Publish replaces what queries see of the step, and what the ledger says that it holds.
	Publish struct {
		View    View
		Holding resources.Holding
		// Reserving says that the ledger is deciding a claim of the step. The ledger's entry
		// is then newer than Holding, and must be kept.
		Reserving bool
	}
	// Announce sends an event to the subscribers.
	Announce struct{ Event api.Event }
	// Reply answers a request.
	Reply struct {
		To     uint64
		Result api.Result
		Err    error
	}
	// SetTimer replaces the step's one timer. 0 stops it.
	SetTimer struct{ At time.Duration }
	// Log reports a problem from which the job recovers by itself.
	Log struct {
		Message string
		Err     error
	}
	// Supervise starts to watch a step's processes and cgroups.
	Supervise struct{}
	// AbortFreeze makes a Freeze that is under way give up and send its answer.
	AbortFreeze struct{}
	// RecheckOOM asks for an OOMRead of every step of the job, or of the node.
	RecheckOOM struct{ WholeNode bool }
	// LiftOOMImmunity makes the processes of the step, or of the whole job, eligible for the
	// OOM killer.
	LiftOOMImmunity struct{ WholeJob bool }
	// SignalTasks sends a signal to the step's tasks, and not to what they have forked.
	SignalTasks struct{ Signal int }
	// RelievePressure asks the shell to choose one thrashing step of the node, and to send it
	// Condemned.
	RelievePressure struct{}
)

// These actions may take any length of time, so the shell gives each to a worker. Each
// action is declared together with the event that answers it. That event is sent exactly
// once.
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
	// OpenScope tells the anchor to stay alive, creates the step's cgroups, and puts the
	// anchor in them.
	OpenScope struct {
		JobLimits   cgroup.Limits
		StopTimeout time.Duration
	}
	ScopeOpened struct {
		Cgroup string
		Unit   *string
		Err    error
	}
	// SetLimits sets the limits of a new step, and of its job if that is new too. It stops at
	// the first limit that fails. If all succeed, it subscribes to the payload's events.
	SetLimits struct {
		Step         cgroup.Limits
		Job          *cgroup.Limits
		KillTogether bool
		// CapMemory asks to set MemoryCap as the limit on all jobs together. A nil MemoryCap
		// lifts that limit.
		CapMemory bool
		MemoryCap *uint64
		Deny      []cgroup.DeviceRule
	}
	// LimitsSet answers SetLimits. Err is a LimitError if one particular limit failed.
	// Baseline has the OOM counters, if the kernel offers them.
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
	// Move moves processes into the payload, and fails if that would exceed a limit on pids.
	Move struct {
		Processes []ProcessID
		// JobPids is the job's limit as the user gave it. SlicePids is that limit plus the
		// anchors.
		StepPids, JobPids, SlicePids *uint64
		// ClearAffinity resets the processes' CPU affinity, so that they can use all the
		// step's CPUs.
		ClearAffinity bool
	}
	Moved struct{ Err error }
	// ReleaseTasks lets detached tasks run. It can be repeated.
	ReleaseTasks struct{}
	// TasksReleased says why the command could not be executed, if that becomes known within
	// a short wait.
	TasksReleased struct{ Problem string }
	// Undo ends a failed start's processes by pid, and removes what it has made.
	Undo   struct{}
	Undone struct{ Err error }

	// Freeze freezes the payload. If it fails, it leaves the payload thawed.
	Freeze struct{}
	Froze  struct{ Err error }
	// Thaw thaws steps in order. With Units, it also undoes a "systemctl freeze".
	Thaw struct {
		Steps []string
		Units bool
	}
	// Thawed counts the steps whose own freeze was undone.
	Thawed struct {
		Count int
		Err   error
	}
	// ChangeLimits changes the kernel's limits from one set to another. It stops at the first
	// limit that fails, unless it is Restoring the old set.
	ChangeLimits struct {
		Job       *LimitChange
		Steps     []LimitChange
		Restoring bool
		// SwapImplied says that no limit on swap was asked for, so a kernel without swap
		// accounting is no error.
		SwapImplied bool
	}
	// LimitsChanged has a LimitError if one particular limit failed.
	LimitsChanged struct {
		Err           error
		SwapUncounted bool
		Above         []cgroup.Bound
	}

	// CheckStopping asks whether systemd is stopping the step's scope.
	CheckStopping struct{}
	StopChecked   struct{ Stopping bool }
	// WatchStragglers waits for the given time or until the step is empty, and then samples
	// the remaining processes.
	WatchStragglers struct{ For time.Duration }
	// StragglersSeen has the stragglers' totals so far. Runnable says that a thread is
	// running, or is waiting for a CPU or a disk.
	StragglersSeen struct {
		Count            int
		Sample           []api.Process
		CPUUSec, IOBytes uint64
		Runnable         bool
		Err              error
	}
	// Warn thaws the step if asked to, and then sends SIGTERM to each process that has not
	// had one.
	Warn struct {
		Thaw, ThawUnit, Signal bool
		// UnlessStopping skips the signal if systemd is stopping the scope, because systemd
		// then sends its own.
		UnlessStopping bool
	}
	Warned struct{ Err error }
	// AwaitEmpty waits until no process is left.
	AwaitEmpty struct{}
	Emptied    struct{ Err error }
	// Kill sends SIGKILL until no process is left.
	Kill   struct{}
	Killed struct{ Err error }
	// GatherEvidence finds out what the threads that survived SIGKILL are blocked on.
	GatherEvidence struct{}
	// EvidenceGathered also has the --stuck-after that the configuration gives by default.
	EvidenceGathered struct {
		Tasks          []api.StuckTask
		SiteStuckAfter time.Duration
	}
	// ReadCounters stops watching the payload, and reads its counters for the last time.
	ReadCounters struct{}
	// CountersRead has a nil OOM if the counters no longer exist. Err is set only if another
	// attempt may succeed.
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
	// AskAnchor waits for the anchor of a detached step to report the tasks' statuses from
	// waitid.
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
