package manager

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
	"github.com/stepmgr/stepmgr/internal/node/store"
)

// An order is a checked request for a job or a step.
type order struct {
	caller Caller
	where  whereabouts
	// spec has no command for a job without one, and for the extern step.
	spec  api.StepSpec
	owner uint32
	// terms replace spec.Limits once the owner is known.
	terms terms
}

func (o order) tasks() int {
	if len(o.spec.Command) == 0 {
		return 0
	}
	return cmp.Or(len(o.spec.Held), o.spec.Tasks, 1)
}

func (o order) detached() bool { return o.tasks() > 0 && len(o.spec.Held) == 0 }

// A clash says that another step has the key or the id that an order wants.
type clash struct {
	holder *step
	// same means that the holder comes from the same request, sent before.
	same bool
}

func (c clash) Error() string { return c.holder.Record.ID + " is in the way" }

// admitJob reserves a job's id. The error may be a clash.
func (m *Manager) admitJob(o order) (*step, error) {
	id := o.spec.NewJobID
	if id == "" {
		var err error
		if id, err = m.numberJob(); err != nil {
			return nil, err
		}
	}
	settings := m.Settings()
	site, err := m.placer.PlanJob(id, o.where.at, settings.Placement)
	if err != nil {
		return nil, err
	}
	if m.placer.For(site).Traits(site).OutsideCreator {
		err = o.where.mayEnter(nil)
	}
	own := limits.Merge(api.Limits{
		GraceUSec:      quantity.USec(settings.Grace),
		StuckAfterUSec: quantity.USec(settings.StuckAfter),
		OOMKillStep:    new(false),
	}, o.terms.request)
	own = o.terms.capped(own, site)
	if err = cmp.Or(err, limits.Consistent(limits.Effective(own, own), o.tasks())); err != nil {
		return nil, err
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	var holder *step
	if j := m.jobs[id]; j != nil {
		holder = j.main
	}
	saved := m.draft(o, id, api.MainStep)
	saved.JobKey, saved.Own, saved.Site = saved.Record.Key, own, site
	return m.enrol(saved, o, nil, holder)
}

// numberJob skips the numbers that callers have chosen as ids.
func (m *Manager) numberJob() (string, error) {
	for {
		number, err := m.store.NextJobNumber(m.life)
		if err != nil {
			return "", err
		}
		id := strconv.FormatUint(number, 10)
		if !m.placer.System {
			return "u" + id, nil
		}
		m.mu.Lock()
		_, live := m.jobs[id]
		m.mu.Unlock()
		// An unreadable history must not keep jobs from starting.
		if past, _ := m.store.Job(m.life, id); !live && past == nil {
			return id, nil
		}
	}
}

// admitStep reserves a step's name in a job. The error may be a clash.
func (m *Manager) admitStep(o order, j *job) (*step, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	main := j.main
	if holder := m.steps[o.spec.Key]; holder != nil {
		return nil, clash{holder, true}
	}
	own := limits.Merge(api.Limits{}, o.terms.request)
	err := cmp.Or(
		main.takesProcesses(),
		o.where.mayEnter(main.Site.Job),
		limits.Within(o.terms.asked, main.Own),
		limits.Consistent(limits.Effective(own, main.Own), o.tasks()))
	if err != nil {
		return nil, err
	}
	name := cmp.Or(o.spec.Name, j.nextStepName())
	o.owner = main.Record.UID
	saved := m.draft(o, main.Record.Job, name)
	saved.JobKey, saved.Own, saved.Site = main.JobKey, own, main.Site.ForStep(main.Record.Job, name)
	if slices.Contains(main.Record.Unenforced, gresFlag) {
		saved.Record.Unenforced = []string{gresFlag}
	}
	s, err := m.enrol(saved, o, j, j.steps[name])
	if err == nil && o.spec.Name == "" {
		s.brisk = j.notePace(o) && m.permanent && s.Site.Systemd
		main.NextStep++
	}
	return s, err
}

// takesProcesses refuses a step, or a job, that is suspended or ending. m.mu must be held.
func (s *step) takesProcesses() error {
	switch name := s.name(); {
	case !s.active():
		return api.Errorf(api.WrongState, "%s is ending and takes nothing new; start another job", name)
	case s.Record.State == api.Suspended || s.SuspendedBy != nil:
		return api.Errorf(api.WrongState, "%s is suspended and takes nothing new; run \"stepmgr resume %s\" first", name, name)
	}
	return nil
}

// draft makes the state of a new step.
func (m *Manager) draft(o order, jobID, name string) store.Step {
	return store.Step{
		BootID:     m.bootID,
		Phase:      store.Starting,
		Requester:  o.caller.UID,
		Controller: o.caller.UID,
		Record: api.Record{
			ID:         jobID + "." + name,
			Job:        jobID,
			Step:       name,
			Key:        o.spec.Key,
			UID:        o.owner,
			Command:    recordedCommand(o.spec.Command),
			Detached:   o.detached(),
			Pids:       []int{},
			State:      api.Running,
			Started:    wallClock(),
			Gres:       []api.Resource{},
			Unenforced: []string{},
			Mode:       m.Mode(),
		},
	}
}

// enrol registers a new step unless holder has its id and is no spare. m.mu must be held.
func (m *Manager) enrol(saved store.Step, o order, j *job, holder *step) (*step, error) {
	inherits := m.claimSpare(holder, o, saved.Own)
	switch owner := saved.Record.UID; {
	case m.steps[saved.Record.Key] != nil:
		return nil, clash{m.steps[saved.Record.Key], true}
	case holder != nil && !inherits:
		return nil, clash{holder, false}
	case m.stepsOf[owner] >= m.config.StepsPerUser:
		return nil, api.Errorf(api.TooMany, "user %d already has %d live steps; wait for some to end, or raise per_user.steps in the configuration", owner, m.stepsOf[owner])
	}
	if err := m.allocate(o.terms, &saved, j); err != nil {
		return nil, err
	}
	saved.Record.Placement = saved.Site.Placement()
	saved.Record.Unit = m.placer.For(saved.Site).Traits(saved.Site).Unit
	var s *step
	if inherits {
		s = m.inherit(saved, holder)
	} else {
		s = m.newStep(saved)
	}
	m.register(s, j)
	return s, nil
}

// outwait waits for the holder of a clash to start or to go. It returns the
// holder if that is live, and nil once the way is clear.
func (m *Manager) outwait(ctx context.Context, c clash) (*step, error) {
	holder, live := c.holder, false
	err := m.await(ctx, holder, func() bool {
		live = holder.settled && holder.startError == nil && (c.same || !holder.Announced)
		return live || holder.gone || holder.claimable()
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, api.Errorf(api.TimedOut, "the last %s is still being removed, and systemd does not answer; choose another id", holder.Record.ID)
	} else if !live {
		return nil, err
	}
	return holder, nil
}

// recordedCommand bounds what one step adds to the state and the history.
func recordedCommand(command []api.Text) []string {
	room := 32 << 10
	var recorded []string
	for _, arg := range command {
		if len(arg) >= room {
			return append(recorded, strings.ToValidUTF8(string(arg[:room]), "\uFFFD")+"…")
		}
		recorded = append(recorded, strings.ToValidUTF8(string(arg), "\uFFFD"))
		room -= len(arg) + 1
	}
	return recorded
}
