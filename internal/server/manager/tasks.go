package manager

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
	"github.com/stepmgr/stepmgr/internal/node/users"
)

// taskEnvironment is what a step adds to its tasks' environment.
func taskEnvironment(record api.Record) []string {
	devices := gres.Environment(record.Gres, !slices.Contains(record.Unenforced, gresFlag))
	return append(devices, "STEPMGR_JOB_ID="+record.Job, "STEPMGR_STEP_ID="+record.ID)
}

// taskSpec describes the tasks that the anchor is to fork: none, unless the step
// is detached. They run as the job's owner.
func (m *Manager) taskSpec(ctx context.Context, s *step, o order) (hold.Spec, error) {
	if !o.detached() {
		return hold.Spec{}, nil
	}
	record := m.snapshot(s).Record
	detach := &hold.Detach{
		UID:    record.UID,
		Umask:  *cmp.Or(o.spec.Umask, new(uint32(0o022))),
		Dir:    cmp.Or(string(o.spec.Directory), "/"),
		Stdout: cmp.Or(string(o.spec.Stdout), os.DevNull),
		Stderr: string(o.spec.Stderr),
	}
	if filepath.Clean(detach.Stderr) == filepath.Clean(detach.Stdout) {
		detach.Stderr = ""
	}
	// One user's environment, secrets and all, is not for another's process.
	env := texts(o.spec.CallerEnvironment)
	if o.caller.UID != record.UID {
		env = nil
	}
	if env == nil || m.placer.System {
		account, err := m.logins.Lookup(ctx, record.UID)
		if err != nil {
			return hold.Spec{}, err
		}
		detach.SetIDs, detach.GID, detach.Groups = m.placer.System, account.GID, account.GIDs
		if env == nil {
			env = []string{"HOME=" + account.Home, "USER=" + account.Name, "LOGNAME=" + account.Name, "SHELL=" + account.Shell, "PATH=" + users.LoginPath}
		}
	}
	m.mu.Lock()
	added := taskEnvironment(s.Record)
	m.mu.Unlock()
	return hold.Spec{
		Tasks:  o.tasks(),
		Argv:   texts(o.spec.Command),
		Env:    lastOfEachName(slices.Concat(env, texts(o.spec.Environment), added)),
		Detach: detach,
	}, nil
}

func texts(raw []api.Text) []string {
	var converted []string
	for _, text := range raw {
		converted = append(converted, string(text))
	}
	return converted
}

func lastOfEachName(env []string) []string {
	place := map[string]int{}
	var unique []string
	for _, entry := range env {
		name, _, _ := strings.Cut(entry, "=")
		if at, seen := place[name]; seen {
			unique[at] = entry
		} else {
			place[name], unique = len(unique), append(unique, entry)
		}
	}
	return unique
}

// killTasks reaches the tasks wherever they are: before they are placed, or
// after root has moved them out of the payload.
func (m *Manager) killTasks(s *step) {
	for _, task := range s.tasks {
		if err := task.Signal(unix.SIGKILL); err != nil {
			s.log.Warn("cannot kill a task", "error", err)
		}
	}
}

func (s *step) tasksHaveExited() bool {
	for _, task := range s.tasks {
		if !task.Exited() {
			return false
		}
	}
	return len(s.tasks) > 0
}

// readStatuses takes the exit statuses from the tasks' zombies, which neither an
// anchor nor "stepmgr run" reaps. It is false if any cannot be read.
func (m *Manager) readStatuses(s *step) bool {
	if m.snapshot(s).Statuses != nil {
		return true
	}
	statuses := make([]uint32, len(s.tasks))
	for i, task := range s.tasks {
		status, known := task.ExitStatus()
		if !known {
			return false
		}
		statuses[i] = uint32(status)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	s.Statuses = statuses
	return true
}

// Exited takes the exit statuses of an attached step from its tasks' parent, for
// when the kernel hides them from the manager. It is believed about nothing else.
func (m *Manager) Exited(c Caller, key string, statuses []uint32) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.steps[key]
	switch {
	case s == nil || s.Statuses != nil || s.Record.Ended != nil:
		return nil
	case s.Client == nil || s.Client.PID != c.PID || s.Requester != c.UID:
		return api.Errorf(api.AccessDenied, "only the process that runs a step may report its exit")
	case len(statuses) != len(s.Tasks):
		return api.Errorf(api.InvalidArgument, "%d statuses for %d tasks", len(statuses), len(s.Tasks))
	}
	s.Statuses = statuses
	m.save(s)
	return nil
}
