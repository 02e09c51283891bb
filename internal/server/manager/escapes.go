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

// flushTimeout bounds how long the moves of one job's processes can delay the end of another
// job.
const flushTimeout = 2 * time.Second

// openEscapes opens the kernel's watch for escapes. It must be called before any job is
// recovered or started. Without the watch, records say that escapes are unknown.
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

// watchEscapes begins to report escapes. It must be called after recovery, so that a move that
// happened while no manager ran finds its step.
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

// searchScope is the fallback for a manager that cannot use the kernel's watch, for example
// because it is not root. It searches a new systemd scope for a step's tasks, and for processes
// whose parent is in a step. That finds tmux and podman, but misses any process that exits
// quickly.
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
	parent, _ := locate(process.Parent) // A parent that has exited is in no step.
	around := m.stepAround(parent)
	// An adopted process leaves its earlier children outside the step, and they have not
	// escaped. So ignore steps without tasks.
	if around == nil || len(around.view().Tasks) == 0 {
		return nil
	}
	return around
}

// closeEscapes unpins the watch's eBPF programs when the manager stops with no live step.
func (m *Manager) closeEscapes() {
	if m.escapes != nil && m.Counts().Steps == 0 {
		_ = escape.Unpin() // Programs that stay loaded do no harm.
	}
}

// followProcess enters a process of a step in the kernel's table, so that the process and all
// its future descendants are watched for escapes.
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

// followAll enters all of a step's processes in the kernel's table. It is for a recovered step
// that has run without a watch.
func (s *step) followAll() {
	pids, _ := s.members().Procs() // The record already says that escapes are unknown.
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
	// Ignore the other hierarchies of cgroup v1, in which systemd itself moves a job's
	// processes.
	matters := hierarchy == "" || slices.ContainsFunc(strings.Split(hierarchy, ","), func(name string) bool { return name == "name=systemd" || name == "memory" })
	if _, used := site.Job[hierarchy]; !used || !matters {
		return
	}
	if move.Path == "" {
		at, _ := migrate.Locate(move.PID)
		if move.Path = at[hierarchy]; move.Path == "" {
			return // The process has exited, and its cgroup can no longer be read.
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

// flushMoves waits until the job has been told of every move so far. It returns false if a move
// may have been missed.
func (s *step) flushMoves() bool {
	ctx, cancel := context.WithTimeout(s.life, flushTimeout)
	defer cancel()
	return s.m.escapes != nil && s.m.escapes.Flush(ctx) == nil && !s.m.escapes.LostSince(s.view().Began)
}

// endsEscaped reports whether the step's end also kills the processes that have left it.
func (s *step) endsEscaped() bool {
	return s.m.escapes != nil && limits.EndsEscaped(s.view().Record.Limits)
}

// killEscaped kills all descendants of the step's tasks, whichever cgroup they are in, and
// waits until they have exited.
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
