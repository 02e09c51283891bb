package jobsonly

import (
	"fmt"
	"slices"

	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/migrate"
)

// Wanted reports whether any entry of the pool has jobs_only.
func Wanted(settings config.Config) bool {
	return slices.ContainsFunc(settings.Gres, func(e gres.Entry) bool { return e.JobsOnly })
}

// An Obstacle is a reason why jobs_only cannot work.
type Obstacle struct {
	Cause, Remedy string
	// Setting is the key of the configuration that the remedy changes, if there is one.
	Setting string
}

func (o Obstacle) String() string {
	return fmt.Sprintf("jobs_only has no effect, and users can open the devices outside jobs, because %s; %s", o.Cause, o.Remedy)
}

// FindObstacle returns nil if jobs_only can work for the manager with these settings and paths.
func FindObstacle(settings config.Config, p paths.Paths, layout migrate.Layout) *Obstacle {
	_, hasV2 := layout.V2()
	switch {
	case !p.System:
		return &Obstacle{"a user's own manager cannot restrict other processes", "have root set it in " + paths.System().Config + ", and remove it here", "gres"}
	case !p.HasSystemd():
		return &Obstacle{"no systemd keeps logins apart from jobs here", "run the node under systemd, or remove jobs_only", "gres"}
	case !hasV2:
		return &Obstacle{"this node has only cgroup v1", `move it to cgroup v2, as "stepmgr migrate plan" describes`, ""}
	case settings.Placement == config.PlacementDirect:
		return &Obstacle{`"placement: direct" leaves each job inside the login that started it`, "set placement to auto", "placement"}
	}
	return nil
}
