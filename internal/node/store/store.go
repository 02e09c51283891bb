// Package store keeps a manager's live state, history and job numbers.
//
// Each live step is one file in the runtime directory, replaced atomically and never synced,
// so that saving never waits for a disk. A background writer has package disk copy live
// steps and finished records to the history. A step's file is deleted only once its record
// is safely there. So a disk that is hung, full or slow loses nothing and does not delay
// supervision.
package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stepmgr/stepmgr/api"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/store/disk"
	"github.com/stepmgr/stepmgr/internal/node/store/history"
)

type (
	// Retention bounds the history. The oldest records go first.
	Retention = history.Retention
	// A Past is a finished step.
	Past = history.Past
)

// timeouts say how long each kind of work waits for the disk.
type timeouts struct {
	// start is for reads that a manager or a step can start without.
	start time.Duration
	// query is for reading what a user has asked for, and for one write while closing.
	query time.Duration
	// write is for reserving job numbers. A write that takes longer is also reported by
	// Trouble.
	write time.Duration
	// replace is how long a helper may be silent, while it is not waiting for the disk,
	// before it is replaced.
	replace time.Duration
}

var usualTimeouts = timeouts{start: 2 * time.Second, query: 5 * time.Second, write: 10 * time.Second, replace: 20 * time.Second}

// A Store is safe for concurrent use.
type Store struct {
	paths    paths.Paths
	liveDir  string
	log      *slog.Logger
	timeouts timeouts
	now      func() history.Moment
	disk     *disk.Disk
	numbers  *numbers
	recent   *recentKeys

	dirty, urgent chan struct{}
	stopWriter    context.CancelFunc
	writerDone    chan struct{}

	mu        sync.Mutex
	retention Retention
	// copies has the live steps whose copy in the history is out of date. copied has those
	// that may have a copy there.
	copies  map[string]*stateCopy
	copied  map[string]bool
	backlog backlog
	// unreleased has the steps that were archived early, and whether each is in the history yet.
	unreleased map[string]bool
	late       lateCopies
	trouble    error // why the last write failed
	// written is closed and replaced after each write.
	written chan struct{}
	// damageLogged keeps each reader of a damaged record from filling the log.
	damageLogged bool
}

// A stateCopy is a step's encoded state, or nil to remove its copy.
type stateCopy struct{ data []byte }

func liveDir(p paths.Paths) string { return filepath.Join(p.Runtime, "steps") }

// HasLiveSteps reports whether the manager with these paths has steps to supervise.
func HasLiveSteps(p paths.Paths) bool {
	files, _ := os.ReadDir(liveDir(p))
	return slices.ContainsFunc(files, func(file fs.DirEntry) bool { return strings.HasSuffix(file.Name(), ".json") })
}

// HasHistory reports whether a manager has ever run with these paths. known is false if the
// disk did not answer in time.
func HasHistory(p paths.Paths) (has, known bool) {
	found := make(chan bool, 1)
	go func() {
		_, err := os.Stat(filepath.Join(p.State, history.FileName))
		found <- err == nil
	}()
	select {
	case has := <-found:
		return has, true
	case <-time.After(usualTimeouts.start):
		return false, false
	}
}

// Open opens a manager's store. The caller must hold that manager's lock. Open
// does not touch the state directory: jobs must be supervised whatever its disk does.
func Open(p paths.Paths, retention Retention, log *slog.Logger) (*Store, error) {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, fmt.Errorf("read the boot id: %w", err)
	}
	return open(p, retention, log, usualTimeouts, func() history.Moment {
		var uptime unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) // Every kernel has this clock.
		return history.Moment{BootID: strings.TrimSpace(string(bootID)), Uptime: time.Duration(uptime.Nano()), Wall: time.Now()}
	})
}

func open(p paths.Paths, retention Retention, log *slog.Logger, t timeouts, now func() history.Moment) (*Store, error) {
	if err := os.MkdirAll(liveDir(p), 0o700); err != nil {
		return nil, err
	}
	recent, err := openRecentKeys(filepath.Join(p.Runtime, "recent-keys"))
	if err != nil {
		return nil, err
	}
	s := &Store{
		paths:      p,
		liveDir:    liveDir(p),
		log:        log,
		timeouts:   t,
		now:        now,
		disk:       disk.New(p, t.replace, log),
		recent:     recent,
		dirty:      make(chan struct{}, 1),
		urgent:     make(chan struct{}, 1),
		writerDone: make(chan struct{}),
		retention:  retention,
		written:    make(chan struct{}),
		copies:     map[string]*stateCopy{},
		copied:     map[string]bool{},
		backlog:    backlog{bytes: map[uint32]int{}, limit: backlogPerUser},
		unreleased: map[string]bool{},
		late:       lateCopies{steps: make(chan []Step, 1)},
	}
	s.numbers = openNumbers(filepath.Join(p.Runtime, "job-numbers"), s.disk, t.write)
	ctx, cancel := context.WithCancel(context.Background())
	s.stopWriter = cancel
	cgroup.Notify(s.dirty) // The history may need indexing or pruning.
	go s.writeBehind(ctx)
	return s, nil
}

// Close writes out the backlog, for as long as the disk keeps up. The rest stays in the
// runtime directory for the next manager.
func (s *Store) Close() error {
	s.stopWriter()
	<-s.writerDone
	ctx, cancel := context.WithTimeout(context.Background(), 4*s.timeouts.query)
	defer cancel()
	err := s.disk.Silence(s.timeouts.query)
	if err == nil {
		err = s.flush(ctx, s.timeouts.query, false)
	}
	if s.disk.Silence(s.timeouts.query) == nil && ctx.Err() == nil {
		err = errors.Join(err, s.numbers.giveBack(ctx, s.timeouts.query))
	}
	s.disk.Close()
	s.mu.Lock()
	s.late.finish(nil)
	s.mu.Unlock()
	return errors.Join(err, s.recent.close())
}

// SetRetention changes the bounds of the history.
func (s *Store) SetRetention(retention Retention) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retention = retention
	cgroup.Notify(s.dirty)
}

// Trouble says why the history cannot be written at present.
func (s *Store) Trouble() error {
	if err := s.disk.Silence(s.timeouts.write); err != nil {
		return s.cannotWrite(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.trouble
}

// BootID identifies this boot of the machine.
func (s *Store) BootID() string { return s.now().BootID }

func (s *Store) livePath(key string) string { return filepath.Join(s.liveDir, key+".json") }

// Save replaces a live step's state. Calls for one step must not overlap.
func (s *Store) Save(step *Step) error {
	step.Version = formatVersion
	step.Revision++
	data, err := history.Encode(step)
	if err != nil {
		return err
	}
	if step.Phase != job.StageStarting {
		s.mu.Lock()
		if _, archived := s.unreleased[step.Record.Key]; !archived {
			s.copies[step.Record.Key] = &stateCopy{data}
			cgroup.Notify(s.dirty)
		}
		s.mu.Unlock()
	}
	if err := replaceFile(s.livePath(step.Record.Key), data); err != nil {
		return fmt.Errorf("cannot save the step's state: %w; free some space in %s", err, s.liveDir)
	}
	return nil
}

// Forget drops a step that never ran.
func (s *Store) Forget(key string) {
	s.mu.Lock()
	if delete(s.copies, key); s.copied[key] {
		s.copies[key] = &stateCopy{}
		cgroup.Notify(s.dirty)
	}
	s.mu.Unlock()
	s.removeLive(key)
}

func (s *Store) removeLive(key string) {
	if err := os.Remove(s.livePath(key)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.log.Error("cannot remove a finished step's state", "error", err)
	}
}

// Archive moves a finished step to the history. Lookups find it at once.
func (s *Store) Archive(step Step) {
	s.mu.Lock()
	written, early := s.unreleased[step.Record.Key]
	delete(s.unreleased, step.Record.Key)
	s.mu.Unlock()
	if written {
		s.removeLive(step.Record.Key)
	} else if !early {
		s.enqueue(step)
	}
}

// ArchiveEarly puts a finished step in the history, but keeps its state until
// Archive, since its site has yet to be released.
func (s *Store) ArchiveEarly(step Step) {
	s.mu.Lock()
	_, already := s.unreleased[step.Record.Key]
	if !already {
		s.unreleased[step.Record.Key] = false
	}
	s.mu.Unlock()
	if !already {
		s.enqueue(step)
	}
}

// ArchiveRecord puts a record in the history for a job that never ran, and so has no saved
// state.
func (s *Store) ArchiveRecord(record api.Record) {
	s.enqueue(Step{SavedStep: job.SavedStep{StepState: job.StepState{Record: record, JobKey: record.Key, Requester: record.UID}}})
}

func (s *Store) enqueue(step Step) {
	record, err := newWaitingRecord(Past{JobKey: step.JobKey, Requester: step.Requester, Began: step.Began, Record: step.Record})
	if err != nil {
		s.log.Error("cannot encode a finished step's record", "step_id", step.Record.ID, "error", err)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.copies, record.key)
	delete(s.copied, record.key) // The record replaces the copy.
	s.backlog.add(record)
	cgroup.Notify(s.dirty)
	if s.backlog.bytes[record.owner] > s.backlog.limit/4 && s.trouble == nil {
		cgroup.Notify(s.urgent)
	}
}
