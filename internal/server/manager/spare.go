package manager

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
	"github.com/stepmgr/stepmgr/internal/node/spawn/anchor"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
	"github.com/stepmgr/stepmgr/internal/node/store"
)

// spareLife is how closely a job's steps must follow each other to get a spare,
// and how long that waits for the next.
const spareLife = 5 * time.Second

// A spare is the open, empty site of a job's next numbered step, made in advance
// because systemd takes longer over a scope than all the rest of a start.
//
// It is a step that is starting and stays so, and is undone like any other if its
// job ends, the manager dies or nothing claims it.
type spare struct {
	// ready says that the site is open.
	ready bool
}

// canUseSpare excludes detached steps, whose anchor must be their tasks' parent.
func (o order) canUseSpare() bool { return len(o.spec.Held) > 0 && o.spec.Name == "" }

// notePace says whether a step that could use a spare follows closely on another. m.mu must be held.
func (j *job) notePace(o order) (brisk bool) {
	if !o.canUseSpare() {
		return false
	}
	last := j.lastNumbered
	j.lastNumbered = time.Now()
	return j.lastNumbered.Sub(last) < spareLife
}

// makeSpare opens a spare for a job, if it can use one, and keeps it until it is claimed or stale.
func (m *Manager) makeSpare(j *job) {
	s, err := m.openSpare(j)
	if s == nil {
		return
	}
	if err == nil {
		stale, cancel := context.WithTimeout(s.ending, spareLife)
		defer cancel()
		<-stale.Done()
	}
	m.mu.Lock()
	claimed := s.gone
	s.spare.ready = false
	m.mu.Unlock()
	if !claimed {
		m.undo(s, errors.New("the scope that was made in advance was not needed"))
	}
}

func (m *Manager) openSpare(j *job) (*step, error) {
	j.shape.RLock()
	defer j.shape.RUnlock()
	// No process may be OOM-killed for a step that nobody has asked for.
	if m.placer.ShortOfMemory(m.snapshot(j.main).Site) {
		return nil, nil
	}
	s := m.admitSpare(j)
	if s == nil {
		return nil, nil
	}
	ctx, cancel := m.startContext()
	defer cancel()
	a, err := m.launcher.Start(ctx, hold.Spec{})
	if err != nil {
		return s, err
	}
	defer a.Close()
	if err = m.saveIntent(s, order{}, a); err == nil {
		err = m.openSite(ctx, s, a)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	s.spare.ready = err == nil
	m.touch(s)
	return s, err
}

func (m *Manager) admitSpare(j *job) *step {
	m.mu.Lock()
	defer m.mu.Unlock()
	main := j.main
	name := j.nextStepName()
	// Under --pids each anchor takes a call to systemd of its own.
	if main.Own.Pids != nil || main.takesProcesses() != nil || j.steps[name] != nil {
		return nil
	}
	saved := m.draft(order{owner: main.Record.UID, spec: api.StepSpec{Key: rand.Text()}}, main.Record.Job, name)
	saved.JobKey, saved.Site = main.JobKey, main.Site.ForStep(main.Record.Job, name)
	s := m.newStep(saved)
	s.spare = &spare{}
	m.register(s, j)
	return s
}

// claimSpare reports whether the step with a new one's name is a spare that it
// can take over. One that will never fit is told to go. m.mu must be held.
func (m *Manager) claimSpare(holder *step, o order, own api.Limits) bool {
	if holder == nil || holder.spare == nil {
		return false
	}
	effective := limits.Effective(own, holder.job.main.Own)
	if ready := holder.spare.ready; !o.canUseSpare() || (ready && (holder.stopTimeout != stopTimeout(effective) || holder.anchor.Exited())) {
		m.endLocked(holder, ending{cause: api.EndCancel})
	}
	return holder.claimable()
}

// claimable reports whether s is a spare that is ready. m.mu must be held.
func (s *step) claimable() bool { return s.spare != nil && s.spare.ready && s.Record.Ending == nil }

// inherit hands a spare's site to the step that replaces it. m.mu must be held.
func (m *Manager) inherit(saved store.Step, old *step) *step {
	saved.Site, saved.Anchor, saved.Record.Cgroup = old.Site, old.Anchor, old.Record.Cgroup
	s := m.newStep(saved)
	s.anchor, s.payload, s.spareKey, old.anchor = old.anchor, old.payload, old.Record.Key, nil
	m.unregister(old)
	return s
}

// forgetSpare drops the state of the spare that a step has replaced, once the
// step's own covers its site.
func (m *Manager) forgetSpare(s *step) {
	if s.spareKey != "" {
		m.store.Forget(s.spareKey)
	}
}

// startAnchor starts a step's anchor, unless it has inherited one.
func (m *Manager) startAnchor(ctx context.Context, s *step, spec hold.Spec) (*anchor.Anchor, error) {
	if s.spareKey != "" {
		return &anchor.Anchor{Process: s.anchor}, nil
	}
	return m.launcher.Start(ctx, spec)
}
