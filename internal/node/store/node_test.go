package store

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/store/history"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T comparable](t testing.TB, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("want %v, have %v", want, got)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("still waiting until " + what)
		}
	}
}

// A testClock moves only when a test says so.
type testClock struct {
	mu     sync.Mutex
	moment history.Moment
}

func (c *testClock) now() history.Moment {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.moment
}

func (c *testClock) change(do func(*history.Moment)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do(&c.moment)
}

func (c *testClock) pass(d time.Duration) {
	c.change(func(m *history.Moment) { m.Uptime, m.Wall = m.Uptime+d, m.Wall.Add(d) })
}

func (c *testClock) jump(d time.Duration) {
	c.change(func(m *history.Moment) { m.Wall = m.Wall.Add(d) })
}

// patient timeouts never run out because the machine is busy.
var patient = timeouts{start: time.Minute, query: time.Minute, write: time.Minute, replace: time.Minute}

// A node is a store through the lives of several managers.
type node struct {
	*Store
	t     testing.TB
	paths paths.Paths
	stop  func() error
	clock testClock
	// The next store starts with these.
	keep   Retention
	limits timeouts
}

// stoppedNode has not had a manager yet.
func stoppedNode(t testing.TB) *node {
	n := &node{t: t, paths: paths.Paths{Runtime: t.TempDir(), State: t.TempDir()}, stop: func() error { return nil }}
	n.keep, n.limits = Retention{MaxAge: time.Hour, MaxRecords: 1_000_000}, patient
	n.clock.moment = history.Moment{BootID: "boot", Uptime: time.Minute, Wall: time.Now()}
	t.Cleanup(n.crash)
	return n
}

func newNode(t testing.TB) *node {
	n := stoppedNode(t)
	n.start()
	return n
}

func (n *node) start() {
	s, err := open(n.paths, n.keep, slog.New(slog.DiscardHandler), n.limits, n.clock.now)
	must(n.t, err)
	n.Store, n.stop = s, sync.OnceValue(s.Close)
}

// restart writes all out, and does what is given while no manager runs.
func (n *node) restart(meanwhile ...func() error) {
	n.t.Helper()
	must(n.t, n.stop())
	for _, do := range meanwhile {
		must(n.t, do())
	}
	n.start()
}

// crash ends the store without letting it write anything more.
func (n *node) crash() {
	if n.Store != nil {
		n.disk.Close()
		n.stopWriter()
		<-n.writerDone
		_ = n.recent.close() // It may be closed already.
	}
}

func (n *node) reboot() {
	n.paths.Runtime = n.t.TempDir()
	n.clock.change(func(m *history.Moment) { m.BootID, m.Uptime = m.BootID+"+", time.Minute })
}

// settle waits until the writer has nothing left.
func (n *node) settle() {
	n.t.Helper()
	eventually(n.t, "all is written", func() bool {
		cgroup.Notify(n.dirty)
		cgroup.Notify(n.urgent)
		n.mu.Lock()
		defer n.mu.Unlock()
		return len(n.backlog.records)+len(n.copies) == 0
	})
}

func (n *node) historyPath() string { return filepath.Join(n.paths.State, history.FileName) }
func (n *node) numberPath() string  { return filepath.Join(n.paths.State, "job-number") }

func overwrite(path, text string) func() error {
	return func() error { return os.WriteFile(path, []byte(text), 0o600) }
}

func revisions(steps []Step) (found []string) {
	for _, s := range steps {
		found = append(found, fmt.Sprint(s.Record.Key, "@", s.Revision))
	}
	return found
}

// live lists the steps that a manager would find, as KEY@REVISION.
func (n *node) live() []string {
	n.t.Helper()
	steps, err := n.Load()
	must(n.t, err)
	return revisions(steps)
}

func (n *node) past(filter api.Filter) (keys []string) {
	n.t.Helper()
	must(n.t, n.Scan(n.t.Context(), filter, func(r api.Record) error {
		keys = append(keys, r.Key)
		return nil
	}))
	return keys
}

func (n *node) stepsOf(jobKey string) (keys []string) {
	n.t.Helper()
	must(n.t, n.Steps(n.t.Context(), jobKey, func(p Past) error {
		keys = append(keys, p.Record.Key)
		return nil
	}))
	return keys
}

// running is the main step of a job with the id 42.
func running(key string) *Step {
	var s Step
	s.Phase, s.JobKey, s.Site.Scope = job.StageRunning, key, "stepmgr-42.scope"
	s.Record = api.Record{Key: key, Job: "42", Step: api.MainStep, Started: time.Now()}
	return &s
}

func ended(key string, ago time.Duration) Step {
	s := running(key)
	s.Phase, s.Record.State, s.Record.Ended = job.StageFinished, api.Completed, new(time.Now().Add(-ago))
	return *s
}
