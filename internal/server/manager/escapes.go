package manager

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
	"github.com/stepmgr/stepmgr/internal/node/escape"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/migrate"
)

// flushPatience bounds how long one job's moves can hold up the end of another.
const flushPatience = 2 * time.Second

// openEscapes must come before any job. Without a watch, records say that nothing is known.
func (m *Manager) openEscapes() {
	if !m.placer.System {
		return
	}
	watch, err := escape.Open(m.bootID)
	if err != nil {
		m.log.Warn("a process that leaves its step will be noticed only if systemd gives it a new scope, and cannot be ended", "error", err)
		return
	}
	m.escapes, m.abilities.SeesEscapes = watch, true
}

// watchEscapes must come after recovery, so that each move of the meantime finds its step.
func (m *Manager) watchEscapes() {
	if m.escapes == nil {
		if m.placer.Systemd != nil {
			m.placer.Systemd.WatchScopes(m.searchScope)
		}
		return
	}
	keys := migrate.HierarchyKeys()
	go m.escapes.Run(func(move escape.Move) {
		m.mu.Lock()
		s := m.followed[move.Step]
		m.mu.Unlock()
		if key, known := keys[move.Hierarchy]; s != nil && known {
			s.noticeMove(key, move)
		}
	})
}

// searchScope stands in for the kernel's watch where that cannot be had, as without root. It
// looks in a new scope of systemd's for processes whose parent is in a step, or that are a
// step's tasks. That is how tmux and podman leave, but it misses any process that is quick to exit.
func (m *Manager) searchScope(path string) {
	at, _ := migrate.Locate(os.Getpid())
	for key := range at {
		at[key] = path
	}
	if placement.Enclosing(at).Path != "" {
		return
	}
	pids, _ := m.placer.Node.Group(at).Procs() // The scope may have gone already.
	for _, pid := range pids {
		stat, err := proc.ReadStat(pid)
		if s := m.stepThatForked(stat); err == nil && s != nil {
			s.post(job.Escaped{Escape: api.Escape{PID: pid, Comm: stat.Comm, Cgroup: path}})
		}
	}
}

func (m *Manager) stepThatForked(process proc.Stat) *step {
	for _, s := range m.started(m.steps) {
		if slices.Contains(s.view().Tasks, process.ID) {
			return s
		}
	}
	parent, _ := locate(process.Parent) // One that has gone is in no step.
	around := m.stepAround(parent)
	// An adopted process leaves its children where they are, and they have not left it.
	if around == nil || len(around.view().Tasks) == 0 {
		return nil
	}
	return around
}

// closeEscapes takes the watch out of the kernel when a manager stops with nothing left to watch.
func (m *Manager) closeEscapes() {
	if m.escapes != nil && m.Counts().Steps == 0 {
		_ = escape.Unpin() // Programs that stay have nothing to do.
	}
}

// followProcess has a process that is inside a step, and all that it will fork, count as that step's.
func (m *Manager) followProcess(process *proc.Handle, s *step) {
	pid := process.PID()
	if m.escapes == nil {
		return
	} else if err := m.escapes.Follow(pid, s.escapeID); err != nil {
		s.log().Warn("it will not be noticed if this process leaves the step", "pid", pid, "error", err)
	}
	// If it has begun to exit meanwhile, the kernel may never take it out of the table.
	if stat, err := process.Stat(); errors.Is(err, proc.ErrGone) || stat.Exiting {
		m.escapes.Forget(pid)
	}
}

// followAll is for a step that has run while nothing watched.
func (s *step) followAll() {
	pids, _ := s.members().Procs() // Its record already says that nothing is known.
	for _, pid := range pids {
		s.followPID(pid)
	}
}

func (s *step) followPID(pid int) {
	if process, _, err := proc.Pin(pid); err == nil {
		defer process.Close()
		s.m.followProcess(process, s)
	}
}

func (s *step) noticeMove(hierarchy string, move escape.Move) {
	site := s.site()
	// systemd moves a job's processes about in the other hierarchies of cgroup v1.
	matters := hierarchy == "" || slices.ContainsFunc(strings.Split(hierarchy, ","), func(name string) bool { return name == "name=systemd" || name == "memory" })
	if _, used := site.Job[hierarchy]; !used || !matters {
		return
	}
	if move.Path == "" {
		at, _ := migrate.Locate(move.PID)
		if move.Path = at[hierarchy]; move.Path == "" {
			return // It has already gone, and nothing tells where it was.
		}
	}
	to := migrate.Location{hierarchy: move.Path}
	in := func(place migrate.Location) bool { return migrate.Location{hierarchy: place[hierarchy]}.Contains(to) }
	switch {
	case in(site.Payload()):
	case in(site.Whole()):
		s.members().MarkSpread()
		cgroup.Notify(s.monitor.scopeChanged)
	case in(site.Job) && placement.Enclosing(to).Path == site.Job[hierarchy]:
		// It has become a task of another step of the job.
	default:
		s.post(job.Escaped{Escape: api.Escape{PID: move.PID, Comm: move.Comm, Cgroup: move.Path}})
	}
}

// flushMoves waits until the job has had every move so far. It is false if one may have been missed.
func (s *step) flushMoves() bool {
	ctx, cancel := context.WithTimeout(s.life, flushPatience)
	defer cancel()
	return s.m.escapes != nil && s.m.escapes.Flush(ctx) == nil && !s.m.escapes.LostSince(s.view().Began)
}

// endsEscaped reports whether the step's end reaches what has left it.
func (s *step) endsEscaped() bool {
	return s.m.escapes != nil && limits.EndsEscaped(s.view().Record.Limits)
}

// killEscaped kills all that descends from the step, wherever it is, and waits until it has exited.
func (s *step) killEscaped(ctx context.Context) error {
	list := func() ([]int, error) { return s.m.escapes.Processes(s.escapeID) }
	for {
		pids, err := list()
		if err != nil || len(pids) == 0 {
			return err
		} else if err := cgroup.SignalEach(list, unix.SIGKILL); err != nil {
			return err
		}
		for _, pid := range pids {
			if err := proc.AwaitExit(ctx, pid); err != nil {
				return err
			}
			s.m.escapes.Forget(pid)
		}
	}
}
