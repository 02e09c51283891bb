package store

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"
)

const (
	// batchDelay lets one synced transaction serve a burst of steps.
	batchDelay = time.Second
	retryDelay = 2 * time.Second
	// pruneEvery applies the age limit on an idle node.
	pruneEvery = time.Hour
)

func (s *Store) markDirty() {
	select {
	case s.dirty <- struct{}{}:
	default:
	}
}

func (s *Store) writeBehind() {
	defer close(s.done)
	defer s.flush()
	for {
		idle := pruneEvery
		if s.Trouble() != nil {
			idle = retryDelay
		}
		select {
		case <-s.dirty:
		case <-time.After(idle):
		case <-s.closed:
			return
		}
		select {
		case <-time.After(batchDelay):
			s.flush()
		case <-s.closed:
			return
		}
	}
}

func (s *Store) flush() {
	s.mu.Lock()
	notes, finished, retention := s.notes, slices.Clone(s.pending), s.retention
	s.notes = map[string][]byte{}
	s.mu.Unlock()

	err := s.history.commit(notes, finished, retention)
	if err != nil {
		err = fmt.Errorf("cannot write the history: %w; records wait in %s until %s can be written", err, s.liveDir, filepath.Dir(s.history.path))
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err != nil && s.trouble == nil:
		s.log.Error(err.Error())
	case err == nil && s.trouble != nil:
		s.log.Info("the history can be written again")
	}
	if s.trouble = err; err == nil {
		for _, e := range finished {
			if _, early := s.unreleased[e.Record.Key]; early {
				s.unreleased[e.Record.Key] = true
			} else {
				s.removeLive(e.Record.Key)
			}
		}
		s.pending = slices.Delete(s.pending, 0, len(finished))
		return
	}
	maps.Copy(notes, s.notes)
	for _, e := range s.pending {
		delete(notes, e.Record.Key)
	}
	s.notes = notes
}
