package manager

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/proc"
	"github.com/stepmgr/stepmgr/internal/quantity"
	"github.com/stepmgr/stepmgr/internal/store"
)

// An enclosed step holds processes that a supervisor has forked and will reap.
// To the lifecycle it is a step without tasks, which this file begins to end.

// Enclose makes a step for a supervisor's processes, or adds them to the one
// that it has. If it fails, some of them may have been moved.
func (m *Manager) Enclose(c Caller, spec api.Enclosure) (api.Result, error) {
	ctx, cancel := m.startContext()
	defer cancel()
	if err := checkEnclosure(spec); err != nil {
		return api.Result{}, err
	}
	main, _, err := m.liveTarget(ctx, c, spec.Job)
	if err != nil {
		return api.Result{}, err
	} else if !main.isMain() || !c.is(main.Requester) {
		return api.Result{}, api.Errorf(api.AccessDenied, "only the creator of job %s, and root, may enclose processes in it; use \"stepmgr adopt\"", main.Record.Job)
	}
	pid := cmp.Or(spec.Supervisor, c.PID)
	supervisor, err := proc.ReadStat(pid)
	if err != nil || supervisor.Dead() {
		return api.Result{}, noSuchProcess(pid)
	}
	var processes []*proc.Handle
	defer func() { closeAll(processes) }()
	for _, pid := range spec.PIDs {
		process, _, err := m.claim(c, main.job, pid)
		if err != nil {
			return api.Result{}, err
		}
		processes = append(processes, process)
		if id, err := m.StepOf(pid); err == nil && id != main.Record.Job+"."+spec.Name {
			return api.Result{}, api.Errorf(api.WrongState, "process %d is already in step %s, and stays there", pid, id)
		}
	}
	s, err := m.enclosedStep(ctx, c, main.job, spec, supervisor.ID)
	if err != nil {
		return api.Result{}, err
	}
	if err := m.fill(ctx, s, processes); err != nil {
		return api.Result{}, err
	}
	return m.result(s), nil
}

func checkEnclosure(spec api.Enclosure) error {
	switch {
	case strings.Contains(spec.Job.ID, "."):
		return api.Errorf(api.InvalidArgument, "%.80q is a step; give the job's id, and the step's name apart", spec.Job.ID)
	case spec.Name == api.MainStep:
		return api.Errorf(api.InvalidArgument, "the step %s is the job's own; choose another name", api.MainStep)
	case len(spec.PIDs) > api.MaxTasks:
		return api.Errorf(api.TooMany, "a step has at most %d tasks; use several steps", api.MaxTasks)
	}
	_, _, err := api.SplitID("job." + spec.Name)
	return cmp.Or(err, checkKey(spec.Key))
}

func closeAll(processes []*proc.Handle) {
	for _, process := range processes {
		process.Close()
	}
}

// enclosedStep starts the step, unless its supervisor has done so before.
func (m *Manager) enclosedStep(ctx context.Context, c Caller, j *job, spec api.Enclosure, supervisor proc.ID) (*step, error) {
	terms, err := m.readTerms(ctx, c, j.main.Record.UID, spec.Limits, forStep)
	if err != nil {
		return nil, err
	}
	o := order{caller: c, terms: terms, spec: api.StepSpec{Key: cmp.Or(spec.Key, rand.Text()), Name: spec.Name, BestEffort: spec.BestEffort}}
	j.shape.RLock()
	defer j.shape.RUnlock()
	result, err := m.startOnce(ctx, o, func() (*step, error) {
		s, err := m.admitStep(o, j)
		if err == nil {
			m.mu.Lock()
			defer m.mu.Unlock()
			if s.Supervisor = &supervisor; !j.main.Scheduled {
				j.main.Scheduled = true
				m.save(j.main)
			}
		}
		return s, err
	})
	m.mu.Lock()
	defer m.mu.Unlock()
	s := j.steps[spec.Name]
	switch {
	case err == nil && (s == nil || s.Record.Key != result.Record.Key):
		return nil, api.Errorf(api.WrongState, "the step of this key, %s, has ended or is another; choose keys at random", result.Record.ID)
	case err == nil:
		return s, nil
	case api.CodeOf(err) != api.Exists || s == nil || !s.visible():
		return nil, err
	// A login may have made the extern step first.
	case s.Supervisor == nil && spec.Name == api.ExternStep, s.Supervisor != nil && *s.Supervisor == supervisor:
		return s, nil
	}
	return nil, err
}

// numberPrefix leaves the bare numbers to a scheduler that gives them out. m.mu must be held.
func (j *job) numberPrefix() string {
	if j.main.Scheduled {
		return "run"
	}
	return ""
}

// nextStepName names the job's next unnamed step. m.mu must be held.
func (j *job) nextStepName() string { return j.numberPrefix() + strconv.Itoa(j.main.NextStep) }

// fill moves claimed processes into a step, and notes them as its tasks.
func (m *Manager) fill(ctx context.Context, s *step, processes []*proc.Handle) error {
	s.handling.Lock()
	defer s.handling.Unlock()
	m.mu.Lock()
	err, known := s.takesProcesses(), s.Enclosed
	m.mu.Unlock()
	if err != nil {
		return err
	}
	all := slices.Clone(known)
	for _, process := range processes {
		if !slices.Contains(all, process.ID()) {
			all = append(all, process.ID())
		}
	}
	if len(all) > api.MaxTasks {
		return api.Errorf(api.TooMany, "%s would have more than %d tasks; use several steps", s.Record.ID, api.MaxTasks)
	}
	for _, process := range processes {
		// A daemon's children inherit its immunity, and would then hang at the limit.
		if proc.OOMImmune(process.PID()) {
			_ = proc.SetOOMScoreAdj(process.PID(), 0)
		}
		if err := m.move(ctx, s, process); err != nil {
			return err
		}
	}
	m.change(s, func() {
		s.Enclosed, s.Record.Pids = all, make([]int, len(all))
		for i, id := range all {
			s.Record.Pids[i] = id.PID
		}
	})
	return nil
}

// followSupervisor ends an enclosed step whose supervisor will not.
func (m *Manager) followSupervisor(ctx context.Context, s *step) {
	id := m.snapshot(s).Supervisor
	if id == nil {
		return
	}
	go m.followEnclosed(ctx, s)
	go m.noticeKill(ctx, s)
	go func() {
		supervisor := proc.Open(*id)
		defer supervisor.Close()
		if supervisor.Wait(ctx) == nil {
			m.end(s, ending{cause: api.EndClientGone})
		}
	}()
}

// followEnclosed keeps a supervisor that is stopped or wedged from prolonging a
// step whose tasks have exited: it has the step's --stuck-after to report that.
func (m *Manager) followEnclosed(ctx context.Context, s *step) {
	for exited := 0; m.await(ctx, s, func() bool { return len(s.Enclosed) > exited }) == nil; {
		tasks := m.snapshot(s).Enclosed
		for ; exited < len(tasks); exited++ {
			task := proc.Open(tasks[exited])
			err := task.Wait(ctx)
			task.Close()
			if err != nil {
				return
			}
		}
		patience, cancel := context.WithTimeout(ctx, quantity.Duration(m.snapshot(s).Record.Limits.StuckAfterUSec))
		err := m.await(patience, s, func() bool { return len(s.Enclosed) > exited })
		cancel()
		if err != nil && ctx.Err() == nil {
			m.endWith(s, unreapedStatuses(tasks), nil)
			return
		}
	}
}

// killCheck spaces out the looks for a kill that has not worked, of which the
// kernel sends no word.
const killCheck = 5 * time.Second

// noticeKill ends a step whose supervisor has killed its tasks and waits for them
// in vain, so that it can become stuck and say why.
func (m *Manager) noticeKill(ctx context.Context, s *step) {
	looks := time.NewTicker(killCheck)
	defer looks.Stop()
	for before := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-looks.C:
		}
		now := onlyUnkillableLeft(m.snapshot(s).Enclosed)
		if before && now {
			m.end(s, ending{cause: api.EndKilled, grace: new(time.Duration(0))})
			return
		}
		before = now
	}
}

func onlyUnkillableLeft(tasks []proc.ID) (found bool) {
	for _, id := range tasks {
		task := proc.Open(id)
		exited := task.Exited()
		task.Close()
		if !exited && !proc.DefiesKill(id.PID) {
			return false
		}
		found = found || !exited
	}
	return found
}

// unreapedStatuses returns nil unless it can read them all.
func unreapedStatuses(tasks []proc.ID) (statuses []uint32) {
	for _, id := range tasks {
		task := proc.Open(id)
		status, known := task.ExitStatus()
		task.Close()
		if !known {
			return nil
		}
		statuses = append(statuses, uint32(status))
	}
	return statuses
}

// End takes the word that the tasks of an enclosed step have exited, or that the
// work of a job without a command is done, and ends what is left. It does not
// wait, and a target that has already finished is no error.
func (m *Manager) End(ctx context.Context, c Caller, target api.Target, statuses []uint32, grace *time.Duration) (api.Target, error) {
	found, err := m.resolve(ctx, target)
	if err != nil {
		return target, err
	}
	if s := found.step; s != nil {
		switch saved := m.snapshot(s); {
		case !c.is(saved.Requester):
			return target, api.Errorf(api.AccessDenied, "only the creator of %s, and root, may say how it ended; use \"stepmgr cancel\"", s.name())
		case len(saved.Tasks) > 0:
			return target, api.Errorf(api.InvalidArgument, "%s has a command of stepmgr's, and ends with that; use \"stepmgr cancel\"", s.name())
		case len(statuses) > api.MaxTasks:
			return target, api.Errorf(api.TooMany, "a step has at most %d exit statuses; give the highest alone", api.MaxTasks)
		}
		m.endWith(s, statuses, grace)
	}
	return api.Target{ID: target.ID, Key: found.record.Key}, nil
}

func (m *Manager) endWith(s *step, statuses []uint32, grace *time.Duration) {
	why := m.noteExit(s)
	why.grace = grace
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(s.Statuses) == 0 && s.Phase != store.Finished {
		s.Statuses = statuses
	}
	m.endLocked(s, why)
}
