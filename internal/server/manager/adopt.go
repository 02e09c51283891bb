package manager

import (
	"cmp"
	"errors"
	"fmt"
	"maps"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/proc"
)

// Adopt moves a running process into a step, or into a job's extern step. The
// process keeps its parent, and leaves its existing children behind.
func (m *Manager) Adopt(c Caller, target api.Target, pid int) (api.Record, error) {
	ctx, cancel := m.changeContext()
	defer cancel()
	// "JOB.extern" means the step that is made on first use.
	if jobID, name, err := api.SplitID(target.ID); err == nil && name == api.ExternStep {
		target.ID = jobID
	}
	found, err := m.liveTarget(ctx, c, target)
	if err != nil {
		return api.Record{}, err
	}
	s := found.step
	process, _, err := s.runner.pin(c, pid)
	if err != nil {
		return api.Record{}, err
	}
	defer process.Close()
	origin, err := locate(pid)
	if err != nil {
		return api.Record{}, err
	}
	// The process is already in a step, because the request is repeated or an adopted login has
	// forked it. Leave it there, since a move would free it from that step's limits.
	if around := m.stepAround(origin); around == s || (around != nil && found.wholeJob) {
		return around.view().At(monotonic()), nil
	} else if around != nil {
		return api.Record{}, alreadyInStep(pid, around.view().Record.ID)
	}
	if found.wholeJob {
		if s, _, err = s.runner.stepWithoutCommand(&startRequest{ctx: ctx, caller: c, spec: api.StepSpec{Name: api.ExternStep}}); err != nil {
			return api.Record{}, err
		}
	}
	result, err := s.ask(job.MoveIn{Request: m.request(ctx, c), Processes: []job.ProcessID{process.ID()}})
	if err == nil {
		endOOMImmunity(process)
		s.log().Info(fmt.Sprintf("adopted process %d", pid))
	} else if refused := api.CodeOf(err) == api.WrongState || errors.Is(err, job.ErrBusy); !refused && !process.Exited() {
		// On a node with several hierarchies, the process may have been moved in only some of
		// them, so move it back. That is not done after a refusal, which has moved nothing,
		// because it could undo another request's move.
		maps.DeleteFunc(origin.at, func(key, _ string) bool { return s.payload().Location()[key] == "" && s.site().CPU[key] == "" })
		_ = m.placer.Node.Group(origin.at).Add(pid)
	}
	return result.Record, err
}

// endOOMImmunity resets the oom_score_adj of immune processes that join a step. A daemon's
// children inherit its immunity, and the OOM killer would then kill the job's other processes
// in their place.
func endOOMImmunity(processes ...*proc.Handle) {
	for _, process := range processes {
		if proc.OOMImmune(process.PID()) {
			_ = proc.SetOOMScoreAdj(process.PID(), 0) // If it stays immune, the job notices at the limit.
		}
	}
}

func alreadyInStep(pid int, id string) error {
	return api.Errorf(api.WrongState, "process %d is already in step %s, and stays there", pid, id)
}

// Enclose makes a step for processes that a supervisor has forked and will reap. If the
// supervisor already has that step, Enclose adds the processes to it. After an error, some of
// the processes may have been moved.
func (m *Manager) Enclose(c Caller, spec api.Enclosure) (api.Result, error) {
	ctx, cancel := m.changeContext()
	defer cancel()
	if err := checkEnclosure(spec); err != nil {
		return api.Result{}, err
	}
	found, err := m.liveTarget(ctx, c, spec.Job)
	if err != nil {
		return api.Result{}, err
	}
	r := found.step.runner
	if found.step != r.main || !c.ActsAs(r.main.view().Requester) {
		return api.Result{}, api.Errorf(api.AccessDenied, "only the creator of job %s, and root, may enclose processes in it; use \"stepmgr adopt\"", r.id)
	}
	supervisor, err := proc.ReadStat(cmp.Or(spec.Supervisor, c.PID))
	if err != nil || supervisor.Dead() {
		return api.Result{}, noSuchProcess(cmp.Or(spec.Supervisor, c.PID), err)
	}
	var processes []*proc.Handle
	defer func() { closeAll(processes) }()
	for _, pid := range spec.PIDs {
		process, _, err := r.pin(c, pid)
		if err != nil {
			return api.Result{}, err
		}
		processes = append(processes, process)
		if id, err := m.StepOf(pid); err == nil && id != r.id+"."+spec.Name {
			return api.Result{}, alreadyInStep(pid, id)
		}
	}
	s, warnings, err := r.stepWithoutCommand(&startRequest{
		ctx: ctx, caller: c, supervisor: &supervisor.ID,
		spec: api.StepSpec{Key: spec.Key, Name: spec.Name, Limits: spec.Limits, BestEffort: spec.BestEffort},
	})
	if err != nil {
		return api.Result{}, err
	}
	endOOMImmunity(processes...)
	result, err := s.ask(job.MoveIn{Request: m.request(ctx, c), Processes: idsOf(processes), Enclose: true})
	result.Warnings = warnings
	return result, err
}

// stepWithoutCommand starts a step that processes can be moved into. If a step of that name
// exists and the request may share it, it returns that step instead.
func (r *runner) stepWithoutCommand(request *startRequest) (s *step, warnings []string, err error) {
	result, err := r.m.startOnce(request, func(s *step) (api.Result, error) { return r.addStep(request, s) })
	r.m.mu.Lock()
	s = r.steps[request.spec.Name]
	r.m.mu.Unlock()
	switch {
	case err == nil && (s == nil || s.key != result.Record.Key):
		return nil, nil, api.Errorf(api.WrongState, "%s has ended, or the key is another step's; try again with a new key", result.Record.ID)
	case err == nil:
		return s, result.Warnings, nil
	case s == nil || !s.view().Started || (request.supervisor != nil && api.CodeOf(err) != api.Exists):
		return nil, nil, err
	}
	// Adopted logins and a supervisor share the extern step, whichever of them has created it.
	ours, theirs := request.supervisor, s.view().Supervisor
	if ours == nil || (theirs == nil && request.spec.Name == api.ExternStep) || (theirs != nil && *theirs == *ours) {
		return s, nil, nil
	}
	return nil, nil, err
}
