package manager

import (
	"cmp"
	"context"
	"crypto/rand"
	"strconv"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/queue"
	"github.com/stepmgr/stepmgr/internal/core/resources"
)

// StartQueued is like Start, but waits until the job or step fits, or until ctx ends. If it
// cannot start at once, StartQueued calls onPending with a record that says what it waits for.
// The waiting request is never saved.
func (m *Manager) StartQueued(ctx context.Context, c Caller, spec api.StepSpec, onPending func(api.Record) error) (api.Result, error) {
	spec.Key, spec.BestEffort = cmp.Or(spec.Key, rand.Text()), spec.BestEffort || m.settings.Load().QueueBestEffort
	if err := checkKey(spec.Key); err != nil {
		return api.Result{}, err
	} else if m.hasRun(ctx, spec.Key) {
		return m.Start(c, spec)
	}
	s, main, err := m.prepareAttached(c, spec)
	if err != nil {
		return api.Result{}, err
	}
	m.changeQueue(func(now job.Instant) { err = m.enqueueAttached(now, s) })
	if err != nil {
		return api.Result{}, err
	}
	defer m.changeQueue(func(now job.Instant) { m.queue.Leave(now, s) })
	start, err := m.awaitTurn(ctx, s, main, onPending)
	if err != nil {
		return api.Result{}, err
	}
	m.mu.Lock()
	origin := start.Origin()
	m.mu.Unlock()
	result, err := m.start(c, spec, func(request *startRequest) {
		if request.origin = origin; main == nil {
			request.spec.NewJobID = start.JobID
		}
	})
	if err != nil {
		m.changeQueue(func(now job.Instant) { m.queue.StartFailed(now, start, err) })
		return result, err
	}
	m.cancelIfAsked(start)
	return result, nil
}

// hasRun reports whether an earlier request with this key has already started a step.
func (m *Manager) hasRun(ctx context.Context, key string) bool {
	if s := m.step(key); s != nil {
		if v, err := s.await(ctx, func(v *job.View) bool { return v.Started || v.Phase == job.Done }); err == nil && v.Started {
			return true
		}
	}
	past, _ := m.store.ByKey(ctx, key) // The start searches again, and handles the error.
	return past != nil
}

// prepareAttached checks a start that will wait in the queue with its caller. main is the main
// step of its job, or nil for a new job.
func (m *Manager) prepareAttached(c Caller, spec api.StepSpec) (s *queue.Submission, main *step, err error) {
	ctx, cancel := m.changeContext()
	defer cancel()
	request, jobID, err := m.checkCommandStart(ctx, c, spec)
	if err != nil {
		return nil, nil, err
	}
	s = newSubmission(c, spec)
	s.Attached = &queue.Attached{Detached: !attached(spec)}
	if jobID != "" {
		main, err = m.prepareWaitingStep(request, jobID, s)
		return s, main, err
	}
	if _, _, ofArray := indices.SplitJobID(spec.NewJobID); ofArray {
		return nil, nil, api.Errorf(api.InvalidArgument, "--id %s has the form that the queue keeps for the jobs of arrays; choose another, such as %s", spec.NewJobID, strings.Replace(spec.NewJobID, "_", "-", 1))
	}
	if err = m.mayStartJob(request); err == nil {
		_, err = m.checkQueuedJob(ctx, c, s, spec)
	}
	if s.ID = spec.NewJobID; err == nil && s.ID == "" {
		s.ID, err = m.numberJob(ctx, false)
	} else if err == nil && m.Holder(s.ID).Key != "" {
		err = job.StillLive(s.ID)
	}
	return s, nil, err
}

func (m *Manager) prepareWaitingStep(request *startRequest, jobID string, s *queue.Submission) (*step, error) {
	found, err := m.liveTarget(request.ctx, request.caller, api.Target{ID: jobID})
	if err != nil {
		return nil, err
	}
	r, spec := found.step.runner, request.spec
	main, attached := r.main.view(), s.Attached
	s.ID = r.id + "." + cmp.Or(spec.Name, "waiting-"+strconv.FormatUint(m.lastRequest.Add(1), 10))
	s.Owner, s.Name = main.Record.UID, cmp.Or(s.Name, main.Record.Name)
	attached.JobKey, attached.Parent, attached.JobGraceUSec = r.main.key, m.parentStep(request, r), main.Own.GraceUSec
	attached.Request, err = m.resolveLimits(request.ctx, request.caller, r, s.Owner, spec.Limits, resources.NewStep, spec.BestEffort)
	if err == nil {
		// Even a step that asks for no CPUs is counted against the node's.
		attached.Request.Node, err = m.readNode(request.ctx, request.caller, r, m.Settings(), true, spec.Limits.CPUs != nil)
	}
	if err = cmp.Or(err, attached.Request.Within(main.Own), r.mayTake(request.from, r.main.site().Job), r.checkSlurmMounts(request)); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return r.main, m.queue.CheckFit(s, s.Parts[0].Limits)
}

// enqueueAttached puts a request of "run --queue" in the queue. m.mu must be held.
func (m *Manager) enqueueAttached(now job.Instant, s *queue.Submission) error {
	if m.queue.ByKey(s.Key) != nil {
		return errKeyInUse
	} else if _, taken := m.queue.Find(api.Target{ID: s.ID}); taken {
		return job.StillLive(s.ID)
	}
	err := m.queue.Reserve(s)
	if err == nil {
		m.queue.Accept(now, s)
	}
	return err
}

// awaitTurn returns once the queue has set resources aside for an attached request.
func (m *Manager) awaitTurn(ctx context.Context, s *queue.Submission, main *step, onPending func(api.Record) error) (queue.Start, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if main != nil {
		go func() {
			if _, err := main.await(ctx, func(v *job.View) bool { return v.Phase > job.Running }); err == nil {
				cancel(api.Errorf(api.Dequeued, "job %s has ended while this step waited for its turn", main.runner.id))
			}
		}()
	}
	for first := true; ; first = false {
		m.mu.Lock()
		starts, ended, changed := s.Starts(), s.Parts[0].Stage == queue.Ended, m.watchQueue(s)
		pending := m.queue.PendingRecords(now(), s, func(queue.Start) bool { return true })
		m.mu.Unlock()
		switch {
		case len(starts) > 0:
			return starts[0], nil
		case ended:
			return queue.Start{}, api.Errorf(api.Dequeued, "%s was cancelled while it waited for its turn", s.ID)
		case first && onPending != nil:
			if err := onPending(pending[0]); err != nil {
				return queue.Start{}, err
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return queue.Start{}, context.Cause(ctx)
		}
	}
}
