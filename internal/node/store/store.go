// Package store keeps a manager's live state, history and job numbers.
//
// Each live step is one file in the runtime directory, replaced atomically and
// never synced, so that saving cannot wait for a disk. A background writer copies
// live steps and finished records to the history database. A step's file goes
// only once its record is safely there, so a full or slow disk loses nothing and
// delays nothing.
package store

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stepmgr/stepmgr/internal/base/paths"
)

// Retention bounds the history. The oldest records go first.
type Retention struct {
	MaxAge     time.Duration
	MaxRecords int
}

// A Store is safe for concurrent use.
type Store struct {
	liveDir string
	log     *slog.Logger
	history *history
	numbers *numbers

	dirty  chan struct{}
	closed chan struct{}
	done   chan struct{}

	mu        sync.Mutex
	retention Retention
	notes     map[string][]byte // live steps not yet copied to the database
	pending   []Past            // finished steps not yet there, oldest first
	// unreleased has the steps that were archived early, and whether each is in the database yet.
	unreleased map[string]bool
	trouble    error // why the last write failed
}

func liveDir(p paths.Paths) string { return filepath.Join(p.Runtime, "steps") }

// HasLiveSteps reports whether a manager in these places has steps to look after.
func HasLiveSteps(p paths.Paths) bool {
	files, _ := os.ReadDir(liveDir(p))
	return slices.ContainsFunc(files, func(file fs.DirEntry) bool { return strings.HasSuffix(file.Name(), ".json") })
}

// HasHistory reports whether a manager has ever run in these places.
func HasHistory(p paths.Paths) bool {
	_, err := os.Stat(filepath.Join(p.State, historyFile))
	return err == nil
}

// Open opens a manager's store. The caller must hold that manager's lock. Trouble
// with the history is no error here: jobs must still be ended and cleaned up.
func Open(p paths.Paths, retention Retention, log *slog.Logger) (*Store, error) {
	s := &Store{
		liveDir:    liveDir(p),
		log:        log,
		history:    &history{path: filepath.Join(p.State, historyFile), log: log},
		numbers:    &numbers{path: filepath.Join(p.State, "job-number")},
		dirty:      make(chan struct{}, 1),
		closed:     make(chan struct{}),
		done:       make(chan struct{}),
		retention:  retention,
		unreleased: map[string]bool{},
		notes:      map[string][]byte{},
	}
	if err := os.MkdirAll(s.liveDir, 0o700); err != nil {
		return nil, err
	}
	go s.writeBehind()
	return s, nil
}

// Close writes out what is pending.
func (s *Store) Close() error {
	close(s.closed)
	<-s.done
	return errors.Join(s.Trouble(), s.numbers.close(), s.history.close())
}

// SetRetention changes the bounds of the history.
func (s *Store) SetRetention(retention Retention) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retention = retention
	s.markDirty()
}

// Trouble says why the history cannot be written at present.
func (s *Store) Trouble() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.trouble
}

func (s *Store) livePath(key string) string { return filepath.Join(s.liveDir, key+".json") }

// Save replaces a live step's state. Calls for one step must not overlap.
func (s *Store) Save(step *Step) error {
	step.Version = formatVersion
	step.Revision++
	data, err := json.Marshal(step)
	if err != nil {
		return err
	}
	if step.Phase != Starting {
		s.mu.Lock()
		s.notes[step.Record.Key] = data
		s.markDirty()
		s.mu.Unlock()
	}
	if err := replaceFile(s.livePath(step.Record.Key), data, false); err != nil {
		return fmt.Errorf("cannot save the step's state: %w; free some space in %s", err, s.liveDir)
	}
	return nil
}

// Forget drops a step that never ran.
func (s *Store) Forget(key string) {
	s.mu.Lock()
	s.notes[key] = nil
	s.markDirty()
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
	defer s.mu.Unlock()
	written, early := s.unreleased[step.Record.Key]
	if delete(s.unreleased, step.Record.Key); written {
		s.removeLive(step.Record.Key)
	} else if !early {
		s.enqueue(step)
	}
}

// ArchiveEarly puts a finished step in the history, but keeps its state until
// Archive, since its site has yet to be released.
func (s *Store) ArchiveEarly(step Step) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, already := s.unreleased[step.Record.Key]; !already {
		s.unreleased[step.Record.Key] = false
		s.enqueue(step)
	}
}

func (s *Store) enqueue(step Step) {
	delete(s.notes, step.Record.Key)
	s.pending = append(s.pending, Past{JobKey: step.JobKey, Requester: step.Requester, Record: step.Record})
	s.markDirty()
}

// Load returns the steps that an earlier manager left, oldest first. A file that
// is damaged or lost is made up for by its copy in the database.
func (s *Store) Load() ([]Step, error) {
	steps := map[string]Step{}
	notes, err := s.history.liveNotes()
	if err != nil {
		s.log.Error("cannot read the history", "error", err)
	}
	for _, note := range notes {
		if step, err := decodeStep(note); err == nil {
			steps[step.Record.Key] = step
		}
	}
	files, err := os.ReadDir(s.liveDir)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		path := filepath.Join(s.liveDir, file.Name())
		key, isStep := strings.CutSuffix(file.Name(), ".json")
		if strings.HasSuffix(path, temporarySuffix) {
			_ = os.Remove(path) // A save that was cut short; the next one replaces it anyway.
		}
		if !isStep {
			continue
		}
		data, err := os.ReadFile(path)
		var step Step
		if err == nil {
			step, err = decodeStep(data)
		}
		switch copied, hasCopy := steps[key]; {
		case errors.Is(err, errNewer):
			return nil, fmt.Errorf("%s %w", path, err)
		case err != nil:
			s.setAside(path, err, hasCopy)
		case !hasCopy || step.Revision >= copied.Revision:
			steps[key] = step
		}
	}
	return slices.SortedFunc(maps.Values(steps), func(a, b Step) int {
		return cmp.Or(a.Record.Started.Compare(b.Record.Started), cmp.Compare(a.Record.Key, b.Record.Key))
	}), nil
}

func (s *Store) setAside(path string, problem error, hasCopy bool) {
	outcome := "carrying on from its copy in the history"
	if !hasCopy {
		outcome = "if its step still runs, \"stepmgr doctor\" finds it"
	}
	s.log.Error(fmt.Sprintf("%s %v; it is kept as %s.damaged; %s", path, problem, filepath.Base(path), outcome))
	if err := os.Rename(path, path+".damaged"); err != nil {
		s.log.Error("cannot set a damaged file aside", "error", err)
	}
}
