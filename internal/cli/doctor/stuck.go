package doctor

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/migrate"
)

func checkStuck(ctx context.Context, s subject) (o outcome) {
	p := paths.Own()
	state, err := readSaved(p)
	if err != nil {
		return failure(err)
	}
	var stuck []api.Record
	for _, step := range state.steps {
		// The saved state alone is not enough. The processes may have died while no
		// manager was running, and a main step is also marked as stuck when it only waits
		// for another step that is stuck.
		if step.Record.State == api.Stuck && occupied(s.layout, step.Site.Payload()) {
			stuck = append(stuck, step.Record)
		}
	}
	if !p.System {
		others, err := stuckInSystemManager(ctx)
		if stuck = append(stuck, others...); err != nil {
			o.add(NotRoot, "the system's manager does not answer, and only root may read its saved steps", "sudo stepmgr doctor")
		}
	}
	for _, record := range stuck {
		o.add(StepStuck, describeStuck(record), shell("stepmgr", "why", record.ID))
	}
	o.summary = quantity.FormatCount(len(stuck), "stuck step")
	return o
}

func stuckInSystemManager(ctx context.Context) ([]api.Record, error) {
	if _, err := os.Stat(paths.System().Runtime); err != nil {
		return nil, nil // No system manager has run since the boot.
	} else if !listening(client.SystemSocket) {
		return nil, os.ErrNotExist
	}
	ctx, cancel := context.WithTimeout(ctx, checkDeadline/2)
	defer cancel()
	return client.System().List(ctx, api.Filter{States: []api.State{api.Stuck}})
}

func describeStuck(r api.Record) string {
	text := fmt.Sprintf("step %s of user %d is stuck", r.ID, r.UID)
	if r.Stuck == nil {
		return text
	}
	return text + " since " + r.Stuck.Since.Format(time.RFC3339) + describeSurvivors(r.Stuck.Tasks)
}

// describeSurvivors returns a clause about the first of the tasks, to be appended to a sentence.
func describeSurvivors(tasks []api.StuckTask) string {
	if len(tasks) == 0 {
		return ""
	}
	text := fmt.Sprintf(": process %d", tasks[0].PID)
	if tasks[0].Comm != nil {
		text += " (" + *tasks[0].Comm + ")"
	}
	text += " survives SIGKILL"
	if tasks[0].Mount != nil {
		text += ", blocked on " + *tasks[0].Mount
	}
	return text
}

func occupied(layout migrate.Layout, at migrate.Location) bool {
	return slices.ContainsFunc(layout.Hierarchies, func(h migrate.Hierarchy) bool {
		path, member := at[h.Key()]
		dir, _, visible := h.Resolve(path)
		return member && (!visible || populated(dir))
	})
}

// populated reports whether a cgroup or its descendants hold a task, even a task of
// another PID namespace. It returns true if it cannot tell.
func populated(dir cgroup.Dir) bool {
	if events, err := dir.Counters("cgroup.events"); err == nil {
		return events["populated"] != 0
	}
	occupied := false
	err := dir.Walk(func(dir cgroup.Dir) error {
		tasks, err := dir.Read("tasks")
		occupied = occupied || tasks != "" || err != nil && !cgroup.Gone(err)
		return nil
	})
	return occupied || err != nil
}
