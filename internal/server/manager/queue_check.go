package manager

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/queue"
	"github.com/stepmgr/stepmgr/internal/core/resources"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
	"github.com/stepmgr/stepmgr/migrate"
)

// checkQueuedJob refuses a job that could never start.
func (m *Manager) checkQueuedJob(ctx context.Context, c Caller, s *queue.Submission, spec api.StepSpec) (resources.Request, error) {
	resolved, err := m.resolveLimits(ctx, c, nil, s.Owner, spec.Limits, resources.NewJob, spec.BestEffort)
	if err == nil {
		err = m.refresh(ctx, s.Owner)
	}
	if err != nil {
		return resolved, err
	}
	m.mu.Lock()
	err = m.queue.CheckFit(s, s.Parts[0].Limits)
	m.mu.Unlock()
	if err == nil && !spec.BestEffort && !m.placer.System {
		err = m.checkEnforceable(resolved, spec.BestEffortFor)
	}
	return resolved, err
}

// checkEnforceable refuses a limit that a user's own manager is sure to refuse when the job
// starts, so that the user hears of it before the job waits.
func (m *Manager) checkEnforceable(request resources.Request, bestEffortFor []string) error {
	refuse := func(flag, why string) error {
		return api.Errorf(api.Unenforceable, "--%s cannot be enforced by a manager of your own, because %s; to queue for it all the same, pass --best-effort or set queue.best_effort in your configuration", flag, why)
	}
	if request.Limits.Gres != nil && len(request.Node.Pool.Denied(nil)) > 0 && !slices.Contains(bestEffortFor, job.GresFlag) {
		return refuse(job.GresFlag, "only root can deny devices")
	}
	if inForce := limits.Effective(request.Limits, request.Limits); limits.On(inForce.PrivateTmp) {
		if flag := limits.ContainmentFlag(inForce); !slices.Contains(bestEffortFor, flag) {
			return refuse(flag, "only root can make mounts")
		}
	}
	own, _ := migrate.Locate(os.Getpid()) // If this fails, the start makes the check.
	delegated := migrate.Location{}
	for key, path := range own {
		if service := fmt.Sprintf("/user@%d.service", os.Geteuid()); strings.Contains(path, service) {
			delegated[key] = path[:strings.Index(path, service)+len(service)]
		}
	}
	// On cgroup v1, systemd also makes the user's cgroup in hierarchies that it does not
	// delegate, so keep only the writable ones.
	if writable, err := m.placer.Node.Writable(delegated); err == nil && m.Settings().Placement != config.PlacementDirect {
		delegated = writable
	}
	asked := limits.Merge(api.Limits{}, request.Asked)
	for _, r := range cgroup.Resources() {
		wanted := (limits.Kernel(asked).Has(r) || (r == cgroup.CPUs && asked.CPUs != nil)) && !slices.Contains(bestEffortFor, limits.Flag(asked, r))
		if wanted && len(delegated) > 0 && r != cgroup.Swap && !m.placer.Node.Group(delegated).Controls(r) {
			return refuse(limits.Flag(asked, r), "systemd does not delegate its controller to you")
		}
	}
	return nil
}
