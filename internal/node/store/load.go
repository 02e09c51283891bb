package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/node/store/disk"
)

// Load returns the steps that an earlier manager left, oldest first. If a step's file is
// damaged or lost, Load uses its copy in the history. If the history does not answer soon,
// Load goes on without it; see LateCopies.
func (s *Store) Load() ([]Step, error) {
	ctx, cancel := context.WithTimeout(context.Background(), s.timeouts.start)
	defer cancel()
	steps, errHistory := s.readCopies(ctx, disk.Forever)
	if errHistory != nil {
		s.log.Error("carrying on without the history for now", "error", errHistory)
	}
	if err := s.readLiveFiles(steps); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for key := range steps {
		s.copied[key] = true
	}
	if s.late.owed = errHistory != nil; s.late.owed {
		cgroup.Notify(s.dirty)
		cgroup.Notify(s.urgent)
	} else {
		s.late.finish(nil)
	}
	return s.oldestFirst(steps), nil
}

// readCopies reads the history's copies of live steps. After an error, the map is empty and
// not nil.
func (s *Store) readCopies(ctx context.Context, timeout time.Duration) (map[string]Step, error) {
	steps := map[string]Step{}
	for from := []byte(nil); ; {
		page, err := s.disk.Copies(ctx, timeout, from)
		if err != nil {
			return map[string]Step{}, err
		}
		for _, state := range page.Items {
			if step, err := decodeStep(state); err == nil {
				steps[step.Record.Key] = step
			}
		}
		if from = page.Next; len(from) == 0 {
			return steps, nil
		}
	}
}

// readLiveFiles adds to the copies in steps, and replaces those that are older.
func (s *Store) readLiveFiles(steps map[string]Step) error {
	files, err := os.ReadDir(s.liveDir)
	if err != nil {
		return err
	}
	for _, file := range files {
		path := filepath.Join(s.liveDir, file.Name())
		key, isStep := strings.CutSuffix(file.Name(), ".json")
		if strings.HasSuffix(path, temporarySuffix) {
			_ = os.Remove(path) // This is left from a save that was cut short.
		}
		if !isStep {
			continue
		}
		data, err := os.ReadFile(path)
		if cgroup.Shortage(err) {
			return err
		}
		var step Step
		if err == nil {
			step, err = decodeStep(data)
		}
		switch copied, hasCopy := steps[key]; {
		case errors.Is(err, errNewer):
			return fmt.Errorf("%s %w", path, err)
		case err != nil:
			s.setAside(path, err, hasCopy)
		case !hasCopy || step.Revision >= copied.Revision:
			steps[key] = step
		}
	}
	return nil
}

func (s *Store) setAside(path string, problem error, hasCopy bool) {
	outcome := "carrying on from its copy in the history"
	if !hasCopy {
		outcome = "if its step still runs, \"stepmgr doctor\" finds it"
	}
	s.log.Error(fmt.Sprintf("%s %v; it is kept as %s.damaged; %s", path, problem, filepath.Base(path), outcome))
	if err := os.Rename(path, path+damagedSuffix); err != nil {
		s.log.Error("cannot set a damaged file aside", "error", err)
	}
}

// oldestFirst puts this boot's steps last, and sorts the steps of one boot in the order that
// they began. It uses the wall clock only for the steps of the first release, which lack a
// monotonic time.
func (s *Store) oldestFirst(steps map[string]Step) []Step {
	thisBoot := s.now().BootID
	rank := func(step Step) int {
		if step.BootID == thisBoot {
			return 1
		}
		return 0
	}
	return slices.SortedFunc(maps.Values(steps), func(a, b Step) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.BootID, b.BootID), cmp.Compare(a.Began, b.Began),
			a.Record.Started.Compare(b.Record.Started), cmp.Compare(a.Record.Key, b.Record.Key))
	})
}

type lateCopies struct {
	steps chan []Step
	// owed says that Load went without the history.
	owed, finished bool
}

func (l *lateCopies) finish(steps []Step) {
	if !l.finished {
		if len(steps) > 0 {
			l.steps <- steps
		}
		close(l.steps)
	}
	l.owed, l.finished = false, true
}

// LateCopies is for the case that Load had to go on without the history. Once the history
// answers, the channel yields its copies of the live steps that this manager does not know.
// The channel is closed when there is nothing more to come.
func (s *Store) LateCopies() <-chan []Step { return s.late.steps }

// deliverLateCopies must run before the first write to the history. Until then, every step
// that this manager has loaded, saved or archived is still in memory or has its file, and so
// can be recognised.
func (s *Store) deliverLateCopies(ctx context.Context, timeout time.Duration) error {
	s.mu.Lock()
	owed := s.late.owed
	s.mu.Unlock()
	if !owed {
		return nil
	}
	steps, err := s.readCopies(ctx, timeout)
	if err != nil {
		return err
	}
	maps.DeleteFunc(steps, func(key string, _ Step) bool {
		_, err := os.Stat(s.livePath(key))
		return err == nil
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, record := range s.backlog.records {
		delete(steps, record.key)
	}
	for key := range steps {
		if s.copied[key] || s.copies[key] != nil {
			delete(steps, key)
		}
		s.copied[key] = true
	}
	s.late.finish(s.oldestFirst(steps))
	return nil
}
