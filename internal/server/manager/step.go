package manager

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/store"
	"github.com/stepmgr/stepmgr/migrate"
	"github.com/stepmgr/stepmgr/oomd"
)

// A job is a main step and the steps that were added to it. Its limits, clock
// and state are those of its main step.
type job struct {
	main  *step
	steps map[string]*step // by name, the main step included

	// shape is held for reading while a step starts, and for writing while the
	// whole job is suspended, updated or released. Take it before any other lock.
	shape sync.RWMutex
	// resizing orders the writes of the job's limits.
	resizing sync.Mutex
	// lastNumbered is when the last step that could use a spare was admitted.
	lastNumbered time.Time
}

// A step is a live step: from its admission until its site has been released.
type step struct {
	store.Step
	job *job
	log *slog.Logger

	// These are set before the step runs, and never change afterwards.
	payload        *migrate.Group
	anchor, client *proc.Handle
	tasks          []*proc.Handle

	// handling is held while the payload's members, freezer or limits are changed.
	handling sync.Mutex
	// judging is held from reading the OOM counters until their news is in the record.
	judging sync.Mutex

	// changed is closed and replaced on every change.
	changed chan struct{}
	// settled says that the start is over, with startError if it failed.
	settled    bool
	startError error
	warnings   []string
	// exit is set once all tasks are known to have exited, which may be before the end begins.
	exit *ending
	// savedPeak is the sampled memory peak as last saved.
	savedPeak uint64
	// held is the memory without page cache at the last sample.
	held uint64
	// pressureWatched says that a trigger feeds the detector, or has been tried.
	pressureWatched bool
	detector        oomd.Detector
	// spare is nil for a real step, and spareKey is the key of the one that it replaced.
	spare    *spare
	spareKey string
	// brisk says that another step is likely to follow soon.
	brisk bool
	// stopTimeout is what the scope was made with.
	stopTimeout time.Duration
	// standsIn marks a main step that was made up for a job whose own state is lost.
	standsIn bool
	// tallied says that it counts against its owner's steps, and gone that nothing is left.
	tallied, gone bool

	// ending ends when the step's end begins, and grace when it is time for SIGKILL.
	ending, grace         context.Context
	beginEnding, endGrace context.CancelFunc
	graceTimer            *time.Timer

	// The monitor's inputs, and what stops it.
	oomChanged, freezeChanged, clockChanged chan struct{}
	unwatch                                 []func()
}

func (m *Manager) newStep(saved store.Step) *step {
	s := &step{
		Step:          saved,
		log:           m.log.With("job_id", saved.Record.Job, "step_id", saved.Record.ID, "uid", saved.Record.UID),
		changed:       make(chan struct{}),
		oomChanged:    make(chan struct{}, 1),
		freezeChanged: make(chan struct{}, 1),
		clockChanged:  make(chan struct{}, 1),
	}
	s.ending, s.beginEnding = context.WithCancel(context.Background())
	s.grace, s.endGrace = context.WithCancel(context.Background())
	return s
}

// register enters a step in the manager's tables; a nil job makes a new one.
// m.mu must be held.
func (m *Manager) register(s *step, j *job) {
	if j == nil {
		j = &job{main: s, steps: map[string]*step{}}
		m.jobs[s.Record.Job] = j
	}
	s.job = j
	j.steps[s.Record.Step] = s
	m.steps[s.Record.Key] = s
	m.scopes[s.Site.Scope] = s
	if s.tallied = s.spare == nil && !s.Announced; s.tallied {
		m.stepsOf[s.Record.UID]++
	}
}

// untally stops counting a step against its owner. m.mu must be held.
func (m *Manager) untally(s *step) {
	if !s.tallied {
		return
	}
	s.tallied = false
	if m.stepsOf[s.Record.UID]--; m.stepsOf[s.Record.UID] == 0 {
		delete(m.stepsOf, s.Record.UID)
	}
}

// unregister frees a step's id. m.mu must be held.
func (m *Manager) unregister(s *step) {
	s.gone = true
	delete(s.job.steps, s.Record.Step)
	delete(m.steps, s.Record.Key)
	delete(m.scopes, s.Site.Scope)
	m.untally(s)
	if s.isMain() {
		delete(m.jobs, s.Record.Job)
	}
	for _, handle := range append([]*proc.Handle{s.anchor, s.client}, s.tasks...) {
		if handle != nil {
			handle.Close()
		}
	}
	s.beginEnding()
	s.endGrace()
	if s.graceTimer != nil {
		s.graceTimer.Stop()
	}
	m.touch(s)
	m.touch(s.job.main)
}

func (s *step) isMain() bool { return s.job.main == s }

// visible reports whether the step has started. m.mu must be held.
func (s *step) visible() bool { return s.Phase != store.Starting }

// active reports whether the step has started and not begun to end. m.mu must be held.
func (s *step) active() bool { return s.Phase == store.Running }

// view returns the record that callers see. m.mu must be held.
func (s *step) view() api.Record {
	record := s.Record
	if s.Phase != store.Finished {
		record.Usage.WallUSec = quantity.USec(s.Clock.Elapsed(monotonic()))
	} else if !s.Announced {
		record.State, record.Ended = api.Completing, nil
	}
	return record
}

// members lists the job's live steps in order of start. m.mu must be held.
func (j *job) members() []*step { return slices.SortedFunc(maps.Values(j.steps), byStart) }

func byStart(a, b *step) int { return inOrderOfStart(a.Record, b.Record) }

// numberPrefix leaves the bare numbers to a scheduler that gives them out. m.mu must be held.
func (j *job) numberPrefix() string {
	if j.main.Scheduled {
		return "run"
	}
	return ""
}

// nextStepName names the job's next unnamed step. m.mu must be held.
func (j *job) nextStepName() string { return j.numberPrefix() + strconv.Itoa(j.main.NextStep) }

// number returns the number that the manager gave an unnamed step. m.mu must be held.
func (s *step) number() (number int, numbered bool) {
	number, err := strconv.Atoi(strings.TrimPrefix(s.Record.Step, s.job.numberPrefix()))
	return number, err == nil
}
