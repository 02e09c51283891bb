package manager

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/queue"
	"github.com/stepmgr/stepmgr/internal/node/store"
)

const (
	// diskPause is the time between attempts on a disk that is full or hangs. There is no
	// notification when it recovers.
	diskPause = 2 * time.Second
	// loadTimeout is how long a request waits for a queue that could not be read when the
	// manager started.
	loadTimeout = 10 * time.Second
)

// A spool collects the changes of the queue that are not yet on disk. One writer saves all that
// have gathered, so a burst of changes shares its syncs. m.mu guards all fields except the
// channels.
type spool struct {
	wake chan struct{}
	// loaded is closed once the last manager's queue has been read. Until then, unread is the
	// error that prevents it.
	loaded chan struct{}
	unread error

	removals []store.SpoolChange
	commands map[*queue.Submission]store.SpoolChange
	changed  map[*queue.Submission]bool
	pause    bool
	next     *save
	// writing says that a save is under way.
	writing bool
}

// A save is one attempt to write all that had changed when it began.
type save struct {
	done chan struct{} // closed once err is set
	err  error
}

func newSpool() spool {
	return spool{
		wake: make(chan struct{}, 1), loaded: make(chan struct{}), next: &save{done: make(chan struct{})},
		commands: map[*queue.Submission]store.SpoolChange{}, changed: map[*queue.Submission]bool{},
	}
}

// awaitSave returns the outcome of a save. The disk's own deadlines bound the wait.
func (m *Manager) awaitSave(s *save) error {
	select {
	case <-s.done:
	default:
		cgroup.Notify(m.spool.wake)
		<-s.done
	}
	return s.err
}

func (sp *spool) noteChange(s *queue.Submission) {
	if s.Attached == nil {
		sp.changed[s] = true
		cgroup.Notify(sp.wake)
	}
}

func (sp *spool) noteRemoval(s *queue.Submission) {
	if s.Attached == nil {
		delete(sp.changed, s)
		delete(sp.commands, s)
		sp.removals = append(sp.removals, store.RemoveSubmission(s.ID)...)
		cgroup.Notify(sp.wake)
	}
}

func (sp *spool) unsaved() bool { return sp.writing || len(sp.changed)+len(sp.removals) > 0 }

func (m *Manager) saveQueue() {
	var retry <-chan time.Time
	for {
		select {
		case <-m.life.Done():
			return
		case <-m.spool.wake:
		case <-retry:
		}
		if retry = nil; m.saveOnce() != nil {
			retry = time.After(diskPause)
		}
	}
}

func (m *Manager) saveOnce() error {
	sp := &m.spool
	m.mu.Lock()
	taken := *sp
	sp.removals, sp.commands, sp.changed, sp.pause = nil, map[*queue.Submission]store.SpoolChange{}, map[*queue.Submission]bool{}, false
	sp.next, sp.writing = &save{done: make(chan struct{})}, true
	changes, err := m.encodeChanges(taken)
	m.mu.Unlock()
	if err == nil && len(changes) > 0 {
		// Sync the history first. Otherwise, after a loss of power, the queue could call a job
		// ended whose record is missing.
		m.store.Sync(m.life)
		err = m.store.WriteSpool(m.life, changes)
	}
	m.mu.Lock()
	before := m.queue.Trouble
	if m.queue.Trouble, sp.writing = err, false; err != nil {
		m.keepUnsaved(taken)
	}
	m.mu.Unlock()
	if err != nil && before == nil {
		m.log.Error(err.Error() + "; no submitted job starts until it can")
	} else if err == nil && before != nil {
		m.log.Info("the queue can be saved again")
		cgroup.Notify(m.scheduler.wake)
	}
	taken.next.err = err
	close(taken.next.done)
	cgroup.Notify(m.activity)
	return err
}

// encodeChanges turns the spool into changes of files. Removals come first, since they may make
// room on a full disk. m.mu must be held.
func (m *Manager) encodeChanges(sp spool) (changes []store.SpoolChange, err error) {
	changes = slices.AppendSeq(slices.Clone(sp.removals), maps.Values(sp.commands))
	add := func(change store.SpoolChange, problem error) {
		changes, err = append(changes, change), errors.Join(err, problem)
	}
	if sp.pause {
		add(store.SavePause(m.queue.Paused))
	}
	for s := range sp.changed {
		add(store.SaveSubmission(s))
	}
	return changes, err
}

// keepUnsaved puts the changes of a failed save back in the spool. It leaves out new
// submissions, which are refused instead. m.mu must be held.
func (m *Manager) keepUnsaved(taken spool) {
	sp := &m.spool
	sp.removals, sp.pause = append(taken.removals, sp.removals...), sp.pause || taken.pause
	for s := range taken.changed {
		if _, isNew := taken.commands[s]; !isNew && m.queue.ByKey(s.Key) == s {
			sp.changed[s] = true
		}
	}
}

// readSpool begins to read the queue, and returns a function that waits for the result. The
// read overlaps with that of the history, so a disk that hangs delays the manager's start only
// once.
func (m *Manager) readSpool() func() (store.Spool, error) {
	var saved store.Spool
	done := make(chan error, 1)
	go func() {
		var err error
		saved, err = m.store.LoadSpool(m.life)
		done <- err
	}()
	return func() (store.Spool, error) {
		err := <-done
		return saved, err
	}
}

// recoverQueue restores the last manager's queue. If that could not be read, it tries again in
// the background.
func (m *Manager) recoverQueue(saved store.Spool, err error) {
	run, errRun := m.store.RunID()
	if err = cmp.Or(err, errRun); err != nil {
		m.mu.Lock()
		first := m.spool.unread == nil
		m.spool.unread = err
		m.mu.Unlock()
		if first {
			m.log.Error("carrying on without the queue for now", "error", err)
		}
		time.AfterFunc(diskPause, func() {
			if m.life.Err() == nil {
				m.recoverQueue(m.store.LoadSpool(m.life))
			}
		})
		return
	}
	m.changeQueue(func(now job.Instant) {
		m.queue.Run, m.queue.Paused, m.spool.unread, m.spool.removals = run, saved.Paused, nil, saved.Cleanup
		m.queue.Restore(now, saved.Submissions)
		for _, s := range saved.Submissions {
			for _, start := range s.Starts() {
				go m.recoverStart(start)
			}
			m.followOutside(s)
		}
		m.scheduler.nodeReadAt = 0
	})
	close(m.spool.loaded)
	cgroup.Notify(m.spool.wake)
	cgroup.Notify(m.scheduler.wake)
}

// awaitQueue waits until the last manager's queue has been read. It is for requests that need
// the whole queue.
func (m *Manager) awaitQueue(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	select {
	case <-m.spool.loaded:
	case <-ctx.Done():
	}
	return m.queueUnread()
}

func (m *Manager) queueUnread() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.spool.unread == nil {
		return nil
	}
	return api.Errorf(api.Failed, "%v; try again once \"stepmgr queue\" shows no problem", m.spool.unread)
}
