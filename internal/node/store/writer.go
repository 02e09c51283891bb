package store

import (
	"context"
	"fmt"
	"time"

	"github.com/stepmgr/stepmgr/cgroup"

	"github.com/stepmgr/stepmgr/internal/node/store/disk"
	"github.com/stepmgr/stepmgr/internal/node/store/history"
)

const (
	// batchDelay lets one synced transaction serve a burst of steps.
	batchDelay = time.Second
	retryDelay = 2 * time.Second
	// pruneEvery applies the age limit on an idle node.
	pruneEvery = time.Hour
	// batchBytes bounds the records of one transaction, and again its copies of live steps.
	batchBytes = 1 << 20
)

func (s *Store) writeBehind(ctx context.Context) {
	defer close(s.writerDone)
	for idle := pruneEvery; ; {
		select {
		case <-s.dirty:
		case <-time.After(idle):
		case <-ctx.Done():
			return
		}
		select {
		case <-time.After(batchDelay):
		case <-s.urgent:
		case <-ctx.Done():
			return
		}
		err := s.flush(ctx, disk.Forever, true)
		if ctx.Err() != nil {
			return
		}
		if idle = pruneEvery; err != nil {
			idle = retryDelay
		}
		s.setTrouble(err)
	}
}

func (s *Store) setTrouble(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err != nil && s.trouble == nil:
		s.log.Error(err.Error())
	case err == nil && s.trouble != nil:
		s.log.Info("the history can be written again")
	}
	s.trouble = err
	s.announceWrite()
}

// announceWrite needs s.mu.
func (s *Store) announceWrite() {
	close(s.written)
	s.written = make(chan struct{})
}

// Sync returns once all records so far are safely in the history, or once the history cannot
// be written.
func (s *Store) Sync(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, s.timeouts.write)
	defer cancel()
	s.mu.Lock()
	last := s.backlog.added
	s.mu.Unlock()
	for ctx.Err() == nil && s.Trouble() == nil {
		s.mu.Lock()
		waiting, written := s.backlog.records, s.written
		s.mu.Unlock()
		if len(waiting) == 0 || waiting[0].number > last {
			return
		}
		cgroup.Notify(s.urgent)
		select {
		case <-written:
		case <-ctx.Done():
		}
	}
}

func (s *Store) cannotWrite(err error) error {
	return fmt.Errorf("cannot write the history: %w; records wait in %s until %s can be written", err, s.liveDir, s.paths.State)
}

// flush writes everything that is waiting. With upkeep, it goes on until the history has no
// indexing or pruning left to do. Calls must not overlap.
func (s *Store) flush(ctx context.Context, timeout time.Duration, upkeep bool) error {
	if err := s.deliverLateCopies(ctx, timeout); err != nil {
		return s.cannotWrite(err)
	}
	for {
		batch, copies, records, all := s.nextBatch()
		more, err := s.disk.Commit(ctx, timeout, batch)
		if err != nil {
			return s.cannotWrite(err)
		}
		s.committed(copies, records)
		if all && (!more || !upkeep) {
			return nil
		}
	}
}

// nextBatch returns the next batch to write, and the copies and records that it was made
// from. all says that nothing else is waiting.
func (s *Store) nextBatch() (batch history.Batch, copies map[string]*stateCopy, records []*waitingRecord, all bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	batch = history.Batch{Copies: map[string][]byte{}, Retention: s.retention, Now: s.now()}
	copies = map[string]*stateCopy{}
	size := 0
	for key, state := range s.copies {
		copies[key], batch.Copies[key], s.copied[key] = state, state.data, true
		if size += len(key) + len(state.data); size >= batchBytes {
			break
		}
	}
	size = 0
	for _, record := range s.backlog.records {
		records, batch.Records = append(records, record), append(batch.Records, record.data)
		if size += len(record.data); size >= batchBytes {
			break
		}
	}
	return batch, copies, records, len(copies) == len(s.copies) && len(records) == len(s.backlog.records)
}

// committed drops from memory and from the runtime directory what is now safely in the
// history.
func (s *Store) committed(copies map[string]*stateCopy, records []*waitingRecord) {
	// Remember the keys before dropping the records, so that ByKey can find each key at every
	// moment.
	if err := s.recent.add(records); err != nil {
		s.log.Error("cannot save the keys of the latest steps", "error", err)
	}
	var released []string
	s.mu.Lock()
	for key, state := range copies {
		if s.copies[key] != state {
			continue // It has changed again.
		}
		if delete(s.copies, key); state.data == nil {
			delete(s.copied, key)
		}
	}
	for _, record := range records {
		if _, early := s.unreleased[record.key]; early {
			s.unreleased[record.key] = true
		} else {
			released = append(released, record.key)
		}
	}
	s.backlog.dropOldest(len(records))
	s.announceWrite()
	s.mu.Unlock()
	for _, key := range released {
		s.removeLive(key)
	}
}
