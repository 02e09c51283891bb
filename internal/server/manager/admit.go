package manager

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/internal/node/private"
	"github.com/stepmgr/stepmgr/internal/node/spawn/anchor"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
	"github.com/stepmgr/stepmgr/internal/node/spawn/inherit"
	"github.com/stepmgr/stepmgr/internal/node/store"
	"github.com/stepmgr/stepmgr/internal/node/users"
)

// A startRequest is a checked request for a job or a step.
type startRequest struct {
	ctx    context.Context
	caller Caller
	from   callerCgroup
	// spec has no command for a job without one, and for an enclosed step.
	spec       api.StepSpec
	supervisor *job.ProcessID
	// origin is set if the job or step has waited in the queue.
	origin job.Origin
	// inherited says that inheritance has already been filled in. That is so for a submitted
	// job, whose caller has exited long ago.
	inherited bool
	// The workers of the start fill these in.
	inheritance inherit.Inheritance
	tasks       hold.Spec
	anchor      *anchor.Anchor
	// These two are nil for a step that runs in the manager's namespaces.
	namespaceSpec *private.Spec
	namespaces    *private.Namespaces
}

// CreateJob makes a job without a command. It lives until it is finished, cancelled or out of time.
func (m *Manager) CreateJob(c Caller, spec api.JobSpec) (api.Result, error) {
	ctx, cancel := m.changeContext()
	defer cancel()
	request, err := checkStart(ctx, c, api.StepSpec{Key: spec.Key, NewJobID: spec.ID, Label: spec.Label, Limits: spec.Limits, BestEffort: spec.BestEffort})
	if err != nil {
		return api.Result{}, err
	}
	owner := c.UID
	if spec.Owner != "" {
		account, err := users.Lookup(ctx, spec.Owner)
		if err != nil {
			return api.Result{}, api.Errorf(api.InvalidArgument, "--owner: %v; check it with \"getent passwd\"", err)
		} else if !c.ActsAs(account.UID) {
			return api.Result{}, api.Errorf(api.AccessDenied, "only root may create a job for another user; leave out --owner")
		}
		owner = account.UID
	}
	return m.startJob(request, owner)
}

// Start runs a command as a step. For held tasks it returns once they may be released.
func (m *Manager) Start(c Caller, spec api.StepSpec) (api.Result, error) {
	return m.start(c, spec, func(*startRequest) {})
}

// checkCommandStart checks a request to run a command. It also returns the id of the job that
// the command would be a step of, or "" if it would be a new job.
func (m *Manager) checkCommandStart(ctx context.Context, c Caller, spec api.StepSpec) (request *startRequest, jobID string, err error) {
	request, err = checkStart(ctx, c, spec)
	if err = cmp.Or(checkCommand(spec), err); err != nil {
		return nil, "", err
	}
	jobID = spec.Job
	switch around := m.stepAround(request.from); {
	case jobID != "":
	case around != nil && spec.NewJobID == "":
		jobID = around.runner.id
	case request.from.Slurm:
		if jobID, err = m.jobInSlurm(request); err != nil {
			return nil, "", err
		}
	}
	if jobID == "" && spec.Name != "" {
		return nil, "", api.Errorf(api.InvalidArgument, "--step names a step of an existing job; give --job too, or name the new job with --id")
	}
	return request, jobID, m.checkContainment(request, jobID)
}

// start implements Start. It calls complete with the checked request, so that the caller can
// add to it.
func (m *Manager) start(c Caller, spec api.StepSpec, complete func(*startRequest)) (api.Result, error) {
	ctx, cancel := m.changeContext()
	defer cancel()
	request, jobID, err := m.checkCommandStart(ctx, c, spec)
	if err != nil {
		return api.Result{}, err
	}
	if complete(request); jobID == "" {
		return m.startJob(request, c.UID)
	}
	var r *runner
	result, err := m.startOnce(request, func(s *step) (api.Result, error) {
		main, err := m.liveTarget(ctx, c, api.Target{ID: jobID})
		if err != nil {
			return api.Result{}, err
		}
		r = main.step.runner
		return r.addStep(request, s)
	})
	if r.awaitSlurmResume(request, err) {
		return m.start(c, spec, complete)
	}
	return result, err
}

var errForeignKey = api.Errorf(api.Exists, "another user's step has this key; choose keys at random")

// startOnce starts a step, unless a request with the same key has already started one. In that
// case it returns the earlier step's result.
func (m *Manager) startOnce(request *startRequest, start func(*step) (api.Result, error)) (api.Result, error) {
	request.spec.Key = cmp.Or(request.spec.Key, rand.Text())
	repeated := func(record api.Record, requester uint32, warnings ...string) (api.Result, error) {
		if requester != request.caller.UID {
			return api.Result{}, errForeignKey
		}
		return job.Result(record, warnings...), nil
	}
	s := m.newStep(request.spec.Key)
	s.start = request
	defer func() {
		if s.view().JobKey == "" { // No job has taken it.
			s.retire(job.View{Phase: job.Done, Answered: true})
		}
	}()
	earlier, err := m.claim(request.ctx, m.steps, s.key, s, false)
	if err != nil {
		return api.Result{}, err
	} else if earlier != nil {
		return repeated(earlier.At(monotonic()), earlier.Requester, earlier.Warnings...)
	}
	// Search the history only after claiming the key. A step is archived before its key is
	// freed, so this order cannot miss an earlier step. Other errors are ignored, because an
	// unreadable history must not keep jobs from starting.
	if past, err := m.store.ByKey(request.ctx, s.key); past != nil {
		return repeated(past.Record, past.Requester)
	} else if errors.Is(err, store.ErrKeyUsed) {
		return api.Result{}, err
	}
	m.mu.Lock()
	queued := m.queue.ByKey(s.key) != nil
	m.mu.Unlock()
	if queued && request.origin.Submitted == nil {
		return api.Result{}, errKeyInUse // The step would take the resources that the queue reserves under that key.
	}
	return start(s)
}

// claim enters a step in one of the manager's tables. If another step has the name, claim waits
// until that step has started or gone. If it has started, claim returns its view and enters
// nothing. With liveOnly, claim also waits for the removal of a step whose record is already
// final.
func (m *Manager) claim(ctx context.Context, table map[string]*step, name string, s *step, liveOnly bool) (*job.View, error) {
	inTheWay := func(v *job.View) bool { return v.Started && v.Answered && (!liveOnly || !v.Announced) }
	for {
		m.mu.Lock()
		holder := table[name]
		if holder == nil {
			table[name] = s
		}
		m.mu.Unlock()
		if holder == nil {
			return nil, nil
		}
		v, err := holder.await(ctx, func(v *job.View) bool { return inTheWay(v) || v.Phase == job.Done })
		if err != nil {
			return nil, api.Errorf(api.TimedOut, "the last %s is still being removed, and systemd does not answer; choose another id", holder.view().Record.ID)
		} else if inTheWay(v) {
			return v, nil
		}
	}
}

func (m *Manager) mayStartJob(request *startRequest) error {
	if around := m.stepAround(request.from); around != nil {
		return api.Errorf(api.AccessDenied, "this process is inside job %s, and a new job would escape its limits; leave out --id to add a step, or start the job from outside", around.runner.id)
	} else if request.from.Slurm && !m.placesDirectly() {
		return request.from.mayEnter(nil) // This error comes first, since joining the stepmgr group would not help.
	}
	return m.mayCreate(request.ctx, request.caller)
}

func (m *Manager) startJob(request *startRequest, owner uint32) (api.Result, error) {
	if err := m.mayStartJob(request); err != nil {
		return api.Result{}, err
	} else if id := request.spec.NewJobID; request.origin.Submitted == nil && m.isQueued(api.Target{ID: id}) {
		return api.Result{}, api.Errorf(api.Exists, "%s is the id of a job in the queue; choose another", id)
	}
	return m.createJob(request, owner)
}

// createJob is startJob for a request that is known to be allowed.
func (m *Manager) createJob(request *startRequest, owner uint32) (api.Result, error) {
	return m.startOnce(request, func(s *step) (api.Result, error) {
		notice := *m.notice.Load() // The notice is about the settings, so read it before them.
		start, err := m.resolveStart(request, nil, owner, resources.NewJob)
		if start.JobID = request.spec.NewJobID; err == nil && start.JobID == "" {
			start.JobID, err = m.numberJob(request.ctx, false)
		}
		if err != nil {
			return api.Result{}, err
		}
		site, err := m.placer.PlanJob(start.JobID, request.from.at, m.settings.Load().Placement)
		if err == nil && m.placer.For(site).Traits(site).OutsideCreator {
			err = request.from.mayEnter(nil)
		}
		if err != nil {
			return api.Result{}, err
		}
		result, err := m.runNewJob(request.ctx, s, site, start)
		if err != nil {
			return result, err
		}
		result.Warnings = slices.Concat(result.Warnings, m.logouts.Warnings(m.protect(s, request.from.at, false)))
		if notice != "" {
			result.Warnings = append(result.Warnings, notice)
		}
		return result, nil
	})
}

// runNewJob claims a job's id, and starts the job with its main step.
func (m *Manager) runNewJob(ctx context.Context, main *step, site placement.Site, start job.Start) (api.Result, error) {
	r := m.newRunner(start.JobID, main, site)
	if live, err := m.claim(ctx, m.jobs, r.id, main, true); err != nil || live != nil {
		return api.Result{}, cmp.Or(err, job.StillLive(r.id))
	}
	return r.ask("", start)
}

// parentStep returns the key of the step that a request comes from. It returns "" if that is
// the job's main step, or no step of this job.
func (m *Manager) parentStep(request *startRequest, r *runner) string {
	if around := m.stepAround(request.from); around != nil && around.runner == r && around != r.main {
		return around.key
	}
	return ""
}

func (r *runner) addStep(request *startRequest, s *step) (api.Result, error) {
	start, err := r.m.resolveStart(request, r, r.main.view().Record.UID, resources.NewStep)
	if err = cmp.Or(err, r.mayTake(request.from, r.main.site().Job), r.checkSlurmMounts(request)); err != nil {
		return api.Result{}, err
	}
	s.runner = r
	result, err := r.ask("", start)
	if err == nil {
		result.Warnings = slices.Concat(result.Warnings, logoutWarnings(request))
	}
	return result, err
}

// resolveStart reads all that the job needs to decide on a start. r is nil for a new job.
func (m *Manager) resolveStart(request *startRequest, r *runner, owner uint32, purpose resources.Purpose) (job.Start, error) {
	spec := request.spec
	start := job.Start{
		Request: m.request(request.ctx, request.caller), Owner: owner, Key: spec.Key, Name: spec.Name,
		Command: spec.Command, BestEffort: spec.BestEffort, Supervisor: request.supervisor, Parent: m.parentStep(request, r), Origin: request.origin,
	}
	start.Label, start.Notes, start.BestEffortFor = spec.Label, spec.Notes, spec.BestEffortFor
	if len(spec.Command) > 0 {
		start.Tasks, start.Detached, start.Relayed = cmp.Or(len(spec.Held), spec.Tasks, 1), !attached(spec), spec.Relay != nil
	}
	if start.Detached {
		start.Directory = string(directoryOf(spec))
	}
	var err error
	start.Limits, err = m.resolveLimits(request.ctx, request.caller, r, owner, spec.Limits, purpose, spec.BestEffort)
	return start, cmp.Or(err, m.store.CheckBacklog(owner))
}

// directoryOf returns where a detached command runs.
func directoryOf(spec api.StepSpec) api.Text { return api.Text(cmp.Or(string(spec.Directory), "/")) }
