package placement

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"sync"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/migrate"
	"github.com/stepmgr/stepmgr/scope"
)

// A Placer makes and removes sites.
type Placer struct {
	Node *migrate.Node
	// Systemd is nil where there is none.
	Systemd *scope.Conn
	// System is false for a user's own manager.
	System bool
	// CapFile notes the cap that CapMemory has set, for as long as systemd keeps that.
	CapFile string

	capping sync.Mutex
}

// PlanJob chooses the site of a new job, whose creator is at the given location.
func (p *Placer) PlanJob(id string, creator migrate.Location, placement string) (Site, error) {
	site := Site{Slice: scope.Name("slice", prefix, id), Scope: scope.Name("scope", prefix, id)}
	if placement == config.PlacementSystemd && p.Systemd == nil {
		return Site{}, cannotPlace(errors.New("the configuration says \"placement: systemd\", but no systemd is running; set it to auto"))
	}
	if p.Systemd != nil && placement != config.PlacementDirect {
		site.Systemd = true
		if p.System {
			site.Root = p.Node.BesideSystemd()
		}
		return site, nil
	}
	creator = maps.Clone(creator)
	for key, own := range creator {
		if path.Base(own) == VacatedLeaf {
			creator[key] = path.Dir(own)
		}
	}
	var err error
	if site.Root, err = p.Node.Writable(creator); err != nil {
		if !p.System {
			err = fmt.Errorf("%w; or get a systemd of your own, by logging in through ssh or with \"loginctl enable-linger\"", err)
		}
		return Site{}, cannotPlace(err)
	}
	return site, nil
}

// A Request is what it takes to open a site.
type Request struct {
	JobID, StepID string
	// Anchor is the pid of the process that will hold the scope open.
	Anchor int
	// JobLimits are asked of systemd for a new job. Confirm them with EnforceJobLimit.
	JobLimits   cgroup.Limits
	StopTimeout time.Duration
	// Vacate allows moving processes out of the way under direct placement.
	Vacate bool
}

// Open makes the step's scope, and for a main step the job's slice. It puts the
// anchor in its leaf, makes an empty payload and returns the completed site.
func (p *Placer) Open(ctx context.Context, site Site, request Request) (Site, error) {
	site, err := p.makeSite(ctx, site, request)
	if err != nil {
		return site, p.blameMemory(site, request.JobID, err)
	}
	// On cgroup v1, systemd goes on without a hierarchy in which mkdir failed.
	if site.Systemd && site.isMain() && !p.Node.Group(site.Job).Controls(cgroup.Memory) {
		if s, found := p.findShortage(p.payer(site)); found {
			return site, s.refusal(site, request.JobID)
		}
	}
	return site, nil
}

func (p *Placer) makeSite(ctx context.Context, site Site, request Request) (Site, error) {
	job := site.Root.Child(site.Slice)
	if site.Systemd {
		made, err := p.startUnits(ctx, site, request)
		if err != nil {
			return site, err
		}
		maps.Copy(job, made)
	}
	if site.isMain() {
		site.Job = job
		if err := p.makeJob(site, request.Vacate); err != nil {
			return site, err
		}
	}
	scopeGroup := p.Node.Group(site.Job.Child(site.Scope))
	anchor := p.Node.Group(scopeGroup.Location().Child(anchorLeaf))
	payload := p.Node.Group(site.Payload())
	for _, do := range []func() error{
		scopeGroup.Create,
		anchor.Create,
		func() error { return anchor.Add(request.Anchor) },
		scopeGroup.EnableControllers,
		payload.Create,
	} {
		if err := do(); err != nil {
			return site, fmt.Errorf("make the step's cgroups: %w", err)
		}
	}
	return site, nil
}

// startUnits returns the job's slice in the hierarchies where systemd made it.
func (p *Placer) startUnits(ctx context.Context, site Site, request Request) (migrate.Location, error) {
	unit := scope.Scope{
		Name:        site.Scope,
		Description: "stepmgr step " + request.StepID,
		Slice:       site.Slice,
		PID:         request.Anchor,
		Controllers: p.Node.SystemdControllers(),
		StopTimeout: request.StopTimeout,
	}
	var slice *scope.Slice
	if site.isMain() {
		slice = &scope.Slice{Name: site.Slice, Description: "stepmgr job " + request.JobID, Limits: request.JobLimits}
	} else {
		// Otherwise a step that joins a job which has just ended would get an
		// implicit slice without limits.
		unit.Requisite = site.jobScope()
	}
	switch err := p.Systemd.StartScope(ctx, unit, slice); {
	case errors.Is(err, scope.ErrExists):
		return nil, api.Errorf(api.Exists, "systemd already has a unit %s or %s that is not this job's; choose another id, or stop it with systemctl", site.Scope, site.Slice)
	case errors.Is(err, context.DeadlineExceeded):
		return nil, api.Errorf(api.TimedOut, "%v; check it with \"systemctl status\", or allow longer with timeouts.start", err)
	case err != nil:
		return nil, fmt.Errorf("%w; %w", err, errNotMade)
	}
	at, err := migrate.Locate(request.Anchor)
	if err != nil {
		return nil, fmt.Errorf("find the new scope: %w", err)
	}
	maps.DeleteFunc(at, func(_, own string) bool { return path.Base(own) != site.Scope })
	if at, err = p.Node.Writable(at); err != nil {
		return nil, cannotPlace(err)
	}
	return at.Parent(), nil
}

func (p *Placer) makeJob(site Site, vacate bool) error {
	if site.Systemd {
		return p.Node.Group(site.Root.Child(site.Slice)).Create()
	}
	root, job := p.Node.Group(site.Root), p.Node.Group(site.Job)
	if empty, _ := job.Empty(); !empty {
		return api.Errorf(api.Exists, "the cgroup %s holds processes that are not this job's; choose another id, or end them", site.Job.Path())
	}
	err := root.EnableControllers()
	if errors.Is(err, cgroup.ErrUnsupported) && vacate {
		if err = root.Vacate(VacatedLeaf); err == nil {
			err = root.EnableControllers()
		}
	}
	// Without controllers a job can still be tracked and killed. Each limit is
	// refused when its turn comes.
	if err != nil && !errors.Is(err, cgroup.ErrUnsupported) {
		return cannotPlace(err)
	}
	if err := job.Create(); err != nil {
		return cannotPlace(err)
	}
	return job.EnableControllers()
}

// Add moves a process into the step's payload.
func (p *Placer) Add(ctx context.Context, site Site, pid int) error {
	if site.Systemd && p.System && len(p.Node.SystemdControllers()) > 0 {
		// systemd pulls a unit's processes back into these hierarchies whenever it
		// rearranges them, so only it can take one away without a race. If it will
		// not, the move below is all that can be done, and is checked.
		_ = p.Systemd.Attach(ctx, site.Scope, "/"+payloadLeaf, pid)
	}
	err := p.Node.Group(site.Payload()).Add(pid)
	if site.Systemd && !p.System && errors.Is(err, fs.ErrPermission) {
		// Only systemd may take a process out of a login session.
		return p.Systemd.Attach(ctx, site.Scope, "/"+payloadLeaf, pid)
	}
	return err
}
