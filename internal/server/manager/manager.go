// Package manager supervises all jobs and steps of one node, or of one user.
//
// It may be killed at any instruction. It saves each decision before acting on
// it, and every action can be repeated, so the next manager simply carries on.
// It never blocks on a step: whatever can hang has a deadline, and runs without
// the manager's lock.
package manager

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/internal/node/spawn/anchor"
	"github.com/stepmgr/stepmgr/internal/node/store"
	"github.com/stepmgr/stepmgr/internal/node/users"
)

// briefly bounds the waits that only improve a record or a reply.
const briefly = 2 * time.Second

// A Manager is safe for concurrent use.
type Manager struct {
	placer   *placement.Placer
	store    *store.Store
	log      *slog.Logger
	bootID   string
	logins   users.Logins
	launcher anchor.Launcher
	// permanent says that the manager will be there for the next step, and for the
	// last one's units: it makes scopes in advance, and releases them after it has answered.
	permanent bool
	// life ends when the manager is closed.
	life      context.Context
	close     context.CancelFunc
	activity  chan struct{}
	diagnosis diagnosis

	// mu guards the fields below, and those of every job and step.
	mu          sync.Mutex
	config      config.Config
	jobs        map[string]*job  // by id
	steps       map[string]*step // by key
	scopes      map[string]*step // by the name of the scope
	stepsOf     map[uint32]int   // how many live steps each owner has
	subscribers map[*Subscription]struct{}
}

// New returns a manager. Call Recover before anything but Subscribe.
func New(placer *placement.Placer, st *store.Store, settings config.Config, permanent bool, log *slog.Logger) *Manager {
	life, cancel := context.WithCancel(context.Background())
	return &Manager{
		placer:      placer,
		store:       st,
		log:         log,
		permanent:   permanent,
		life:        life,
		close:       cancel,
		activity:    make(chan struct{}, 1),
		config:      settings,
		jobs:        map[string]*job{},
		steps:       map[string]*step{},
		scopes:      map[string]*step{},
		stepsOf:     map[uint32]int{},
		subscribers: map[*Subscription]struct{}{},
	}
}

// Halt stops the manager where it is, as a crash would, and touches no job.
// Nothing is decided or saved afterwards, and no method returns: the process
// must exit.
func (m *Manager) Halt() {
	m.mu.Lock()
	m.close()
}

// Configure applies new settings. Live steps keep the defaults that they started with.
func (m *Manager) Configure(settings config.Config) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.config = settings
}

// Settings returns the settings in force.
func (m *Manager) Settings() config.Config {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.config
}

// Mode names the node's cgroup layout.
func (m *Manager) Mode() string { return string(m.placer.Node.Layout.Mode) }

// Counts says how much is live, including what is still being set up or released.
type Counts struct{ Jobs, Steps, Stuck int }

// Counts counts the live jobs and steps.
func (m *Manager) Counts() Counts {
	m.mu.Lock()
	defer m.mu.Unlock()
	counts := Counts{Jobs: len(m.jobs), Steps: len(m.steps)}
	for _, s := range m.steps {
		if s.Record.State == api.Stuck {
			counts.Stuck++
		} else if s.spare != nil {
			counts.Steps--
		}
	}
	return counts
}

// Activity is signalled when Counts may have changed. It is for one receiver.
func (m *Manager) Activity() <-chan struct{} { return m.activity }

// save persists a step and wakes whoever waits on it. A failure is only logged,
// since nothing may stop a kill or a cleanup. m.mu must be held.
func (m *Manager) save(s *step) {
	if err := m.store.Save(&s.Step); err != nil {
		s.log.Error(err.Error())
	}
	m.touch(s)
}

// touch wakes whoever waits on a step. m.mu must be held.
func (m *Manager) touch(s *step) {
	close(s.changed)
	s.changed = make(chan struct{})
	cgroup.Notify(m.activity)
}

// change makes and saves a change to a step.
func (m *Manager) change(s *step, edit func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	edit()
	m.save(s)
}

// snapshot copies a step's saved state. Its slices and pointers are replaced on
// change, never written through, so the copy can be read without the lock.
func (m *Manager) snapshot(s *step) store.Step {
	m.mu.Lock()
	defer m.mu.Unlock()
	return s.Step
}

// await returns once reached, which is called with m.mu held, is true.
func (m *Manager) await(ctx context.Context, s *step, reached func() bool) error {
	for {
		m.mu.Lock()
		done, changed := reached(), s.changed
		m.mu.Unlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// persevere repeats an action that failed for an outside reason, such as a
// systemd that is away, until it works or ctx ends.
func (m *Manager) persevere(ctx context.Context, s *step, what string, action func(context.Context) error) error {
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, time.Minute) {
		err := action(ctx)
		if err == nil || ctx.Err() != nil {
			return err
		}
		s.log.Warn("cannot "+what+" yet", "error", err)
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// monotonic reads the clock that all managers of one boot share.
func monotonic() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // It cannot fail for this clock.
	return time.Duration(now.Nano())
}

func wallClock() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }
