package manager

import (
	"context"
	"errors"
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/internal/node/users"
	"github.com/stepmgr/stepmgr/migrate"
)

// mayCreate checks that a caller may create jobs. The system's manager admits root and the
// configured group. A user's own manager admits only that user.
func (m *Manager) mayCreate(ctx context.Context, c Caller) error {
	if c.UID == m.uid {
		return nil
	} else if !m.placer.System {
		return api.Errorf(api.AccessDenied, "this is the manager of user %d; use your own", m.uid)
	}
	group := m.settings.Load().Group
	gid, err := users.LookupGroup(ctx, group)
	groups := c.Groups
	if err == nil && groups == nil {
		var login users.Login
		login, err = m.logins.Lookup(ctx, c.UID)
		groups = login.GIDs
	}
	if err != nil && !errors.Is(err, users.ErrUnknown) {
		return err
	}
	if err != nil || !slices.Contains(groups, gid) {
		return api.Errorf(api.MayNotCreate, "only root and the group %s may create jobs in the system's manager; join it, or use \"stepmgr run\", which turns to a manager of your own", group)
	}
	return nil
}

// A callerCgroup says which job and step a process is in. That is read from the process's
// cgroups, and never from its environment.
type callerCgroup struct {
	at migrate.Location
	placement.Enclosure
}

func locate(pid int) (callerCgroup, error) {
	at, err := migrate.Locate(pid)
	if cgroup.Shortage(err) {
		return callerCgroup{}, err
	} else if err != nil {
		return callerCgroup{}, api.Errorf(api.NoSuchProcess, "process %d cannot be found; it has exited, or is in another PID namespace", pid)
	}
	return callerCgroup{at, placement.Enclosing(at)}, nil
}

// stepAround returns the step of this manager that a process is in, or nil.
func (m *Manager) stepAround(w callerCgroup) *step {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.scopes[w.Scope]; s != nil && s.site().Job.Path() == w.Path {
		return s
	}
	return nil
}

// mayEnter refuses to take a process, or its children, out of the job that it is in.
// destination is the cgroup that they would go to, or an ancestor of that cgroup.
func (w callerCgroup) mayEnter(destination migrate.Location) error {
	if w.Path == "" {
		return nil
	}
	for key, own := range w.at {
		around := migrate.Location{key: w.Path}
		if around.Contains(migrate.Location{key: own}) && around.Contains(destination) {
			return nil
		}
	}
	if w.Slurm {
		return api.Errorf(api.AccessDenied, "the process is inside a Slurm job (%s), and stepmgr takes nothing out of a job; use \"stepmgr run\" without --id and --job, which makes a step there", w.Path)
	}
	return api.Errorf(api.AccessDenied, "the process is inside another job (%s), and stepmgr takes nothing out of a job; do this from outside", w.Path)
}
