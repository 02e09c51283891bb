// Package manager is the shell around package job. It supervises all jobs of one
// node, or of one user.
//
// Each job has a runner, which applies the job's events one at a time and hands
// slow effects to workers. Queries read the views that runners publish. The
// manager may be killed at any instruction, and the next one carries on.
package manager

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/queue"

	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/core/access"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources"
	"github.com/stepmgr/stepmgr/internal/node/escape"
	"github.com/stepmgr/stepmgr/internal/node/evidence"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/internal/node/private"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/spawn/anchor"
	"github.com/stepmgr/stepmgr/internal/node/store"
	"github.com/stepmgr/stepmgr/internal/node/users"
	"github.com/stepmgr/stepmgr/internal/server/logout"
	"github.com/stepmgr/stepmgr/migrate"
	"github.com/stepmgr/stepmgr/oomd"
)

// A Caller is the process that has sent a request.
type Caller = access.Caller

// A Manager is safe for concurrent use.
type Manager struct {
	placer    *placement.Placer
	store     *store.Store
	outputs   *store.Outputs
	log       *slog.Logger
	bootID    string
	kernelLog *evidence.KernelLog
	logins    users.Logins
	launcher  anchor.Launcher
	exits     proc.ExitWatcher
	// uid is the manager's own user.
	uid       uint32
	abilities job.Abilities
	// escapes is nil if the kernel's watch for escapes is not available.
	escapes *escape.Watch
	logouts *logout.Guard
	// notice is a warning for everyone who starts a job.
	notice      atomic.Pointer[string]
	settings    atomic.Pointer[config.Config]
	events      broadcaster
	lastRequest atomic.Uint64
	// stuck counts the live steps whose latest view has the state "stuck".
	stuck atomic.Int64
	// permanent says that the manager was not started on demand, and so keeps running when it
	// is idle.
	permanent bool
	// life ends when the manager is halted.
	life     context.Context
	halt     context.CancelFunc
	activity chan struct{}
	// hookTurn holds a value while a hook for a stuck or recovered step runs.
	hookTurn   chan struct{}
	finished   finishedHooks
	queueGuard queueGuard
	// slurmJobs lets one request at a time make the job for a step of Slurm.
	slurmJobs singleflight.Group
	// earlierBootsArchived is closed once all the steps that a reboot has ended are in the
	// history.
	earlierBootsArchived chan struct{}

	// mu guards the fields below and each runner's steps. It is never held across I/O.
	mu        sync.Mutex
	ledger    resources.Ledger
	queue     *queue.Queue
	scheduler scheduler
	spool     spool
	// awaitedOutside has the keys of the jobs that followOutside follows.
	awaitedOutside map[string]bool
	picker         oomd.Picker
	jobs           map[string]*step // main steps, by the job's id
	steps          map[string]*step // by key
	scopes         map[string]*step // by the name of the scope
	followed       map[escape.StepID]*step
}

// New returns a manager. Call Recover before any other method except Subscribe.
func New(placer *placement.Placer, st *store.Store, settings config.Config, permanent bool, log *slog.Logger) *Manager {
	m := &Manager{
		placer: placer, store: st, outputs: st.NewOutputs(), log: log, permanent: permanent,
		activity: make(chan struct{}, 1), hookTurn: make(chan struct{}, 1),
		jobs: map[string]*step{}, steps: map[string]*step{}, scopes: map[string]*step{},
		finished: finishedHooks{jobs: make(chan *api.Record, finishedBacklog)}, earlierBootsArchived: make(chan struct{}),
		scheduler: scheduler{wake: make(chan struct{}, 1), watchers: map[string]chan struct{}{}},
		spool:     newSpool(), awaitedOutside: map[string]bool{}, followed: map[escape.StepID]*step{},
		uid: uint32(os.Geteuid()), abilities: job.Abilities{Mounts: placer.System && private.Possible(), Delegation: placer.Node.Layout.Mode == migrate.Unified},
	}
	m.queue = queue.New(&m.ledger)
	m.scheduler.timer = time.AfterFunc(0, func() { cgroup.Notify(m.scheduler.wake) })
	m.life, m.halt = context.WithCancel(context.Background())
	m.Configure(settings)
	m.SetNotice("")
	go m.runFinishedHooks()
	return m
}

// Halt stops the manager where it is, as a crash would, and touches no job.
// Requests then go unanswered, so the process must exit.
func (m *Manager) Halt() {
	m.halt()
	m.closeEscapes()
}

// Configure applies new settings. Live steps keep the defaults that they started with.
func (m *Manager) Configure(settings config.Config) {
	m.settings.Store(&settings)
	m.outputs.SetBounds(outputBounds(settings))
	m.mu.Lock()
	defer m.mu.Unlock()
	m.queue.SetRules(queueRules(settings))
	m.scheduler.nodeReadAt = 0
	cgroup.Notify(m.scheduler.wake)
}

// SetNotice sets a warning that each new job gets. An empty one removes it.
func (m *Manager) SetNotice(warning string) { m.notice.Store(&warning) }

// Settings returns the settings in force.
func (m *Manager) Settings() config.Config { return *m.settings.Load() }

// Mode names the node's cgroup layout.
func (m *Manager) Mode() string { return string(m.placer.Node.Layout.Mode) }

// Counts says how much is live, including what is still being set up or released.
type Counts struct {
	Jobs, Steps, Stuck, Pending int
	// Busy says that the manager has work to do. A pending job, a hook or an unsaved change of
	// the queue counts as work.
	Busy bool
}

// Counts counts the live jobs and steps.
func (m *Manager) Counts() Counts {
	m.mu.Lock()
	defer m.mu.Unlock()
	counts := Counts{Jobs: len(m.jobs), Steps: len(m.steps), Stuck: int(m.stuck.Load()), Pending: m.queue.Pending()}
	counts.Busy = len(m.jobs) > 0 || !m.queue.Idle() || m.finished.owed.Load() > 0 || (m.spool.unsaved() && m.queue.Trouble == nil)
	return counts
}

// Activity is signalled when Counts may have changed. It is for one receiver.
func (m *Manager) Activity() <-chan struct{} { return m.activity }

// step returns the live step with a key, or nil.
func (m *Manager) step(key string) *step {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.steps[key]
}

// started lists the steps of a table whose start has succeeded, in order of start.
func (m *Manager) started(table map[string]*step) []*step {
	m.mu.Lock()
	steps := slices.Collect(maps.Values(table))
	m.mu.Unlock()
	steps = slices.DeleteFunc(steps, func(s *step) bool { return !s.view().Started })
	slices.SortFunc(steps, func(a, b *step) int {
		x, y := a.view(), b.view()
		if x.Began != y.Began {
			return cmp.Compare(x.Began, y.Began)
		}
		return cmp.Or(x.Record.Started.Compare(y.Record.Started), cmp.Compare(x.Record.ID, y.Record.ID))
	})
	return steps
}

// changeContext returns the context for a start or a change. It does not end with the caller's
// connection, so work that has begun is finished. A caller that reconnects can ask for the same
// start again by its key.
func (m *Manager) changeContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), m.settings.Load().StartTimeout)
}

// monotonic reads the clock that all managers of one boot share.
func monotonic() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // It cannot fail for this clock.
	return time.Duration(now.Nano())
}

func now() job.Instant {
	return job.Instant{Mono: monotonic(), Wall: time.Now().UTC().Truncate(time.Microsecond)}
}
