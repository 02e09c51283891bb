package manager

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/proc"
)

// An enclosed step holds processes that a supervisor has forked and will reap.
// To the lifecycle it is a step without tasks, whose end supervisor.go begins.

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
	terms, err := m.readTerms(ctx, c, j.main.Record.UID, spec.Limits, forNewStep)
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

// fill moves claimed processes into a step, and notes them as its tasks.
func (m *Manager) fill(ctx context.Context, s *step, processes []*proc.Handle) error {
	done, err := m.openForMoves(s)
	if err != nil {
		return err
	}
	defer done()
	all := slices.Clone(m.snapshot(s).Enclosed)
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
