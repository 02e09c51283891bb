package manager

import (
	"context"
	"os"
	"sync"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/queue"
	"github.com/stepmgr/stepmgr/internal/explain"
)

const (
	// nodeFreshFor is how long the queue uses one reading of the node before it is read again.
	nodeFreshFor = 10 * time.Second
	// stopTimeout is how long a stopping manager waits for its launches to finish and to be
	// saved.
	stopTimeout = 10 * time.Second
)

// A scheduler is the shell's side of the queue. m.mu guards all its fields except wake.
type scheduler struct {
	// wake asks for a pass, because the ledger has changed or the timer has fired.
	wake  chan struct{}
	timer *time.Timer
	// running is true from when the manager is ready to start jobs until it begins to stop.
	running bool
	// launches counts the jobs that are marked as started, until each either runs or has been
	// put back in the queue.
	launches sync.WaitGroup
	// nodeReadAt is when the node and all policies were last read, or 0 if they must be again.
	nodeReadAt time.Duration
	// watchers has, by a submission's key, a channel that is closed at its next change.
	watchers map[string]chan struct{}
}

func queueRules(settings config.Config) queue.Rules {
	return queue.Rules{
		KeepFailed: settings.RequeueFailedFor, KeepCompleted: settings.RequeueCompletedFor,
		MaxUnfinished: settings.PendingPerUser, MaxBytes: settings.PendingBytesPerUser,
	}
}

// StartQueue lets pending jobs start. Call it after GuardAgainstLogouts.
func (m *Manager) StartQueue() {
	m.mu.Lock()
	m.scheduler.running = true
	m.mu.Unlock()
	go m.saveQueue()
	go m.schedule()
	cgroup.Notify(m.scheduler.wake)
}

// StopQueue stops starting jobs, waits for the starts that are under way, and saves their
// outcome. Call it before Halt.
//
// During a shutdown, ending jobs free resources, and the queue starts new jobs, which systemd
// then refuses. If those stayed marked as started on disk, the next boot would have to record
// them as lost.
func (m *Manager) StopQueue() {
	m.mu.Lock()
	m.scheduler.running = false
	m.mu.Unlock()
	done := make(chan struct{})
	go func() {
		defer close(done)
		m.scheduler.launches.Wait()
		m.mu.Lock()
		saved, unsaved := m.spool.next, m.spool.unsaved()
		m.mu.Unlock()
		if unsaved {
			_ = m.awaitSave(saved) // The writer logs a failure.
		}
	}()
	select {
	case <-done:
	case <-time.After(stopTimeout):
	}
}

func (m *Manager) schedule() {
	for {
		select {
		case <-m.life.Done():
			return
		case <-m.scheduler.wake:
		}
		m.mu.Lock()
		stale := !m.queue.Idle() && (m.scheduler.nodeReadAt == 0 || monotonic()-m.scheduler.nodeReadAt > nodeFreshFor)
		m.mu.Unlock()
		if stale {
			m.refreshAll()
		}
		m.changeQueue(func(job.Instant) {})
		m.protectQueue()
	}
}

// refreshAll reads the node and the policies of all users with queued jobs again. What cannot
// be read keeps its old value.
func (m *Manager) refreshAll() {
	m.mu.Lock()
	owners := m.queue.Owners()
	m.scheduler.nodeReadAt = monotonic()
	m.mu.Unlock()
	ctx, cancel := m.changeContext()
	defer cancel()
	if err := m.refresh(ctx, owners...); err != nil {
		m.log.Error("cannot read what pending jobs are decided against", "error", err)
	}
}

// refresh reads the node, and the policies of some users, for the queue.
func (m *Manager) refresh(ctx context.Context, owners ...uint32) (problem error) {
	settings := m.Settings()
	node, err := m.readNode(ctx, Caller{PID: os.Getpid()}, nil, settings, true, true)
	if err != nil {
		return err
	}
	for _, owner := range owners {
		policy, err := m.policyOf(ctx, settings, owner)
		if err != nil {
			problem = err
			continue
		}
		m.mu.Lock()
		m.queue.Node, m.queue.Policies[owner] = node, policy
		m.mu.Unlock()
	}
	return problem
}

// changeQueue calls change with m.mu held, starts the jobs that can then start, and announces
// and saves what has changed. It returns the save that will include those changes.
func (m *Manager) changeQueue(change func(now job.Instant)) *save {
	return m.changeQueueAndMaybeSchedule(func(now job.Instant) bool { change(now); return true })
}

// changeQueueAndMaybeSchedule is like changeQueue, but looks for jobs to start only if change
// returns true.
func (m *Manager) changeQueueAndMaybeSchedule(change func(now job.Instant) (mayStart bool)) *save {
	if m.life.Err() != nil {
		select {} // The manager is exiting. Block, so that the queue never sees errors that the halt has caused.
	}
	m.mu.Lock()
	at := now()
	saved := m.spool.next
	if change(at) && m.scheduler.running {
		m.startDueJobs(at, saved)
	}
	changes := m.queue.TakeChanges()
	for _, record := range changes.Records {
		m.store.ArchiveRecord(record)
	}
	for _, event := range changes.Events {
		m.announce(event)
	}
	for _, s := range changes.Changed {
		m.wakeWatchers(s)
		m.spool.noteChange(s)
	}
	for _, s := range changes.Removed {
		m.wakeWatchers(s)
		m.spool.noteRemoval(s)
	}
	if len(changes.Changed)+len(changes.Removed)+len(changes.Events) > 0 {
		cgroup.Notify(m.activity)
	}
	m.mu.Unlock()
	for _, record := range changes.Records {
		if !record.WholeArray() {
			m.logFor(record).Info(explain.Outcome(record), "state", string(record.State))
		}
	}
	return saved
}

// startDueJobs makes a pass over the queue, and launches the submitted jobs that can start. A
// request of "run --queue" starts its job itself, when it sees the change. m.mu must be held.
func (m *Manager) startDueJobs(at job.Instant, saved *save) {
	starts, again := m.queue.Schedule(at)
	for _, start := range starts {
		if start.Submission.Attached == nil {
			m.scheduler.launches.Go(func() { m.launch(start, saved) })
		}
	}
	if m.scheduler.timer.Stop(); again != 0 {
		m.scheduler.timer.Reset(again)
	}
}

// watchQueue returns a channel that is closed at a submission's next change. It needs m.mu.
func (m *Manager) watchQueue(s *queue.Submission) <-chan struct{} {
	if m.scheduler.watchers[s.Key] == nil {
		m.scheduler.watchers[s.Key] = make(chan struct{})
	}
	return m.scheduler.watchers[s.Key]
}

func (m *Manager) wakeWatchers(s *queue.Submission) {
	if changed := m.scheduler.watchers[s.Key]; changed != nil {
		close(changed)
		delete(m.scheduler.watchers, s.Key)
	}
}

// wakeWaitersOf wakes the callers who wait for a started job. It is for events that do not
// change the queue, such as the job becoming stuck.
func (m *Manager) wakeWaitersOf(key string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if jobs, found := m.queue.Find(api.Target{Key: key}); found {
		m.wakeWatchers(jobs.Submission)
	}
}

// ledgerChanged has the queue look for jobs that now fit. It needs m.mu.
func (m *Manager) ledgerChanged() {
	if !m.queue.Idle() {
		cgroup.Notify(m.scheduler.wake)
	}
}
