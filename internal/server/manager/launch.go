package manager

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/failpoint"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/queue"
	"github.com/stepmgr/stepmgr/internal/node/store"
	"github.com/stepmgr/stepmgr/migrate"
)

// launch starts a submitted job whose turn has come, and follows it to its end. It first waits
// until the job is marked as started on disk, so that the job never runs twice.
func (m *Manager) launch(start queue.Start, saved *save) {
	if m.awaitSave(saved) != nil || m.termsOf(start).Then != "" {
		m.changeQueue(func(now job.Instant) { m.queue.NotStarted(now, start) })
		return
	}
	failpoint.Reach("queue-started")
	if err := m.startSubmitted(start); err != nil {
		m.log.Warn("a queued job could not be started", "job_id", start.JobID, "uid", start.Submission.Owner, "error", err)
		m.changeQueue(func(now job.Instant) { m.queue.StartFailed(now, start, err) })
		return
	}
	m.changeQueueAndMaybeSchedule(func(job.Instant) bool {
		m.wakeWatchers(start.Submission)
		return m.queue.Running(start)
	})
	go m.follow(start)
}

func (m *Manager) termsOf(start queue.Start) queue.Terms {
	m.mu.Lock()
	defer m.mu.Unlock()
	return start.Current()
}

func (m *Manager) startSubmitted(start queue.Start) error {
	ctx, cancel := m.changeContext()
	defer cancel()
	command, err := m.store.ReadCommand(ctx, start.Submission.ID)
	if err != nil {
		return err
	}
	owner, spec := start.Submission.Owner, command.Spec
	spec.Key, spec.NewJobID, spec.Limits = start.Key, start.JobID, start.Limits.Get()
	request := &startRequest{
		ctx: ctx, caller: Caller{UID: owner, PID: os.Getpid()}, from: callerCgroup{at: command.From}, spec: spec,
		inheritance: command.Inheritance, inherited: true,
	}
	m.mu.Lock()
	request.origin = start.Origin()
	m.mu.Unlock()
	// Direct placement puts the job beneath the cgroup that it was submitted from. If that
	// cgroup has gone, use the manager's own.
	if _, gone := m.placer.Node.Group(command.From).Procs(); gone != nil || command.From == nil {
		if request.from.at, err = migrate.Locate(os.Getpid()); err != nil {
			return err
		}
	}
	// Check again, because a change of the defaults may have given the job private directories
	// since it was submitted.
	if err = m.checkContainment(request, ""); err == nil {
		_, err = m.createJob(request, owner)
	}
	if errors.Is(err, store.ErrKeyUsed) {
		return nil // The job has already run, and follow finds out how it ended.
	}
	return err
}

// recoverStart follows a job that an earlier manager has started, or was about to.
func (m *Manager) recoverStart(start queue.Start) {
	if m.step(start.Key) == nil {
		<-m.earlierBootsArchived
	}
	m.follow(start)
}

// follow tells the queue how a started job ends.
func (m *Manager) follow(start queue.Start) {
	m.cancelIfAsked(start)
	record, mayHaveRun := m.awaitFinal(start.Key)
	failpoint.Reach("queue-ended")
	m.changeQueue(func(now job.Instant) {
		switch {
		case record != nil:
			m.queue.Ended(now, start, *record)
		case mayHaveRun || start.Run != m.queue.Run:
			m.queue.Lost(now, start)
		default:
			m.queue.NotStarted(now, start)
		}
	})
	m.protectQueue()
}

// cancelIfAsked carries out a cancel or a requeue that came while the job was being started.
func (m *Manager) cancelIfAsked(start queue.Start) {
	s := m.step(start.Key)
	if s == nil {
		return
	}
	if v, err := s.await(m.life, func(v *job.View) bool { return v.Started || v.Phase == job.Done }); err == nil && v.Started {
		if terms := m.termsOf(start); terms.Then != "" {
			_ = s.askUnlessFinished(job.Cancel{Request: m.request(m.life, Caller{UID: terms.By})}) // The cancel was answered earlier, so nobody waits for an error.
		}
	}
}

// awaitFinal waits for the final record of the step with a key. If there is no record,
// mayHaveRun says whether there is any sign that the step has run.
func (m *Manager) awaitFinal(key string) (record *api.Record, mayHaveRun bool) {
	if s := m.step(key); s != nil {
		if v, err := s.await(context.Background(), func(v *job.View) bool { return v.Announced || v.Phase == job.Done }); err == nil && v.Announced {
			return &v.Record, true
		}
	}
	for {
		switch past, err := m.store.ByKey(context.Background(), key); {
		case past != nil:
			return &past.Record, true
		case err == nil:
			return nil, m.store.WasDamaged(key)
		case errors.Is(err, store.ErrKeyUsed) && m.store.Trouble() == nil:
			return nil, true
		}
		time.Sleep(diskPause)
	}
}
