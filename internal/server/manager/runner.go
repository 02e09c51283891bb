package manager

import (
	"context"
	"sync"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/placement"
)

// A runner applies the events of one job, one at a time.
type runner struct {
	m      *Manager
	id     string
	main   *step
	driver placement.Driver
	// steps are by name, and guarded by m.mu.
	steps map[string]*step

	// mu guards the fields below. It is taken before m.mu, and is never held across I/O that
	// can hang.
	mu      sync.Mutex
	job     *job.Job
	replies map[uint64]chan<- job.Reply
	// work collects the slow actions until mu is released.
	work []slowAction
	// begun says that the job has had its first event, Start or Recovered.
	begun bool
}

// A slowAction is carried out without the job's lock. The event that do returns is applied to
// the step with the key.
type slowAction struct {
	key string
	do  func() job.Event
}

// newRunner makes a step the main step of a new job.
func (m *Manager) newRunner(id string, main *step, site placement.Site) *runner {
	driver := m.placer.For(site)
	traits := driver.Traits(site)
	main.setSite(site)
	main.runner = &runner{
		m: m, id: id, main: main, driver: driver, steps: map[string]*step{}, replies: map[uint64]chan<- job.Reply{},
		job: job.New(job.Traits{
			Mode: m.Mode(), Placement: site.Placement(), ManagerUID: m.uid, Abilities: m.abilities,
			AnswerFirst: m.permanent && traits.SlowRelease, SharedCap: traits.SharedCap, InSlurm: site.Slurm != nil,
		}),
	}
	return main.runner
}

// call calls do with the job locked, and then starts a worker for each slow action that
// results. If the job is done, it returns false without calling do.
func (r *runner) call(do func()) bool {
	work, live := r.locked(do)
	r.startWorkers(work)
	return live
}

func (r *runner) locked(do func()) (work []slowAction, live bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.begun && r.job.Done() {
		return nil, false
	}
	do()
	work, r.work = r.work, nil
	return work, true
}

func (r *runner) startWorkers(work []slowAction) {
	for _, action := range work {
		go r.worker(action)
	}
}

// worker carries out a slow action and applies its answer. That answer usually leads to the
// step's next action, which the same worker takes, because waking another thread costs more
// than most actions do. Each further action gets a worker of its own, so none waits for another.
func (r *runner) worker(action slowAction) {
	for {
		answer := action.do()
		next, _ := r.locked(func() { r.apply(action.key, answer) })
		if len(next) == 0 {
			return
		}
		r.startWorkers(next[1:])
		action = next[0]
	}
}

// apply applies an event and carries out its effects. If an immediate effect has an answer,
// apply applies that too. r.mu must be held.
func (r *runner) apply(key string, e job.Event) {
	type addressed struct {
		key   string
		event job.Event
	}
	r.begun = r.begun || key == ""
	for queue := []addressed{{key, e}}; len(queue) > 0; queue = queue[1:] {
		if r.m.life.Err() != nil {
			select {} // The manager is exiting. Block, so that the job never sees errors that the halt has caused.
		}
		effects := r.job.Apply(now(), queue[0].key, queue[0].event)
		// Look the steps up first, since publishing a step's last view removes it.
		steps := make([]*step, len(effects))
		r.m.mu.Lock()
		for i, effect := range effects {
			steps[i] = r.m.steps[effect.Step]
		}
		r.m.mu.Unlock()
		for i, effect := range effects {
			if answer := r.perform(steps[i], effect.Action); answer != nil {
				queue = append(queue, addressed{effect.Step, answer})
			}
		}
	}
}

// request returns the header of a new request. The job itself enforces ctx's deadline.
func (m *Manager) request(ctx context.Context, c Caller) job.Request {
	timeout := m.settings.Load().StartTimeout
	if deadline, has := ctx.Deadline(); has {
		timeout = time.Until(deadline)
	}
	return job.Request{ID: m.lastRequest.Add(1), Caller: c, Deadline: monotonic() + timeout}
}

// ask applies a request and waits for its reply.
func (r *runner) ask(key string, e job.RequestEvent) (api.Result, error) {
	replied := make(chan job.Reply, 1)
	if !r.call(func() {
		r.replies[e.Header().ID] = replied
		r.apply(key, e)
	}) {
		return api.Result{}, job.ErrGone
	}
	reply := <-replied
	return reply.Result, reply.Err
}

// perform carries out an immediate action and returns its answer, if it has one.
// It leaves any other action for a worker.
func (r *runner) perform(s *step, action job.Action) job.Event {
	m := r.m
	switch a := action.(type) {
	case job.Save:
		return s.save(a)
	case job.Archive:
		if a.Released {
			m.store.Archive(s.stored(a.State))
		} else {
			m.store.ArchiveEarly(s.stored(a.State))
		}
	case job.Forget:
		m.store.Forget(s.key)
	case job.Reserve:
		m.mu.Lock()
		defer m.mu.Unlock()
		if err := m.queue.CheckUnqueued(a.Claim); err != nil {
			return job.Granted{Err: err}
		}
		grant, err := m.ledger.Reserve(a.Claim)
		return job.Granted{Grant: grant, Err: err}
	case job.Publish:
		s.publish(a)
	case job.Announce:
		m.announce(a.Event)
		if logEvent(s.log(), a.Event); a.Event.Type == api.EventStepStuck {
			m.wakeWaitersOf(r.main.key)
		}
	case job.Reply:
		r.replies[a.To] <- a
		delete(r.replies, a.To)
	case job.SetTimer:
		s.setTimer(a.At)
	case job.Log:
		s.log().Warn(a.Message, "error", a.Err)
	case job.Supervise:
		s.supervise()
	case job.AbortFreeze:
		s.abortFreeze()
	case job.RecheckOOM:
		r.recheckOOM(a.WholeNode)
	case job.LiftOOMImmunity:
		go s.liftOOMImmunity(a)
	case job.SignalTasks:
		s.signalTasks(a)
	case job.RelievePressure:
		go m.relievePressure()
	case job.Freeze:
		var ctx context.Context
		ctx, s.abortFreeze = context.WithCancel(context.Background())
		r.work = append(r.work, slowAction{s.key, func() job.Event { return job.Froze{Err: s.freeze(ctx)} }})
	default:
		start := s.start // The worker must not read what r.mu guards.
		r.work = append(r.work, slowAction{s.key, func() job.Event { return s.work(action, start) }})
	}
	return nil
}

// work carries out a slow action, and returns its answer.
func (s *step) work(action job.Action, start *startRequest) job.Event {
	// This context bounds the actions of a change. A start uses its own deadline, and the
	// actions of an end have none.
	ctx, cancel := s.m.changeContext()
	defer cancel()
	switch a := action.(type) {
	case job.Spawn:
		return s.spawn(start)
	case job.ResizeJob:
		return job.JobResized{Err: s.resizeJob(ctx, a.Limits)}
	case job.OpenScope:
		return s.openScope(start, a)
	case job.SetLimits:
		return s.limitAndWatch(start.ctx, a)
	case job.ForkTasks:
		return s.forkTasks(start)
	case job.Move:
		return job.Moved{Err: s.move(ctx, start, a)}
	case job.ReleaseTasks:
		return job.TasksReleased{Problem: s.releaseTasks(start)}
	case job.Undo:
		return job.Undone{Err: s.undo()}
	case job.Thaw:
		return s.m.thaw(ctx, a)
	case job.ChangeLimits:
		return s.changeLimits(ctx, a)
	case job.CheckStopping:
		s.runner.noticeSlurmEnd()
		return job.StopChecked{Stopping: s.stopping()}
	case job.WatchStragglers:
		return s.watchStragglers(a)
	case job.Warn:
		return job.Warned{Err: s.warn(a)}
	case job.AwaitEmpty:
		return job.Emptied{Err: s.awaitEmpty()}
	case job.Kill:
		return job.Killed{Err: s.kill()}
	case job.GatherEvidence:
		return s.gatherEvidence()
	case job.ReadCounters:
		return s.readCounters()
	case job.Remove:
		return job.Removed{Err: s.remove()}
	case job.AskAnchor:
		return s.askAnchor()
	case job.ReadJobUsage:
		return job.JobUsageRead{Usage: s.jobUsage()}
	case job.RunHook:
		s.m.runHook(a, s)
		return job.HookRan{Recovered: a.Recovered}
	case job.Release:
		return job.Released{Err: s.release()}
	}
	panic("the shell does not know one of the job's actions")
}
