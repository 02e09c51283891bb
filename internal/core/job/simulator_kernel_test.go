package job_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// Wait statuses.
const (
	byTerm   = 15
	byKill   = 9
	exitCode = 1 << 8
)

// The kernel stands for systemd too. Only the model reads and writes it, never the core.
type kernel struct {
	// steps are all that were asked for, by key, and live those of which something may be left.
	steps map[string]*step
	all   []*step
	live  []*step
	// scopes has the step that each name belongs to.
	scopes  map[string]*step
	nextPID int
}

func newKernel() kernel {
	return kernel{steps: map[string]*step{}, scopes: map[string]*step{}, nextPID: 100}
}

// A slice is a job as the model knows it.
type slice struct {
	id    string
	owner uint32
	main  *step
	// members are the job's steps, main first.
	members []*step

	exists  bool
	limits  cgroup.Limits
	oomHits uint64

	// core is the job in the manager that is up, if that has it.
	core *job.Job
	jobHistory
}

type taskState int

const (
	noTasks taskState = iota
	held
	running
	dead
)

// A step is the truth about one, whatever the core believes.
type step struct {
	key, id string
	job     *slice
	dice    dice
	start   job.Start
	program

	anchor job.ProcessID
	// An anchor that was not told to stay dies with the manager.
	anchorAlive, anchorStays bool
	hasScope, hasPayload     bool
	limits                   cgroup.Limits
	denied                   []cgroup.DeviceRule
	oomKills, oomHits        uint64
	// frozenByManager is the payload's freezer, and frozenBySystemd the unit's.
	frozenByManager, frozenBySystemd bool
	stopping                         bool

	taskIDs []job.ProcessID
	tasks   taskState
	placed  bool
	status  uint32
	// others says that it has processes besides its tasks.
	others bool
	// blocked processes are in the kernel, where no signal reaches them.
	blocked bool
	// pending is what its processes do once they are neither frozen nor blocked.
	pending []func()
	doomed  bool

	client                    job.ProcessID
	clientDead, clientStopped bool

	supervision
	history
}

// A program is how a step's processes behave.
type program struct {
	runsFor time.Duration
	exits   uint32
	// needsAfterTerm is how long it takes to act on SIGTERM.
	needsAfterTerm time.Duration
	leavesOthers   bool
	// opaque is a program whose status /proc does not show.
	opaque bool
}

func (s *step) String() string { return fmt.Sprintf("%s (%s)", s.key, s.id) }

func (s *step) isMain() bool   { return s == s.job.main }
func (s *step) attached() bool { return s.start.Tasks > 0 && !s.start.Detached && !s.start.Relayed }
func (s *step) frozen() bool   { return s.hasPayload && (s.frozenByManager || s.frozenBySystemd) }

func (s *step) populated() bool {
	return s.others || (s.placed && (s.tasks == held || s.tasks == running))
}

// The held tasks of a start that is being undone use nothing.
func (s *step) occupied() bool  { return s.committed && s.populated() }
func (j *slice) occupied() bool { return slices.ContainsFunc(j.members, (*step).occupied) }

func (w *world) liveSteps() []*step { return slices.Clone(w.live) }

func (w *world) newProcesses(count int) (ids []job.ProcessID) {
	for range count {
		w.nextPID++
		ids = append(ids, job.ProcessID{PID: w.nextPID, Start: 1})
	}
	return ids
}

// enforced is what the kernel makes of limits.
func (w *world) enforced(l cgroup.Limits) cgroup.Limits {
	kept := api.Limits{MemoryBytes: l.Memory, SwapBytes: l.Swap, Pids: l.Pids}
	kept = limits.Without(kept, cgroup.Resource(w.plan.lacks))
	if l.Memory, l.Swap, l.Pids = kept.MemoryBytes, kept.SwapBytes, kept.Pids; w.plan.lacks == string(cgroup.CPUs) {
		l.CPUs = nil
	}
	return l
}

func (s *step) waitStatuses() []uint32 {
	statuses := make([]uint32, len(s.taskIDs))
	statuses[len(statuses)-1] = s.status
	return statuses
}

// zombieStatuses are gone once the parent is, since init reaps what it inherits.
func (s *step) zombieStatuses() []uint32 {
	if s.tasks != dead || s.opaque || (s.attached() && s.clientDead) || (!s.attached() && !s.anchorAlive) {
		return nil
	}
	return s.waitStatuses()
}

func (s *step) exit() job.TasksExited {
	exit := job.TasksExited{Statuses: s.zombieStatuses(), Empty: !s.populated()}
	if s.others {
		exit.Stragglers, exit.Sample = 1, []api.Process{{PID: 1, Comm: "straggler"}}
	}
	return exit
}

func (s *step) oomReport() cgroup.OOMReport {
	levels := []cgroup.OOMLevel{{Hits: s.oomHits, Limit: s.limits.Memory}, {}, {Hits: s.job.oomHits, Limit: s.job.limits.Memory}}
	return cgroup.OOMReport{Kills: s.oomKills, Levels: levels, Complete: true, Durable: true}
}

// whenAble has a step's processes do something, as soon as they can run.
func (w *world) whenAble(s *step, delay time.Duration, do func()) {
	if delay != never {
		w.after(delay, func() {
			s.pending = append(s.pending, do)
			w.changed(s)
		})
	}
}

// changed lets all follow that a change to a step makes possible.
func (w *world) changed(s *step) {
	if s.doomed && !s.blocked {
		s.doomed, s.others = false, false
		w.endTasks(s, byKill)
	}
	if !s.blocked && !s.frozen() {
		pending := s.pending
		s.pending = nil
		for _, do := range pending {
			do()
		}
	}
	if !s.populated() {
		s.blocked = false
		waiting := s.awaitingEmpty
		s.awaitingEmpty = nil
		for _, do := range waiting {
			do()
		}
	}
	w.observe(s)
}

func (w *world) runTasks(s *step) {
	if s.tasks != held {
		return
	}
	w.checkCommandMayRun(s)
	s.tasks = running
	w.whenAble(s, s.runsFor, func() {
		if s.tasks == running {
			s.others = s.others || s.leavesOthers
			w.endTasks(s, s.exits)
		}
	})
}

func (w *world) endTasks(s *step, status uint32) {
	if s.tasks != held && s.tasks != running {
		return
	}
	if s.tasks, s.status = dead, status; w.trace != nil {
		w.note("the tasks of %v end with the wait status %d", s, status)
	}
	w.reportExit(s)
}

// reportExit is what "stepmgr run" does when its tasks have exited.
func (w *world) reportExit(s *step) {
	if !s.attached() || s.tasks != dead || !s.committed {
		return
	}
	w.after(w.delay(s), func() {
		if !s.clientDead && !s.clientStopped {
			w.ask(s, s.start.Caller, func(r job.Request) job.Event { return job.ReportExit{Request: r, Statuses: s.waitStatuses()} })
		}
	})
}

func (w *world) sigterm(s *step) {
	w.whenAble(s, s.needsAfterTerm, func() {
		s.others = false
		w.endTasks(s, pick[uint32](s.dice, byTerm, 0))
	})
}

func (w *world) sigkill(s *step) {
	s.doomed = s.populated()
	w.changed(s)
}

func (w *world) unblock(s *step) {
	s.blocked = false
	w.changed(s)
}

func (w *world) removeScope(s *step) {
	if s.anchorAlive, s.hasScope, s.hasPayload = false, false, false; w.scopes[s.id] == s {
		delete(w.scopes, s.id)
	}
}
