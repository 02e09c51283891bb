package manager

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/internal/node/users"
	"github.com/stepmgr/stepmgr/migrate"
)

// A Caller is who asks, as the kernel or the bus reports it.
type Caller struct {
	UID uint32
	// PID is needed only to start a job or step.
	PID int
	// Groups is nil if the transport does not report them.
	Groups []uint32
}

func (c Caller) root() bool { return c.UID == 0 }

func (c Caller) is(uid uint32) bool { return c.root() || c.UID == uid }

// mayUse refuses anyone but the job's owner and root.
func (c Caller) mayUse(record api.Record) error {
	if c.is(record.UID) {
		return nil
	}
	return api.Errorf(api.AccessDenied, "job %s belongs to user %d; ask its owner or root", record.Job, record.UID)
}

// mayControl refuses anyone but whoever set the step's limits, and root. m.mu must be held.
func (c Caller) mayControl(s *step, action string) error {
	if c.is(s.Controller) {
		return nil
	}
	return api.Errorf(api.AccessDenied, "user %d set the limits of %s; only that user or root may %s", s.Controller, s.Record.ID, action)
}

// redact takes from a record what only the owner and root may read.
func (c Caller) redact(record api.Record) api.Record {
	if c.is(record.UID) {
		return record
	}
	record.Command, record.Error, record.StragglerSample = nil, nil, nil
	if record.Stuck != nil {
		record.Stuck = &api.StuckReport{Since: record.Stuck.Since, Step: record.Stuck.Step}
	}
	if record.OOM != nil {
		oom := *record.OOM
		oom.Victims, record.OOM = nil, &oom
	}
	return record
}

// mayCreate lets root and the configured group into the system's manager, and
// only its user into any other.
func (m *Manager) mayCreate(ctx context.Context, c Caller) error {
	if c.UID == uint32(os.Geteuid()) {
		return nil
	} else if !m.placer.System {
		return api.Errorf(api.AccessDenied, "this is the manager of user %d; use your own", os.Geteuid())
	}
	group := m.Settings().Group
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

// whereabouts is where a process is, read from its cgroups and never from its environment.
type whereabouts struct {
	at migrate.Location
	placement.Enclosure
}

func locate(pid int) (whereabouts, error) {
	at, err := migrate.Locate(pid)
	if err != nil {
		return whereabouts{}, api.Errorf(api.NoSuchProcess, "process %d cannot be found; it has exited, or is in another PID namespace", pid)
	}
	return whereabouts{at, placement.Enclosing(at)}, nil
}

// stepAround returns our own step that a process is in, if any. m.mu must be held.
func (m *Manager) stepAround(w whereabouts) *step {
	if s := m.scopes[w.Scope]; s != nil && s.Site.Job.Path() == w.Path {
		return s
	}
	return nil
}

// mayEnter refuses to take a process, or its children, out of the job that it is
// in. destination is the cgroup that they would go to, or one above it.
func (w whereabouts) mayEnter(destination migrate.Location) error {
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
		return api.Errorf(api.AccessDenied, "the process is inside a Slurm job (%s), and stepmgr takes nothing out of a job; use srun there", w.Path)
	}
	return api.Errorf(api.AccessDenied, "the process is inside another job (%s), and stepmgr takes nothing out of a job; do this from outside", w.Path)
}
