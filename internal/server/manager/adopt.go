package manager

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"

	"github.com/stepmgr/stepmgr/api"
)

// Adopt moves a running process into a step, or into a job's extern step. The
// process keeps its parent, and leaves its existing children behind.
func (m *Manager) Adopt(c Caller, target api.Target, pid int) (api.Record, error) {
	ctx, cancel := m.startContext()
	defer cancel()
	s, wholeJob, err := m.liveTarget(ctx, c, externAsJob(target))
	if err != nil {
		return api.Record{}, err
	}
	process, _, err := m.claim(c, s.job, pid)
	if err != nil {
		return api.Record{}, err
	}
	defer process.Close()
	origin, err := locate(pid)
	if err != nil {
		return api.Record{}, err
	}
	m.mu.Lock()
	around := m.stepAround(origin)
	m.mu.Unlock()
	if around != nil {
		// A repeated request, or a login's child; moving it would free it from its step's limits.
		if around == s || wholeJob {
			return m.result(around).Record, nil
		}
		return api.Record{}, api.Errorf(api.WrongState, "process %d is already in step %s, and stays there", pid, around.Record.ID)
	}
	if wholeJob {
		if s, err = m.externStep(ctx, c, s.job); err != nil {
			return api.Record{}, err
		}
	}

	done, err := m.openForMoves(s)
	if err != nil {
		return api.Record{}, err
	}
	defer done()
	if err := m.move(ctx, s, process); err != nil {
		// With several hierarchies it may have got halfway.
		maps.DeleteFunc(origin.at, func(key, _ string) bool { return s.payload.Location()[key] == "" })
		if !process.Exited() {
			_ = m.placer.Node.Group(origin.at).Add(pid)
		}
		return api.Record{}, err
	}
	s.log.Info(fmt.Sprintf("adopted process %d", pid))
	return m.result(s).Record, nil
}

// externAsJob lets "JOB.extern" mean the step that is made on first use.
func externAsJob(target api.Target) api.Target {
	if job, name, err := api.SplitID(target.ID); err == nil && name == api.ExternStep {
		target.ID = job
	}
	return target
}

func (m *Manager) externStep(ctx context.Context, c Caller, j *job) (*step, error) {
	o := order{caller: c, spec: api.StepSpec{Key: rand.Text(), Name: api.ExternStep}}
	_, err := m.startStep(ctx, o, j)
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := j.steps[api.ExternStep]; s != nil && s.visible() {
		return s, nil
	}
	return nil, cmp.Or(err, j.main.takesProcesses(), api.Errorf(api.WrongState, "the extern step was ended as it started; try again"))
}
