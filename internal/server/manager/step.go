package manager

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/escape"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/store"
	"github.com/stepmgr/stepmgr/migrate"
)

// A step is the shell's side of a live step: its descriptors, and its latest view.
type step struct {
	m   *Manager
	key string
	// escapeID stands for the step in the kernel's table of processes.
	escapeID escape.StepID
	// runner is set before the step's first view is published.
	runner *runner
	// life ends when nothing is left of the step.
	life context.Context
	end  context.CancelFunc

	published atomic.Pointer[snapshot]
	placed    atomic.Pointer[place]

	// The runner's lock guards these. start is nil once it has been answered.
	start       *startRequest
	revision    uint64
	timer       *time.Timer
	abortFreeze context.CancelFunc

	// These are set by the workers of the start, and the job never has two of those at once.
	anchor, client *proc.Handle
	tasks          []*proc.Handle
	anchorSpared   bool
	// heldMasks are the affinity masks of the attached tasks, by pid. They are read before
	// the step's cgroups are created, because that can enable the cpuset controller, and
	// kernels before Linux 6.2 then reset the masks.
	heldMasks map[int]placement.Affinities

	monitor       monitor
	limitingScope sync.Mutex
	// pollsTasks says that a task has given up its pidfd, so that polling may notice its exit late.
	pollsTasks   atomic.Bool
	exitReported sync.Once
	// cleanedUp says that podman's cleanup has been run for the step.
	cleanedUp bool
	// warned are the processes that have had their SIGTERM.
	warned []int
	// lastTerm is the last SIGTERM that a request to signal the step has sent.
	lastTerm atomic.Pointer[sentTerm]
}

// A snapshot is a view, and a channel that is closed when it is replaced.
type snapshot struct {
	job.View
	replaced chan struct{}
}

type place struct {
	site    placement.Site
	members *placement.Members
}

func (m *Manager) newStep(key string) *step {
	s := &step{m: m, key: key, escapeID: escape.NewID(), abortFreeze: func() {}}
	s.life, s.end = context.WithCancel(m.life)
	s.monitor.oomChanged, s.monitor.freezerChanged = make(chan struct{}, 1), make(chan struct{}, 1)
	s.monitor.scopeChanged = make(chan struct{}, 1)
	s.published.Store(&snapshot{replaced: make(chan struct{})})
	return s
}

func (s *step) view() *job.View             { return &s.published.Load().View }
func (s *step) site() placement.Site        { return s.placed.Load().site }
func (s *step) payload() *migrate.Group     { return s.members().Payload }
func (s *step) members() *placement.Members { return s.placed.Load().members }
func (s *step) slice() *migrate.Group       { return s.m.placer.Node.Group(s.site().Job) }

func (s *step) setSite(site placement.Site) {
	s.placed.Store(&place{site, s.m.placer.Members(site, func() int { return s.anchor.PID() })})
}

func (s *step) log() *slog.Logger { return s.m.logFor(s.view().Record) }

func (m *Manager) logFor(record api.Record) *slog.Logger {
	return m.log.With("job_id", record.Job, "step_id", record.ID, "uid", record.UID)
}

// post passes an event about the step to its job.
func (s *step) post(e job.Event) { s.runner.call(func() { s.runner.apply(s.key, e) }) }

// await returns the first view for which reached is true.
func (s *step) await(ctx context.Context, reached func(*job.View) bool) (*job.View, error) {
	for {
		latest := s.published.Load()
		if reached(&latest.View) {
			return &latest.View, nil
		}
		select {
		case <-latest.replaced:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *step) publish(a job.Publish) {
	r, old, v := s.runner, s.view(), a.View
	if v.Answered && s.start != nil {
		if s.start.anchor != nil {
			s.start.anchor.Close()
		}
		s.start.closeNamespaces()
		s.start = nil
	}
	if s.placed.Load() == nil {
		s.setSite(r.main.site().ForStep(r.id, v.Record.Step))
	}
	if v.Phase == job.Done {
		s.retire(v)
		return
	}
	s.m.mu.Lock()
	r.steps[v.Record.Step], s.m.scopes[s.site().Scope], s.m.followed[s.escapeID] = s, s, s
	if !a.Reserving {
		s.m.ledger.Set(a.Holding)
	}
	if v.Started && (!old.Started || v.Record.State != old.Record.State || v.Own != old.Own || v.Attempted != old.Attempted || a.Holding.Empty != (old.Phase >= job.Finished)) {
		s.m.ledgerChanged()
	}
	s.m.mu.Unlock()
	s.replaceView(v)
	if old.Started && old.Record.Limits.TimeUSec == nil && v.Record.Limits.TimeUSec != nil {
		go r.noticeTimeLimits()
	}
	if v.Phase == job.Running && old.Phase == job.Running && v.Record.State != old.Record.State {
		s.log().Info(string(v.Record.State))
	}
}

// retire frees the step's descriptors, key and name, and for a main step also the job's id. It
// then publishes the last view.
func (s *step) retire(last job.View) {
	defer s.replaceView(last)
	s.end()
	s.setTimer(0)
	closeAll(append([]*proc.Handle{s.anchor, s.client}, s.tasks...))
	s.m.mu.Lock()
	defer s.m.mu.Unlock()
	s.deleteFrom(s.m.steps, s.key)
	if s.runner != nil {
		s.deleteFrom(s.m.jobs, s.runner.id)
	}
	if last.JobKey != "" {
		s.m.ledger.Remove(s.key)
		s.m.ledgerChanged()
		s.deleteFrom(s.runner.steps, last.Record.Step)
		s.deleteFrom(s.m.scopes, s.site().Scope)
		delete(s.m.followed, s.escapeID)
	}
}

func (s *step) replaceView(v job.View) {
	// Update the count before publishing, so that it is right for anyone who has seen the view.
	old := s.view()
	newlyStuck := countStuck(&v) - countStuck(old)
	s.m.stuck.Add(newlyStuck)
	close(s.published.Swap(&snapshot{v, make(chan struct{})}).replaced)
	// A step publishes about a dozen views. Only its first and last, and those that make it
	// stuck or not stuck, change Counts.
	if old.JobKey == "" || v.Phase == job.Done || newlyStuck != 0 {
		cgroup.Notify(s.m.activity)
	}
}

func countStuck(v *job.View) int64 {
	if v.Record.State == api.Stuck && v.Phase != job.Done {
		return 1
	}
	return 0
}

// deleteFrom removes the step from a table, unless another step now has the name.
func (s *step) deleteFrom(table map[string]*step, name string) {
	if table[name] == s {
		delete(table, name)
	}
}

func closeAll(processes []*proc.Handle) {
	for _, process := range processes {
		if process != nil {
			process.Close()
		}
	}
}

func (s *step) stored(state job.SavedStep) store.Step {
	return store.Step{SavedStep: state, Revision: s.revision, BootID: s.m.bootID, Site: s.site(), EscapeID: uint64(s.escapeID)}
}

// save saves the step's state. If the job has not asked for confirmation, a failure is only
// logged, since it must not stop a kill.
func (s *step) save(a job.Save) job.Event {
	stored := s.stored(a.State)
	err := s.m.store.Save(&stored)
	if s.revision = stored.Revision; a.Confirm {
		return job.Saved{Err: err}
	} else if err != nil {
		s.log().Error(err.Error())
	}
	return nil
}

func (s *step) setTimer(at time.Duration) {
	if s.timer != nil {
		s.timer.Stop()
	}
	if s.timer = nil; at != 0 {
		s.timer = time.AfterFunc(at-monotonic(), func() { s.post(job.TimerFired{}) })
	}
}
