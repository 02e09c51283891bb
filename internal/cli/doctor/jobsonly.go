package doctor

import (
	"cmp"
	"context"

	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/node/jobsonly"
)

func checkJobsOnly(_ context.Context, s subject) (o outcome) {
	p := paths.Own()
	settings, err := config.Load(p.Config, false)
	if err != nil {
		o.summary = "not checked, since the configuration is bad"
		return o
	}
	wanted := jobsonly.Wanted(settings)
	if obstacle := jobsonly.FindObstacle(settings, p, s.layout); wanted && obstacle != nil {
		fix := "stepmgr migrate plan"
		if obstacle.Setting != "" {
			fix = changeSetting(cmp.Or(settings.Origins[obstacle.Setting], p.Config))
		}
		o.add(JobsOnlyImpossible, obstacle.String(), fix)
		return o
	}
	const reload = "systemctl reload-or-restart stepmgr.service"
	switch applied, err := jobsonly.Applied(settings, p, s.layout); {
	case err != nil:
		o.add(JobsOnlyNotApplied, "the device filters of jobs_only cannot be checked: "+err.Error(), "journalctl -u stepmgr.service --grep jobs_only")
	case !applied && wanted:
		o.add(JobsOnlyNotApplied, "the kernel's device filters differ from what jobs_only asks for, so users may be able to open the devices outside jobs", reload)
	case !applied:
		o.add(JobsOnlyNotApplied, "jobs_only is no longer set, but its device filters are still in force", reload)
	case wanted:
		o.summary = "the device filters are in force"
	default:
		o.summary = "no device is kept for jobs"
	}
	return o
}
