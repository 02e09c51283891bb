// Package inspect diagnoses Slurm's own steps from Slurm's cgroup trees and from /proc.
//
// It only reads. It never talks to slurmstepd, which may be the process that hangs. It
// never locks Slurm's directories, because that would delay the start and end of every
// step.
package inspect

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/evidence"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/migrate"
)

// A step looks faulty for a moment while it starts or ends, and there is no way to tell
// how long a fault has lasted. So a fault is reported only if every scan during the
// settling time shows it.
const (
	settling  = 5 * time.Second
	scanEvery = 500 * time.Millisecond
)

// A Fault is something wrong with a step.
type Fault string

// The faults.
const (
	StepdStopped Fault = "stepd-stopped"
	// StepdOutlived means that slurmstepd and the step's cgroups remain without tasks, in
	// a way that does not occur in a healthy step.
	StepdOutlived Fault = "stepd-outlived"
	// StepdMissing means that tasks remain without a slurmstepd.
	StepdMissing Fault = "stepd-missing"
	Unkillable   Fault = "unkillable"
	// Leaked means that only empty cgroups remain.
	Leaked Fault = "leaked"
)

// A Step describes one Slurm step on this node, or the cgroups of a job that has no steps.
type Step struct {
	ID
	// SLUID is set if the job's cgroup is named by a SLUID.
	SLUID   string   `json:"sluid,omitempty"`
	Cgroups []string `json:"cgroups"`
	Stepd   *Stepd   `json:"stepd"`
	// Pids are the step's processes, without slurmstepd.
	Pids []int `json:"pids"`
	// OOM is nil if the kernel does not count kills for the step.
	OOM    *api.OOM `json:"oom"`
	Faults []Fault  `json:"faults"`
	// Unkillable describes the tasks that survive SIGKILL.
	Unkillable []api.StuckTask `json:"unkillable"`

	occupied bool
	// survivors are the processes that are still there in spite of a SIGKILL.
	survivors []int
	// helpers counts what slurmstepd runs beside the tasks, such as a prolog or an epilog.
	helpers int
	// unstarted says that no task has run in the step yet.
	unstarted bool
	// stepdWait is read only if the step is empty.
	stepdWait wait
}

// Inspect describes the job or step that the argument only names, or all steps if it is
// the zero ID. It takes a few seconds if a step looks faulty.
func Inspect(ctx context.Context, layout migrate.Layout, only ID) ([]Step, error) {
	steps := scan(ctx, layout, only)
	for end := time.Now().Add(settling); time.Now().Before(end) && slices.ContainsFunc(steps, Step.faulty); {
		select {
		case <-time.After(scanEvery):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		steps = confirm(steps, scan(ctx, layout, only))
	}
	gathering, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	for i, step := range steps {
		if slices.Contains(step.Faults, Unkillable) {
			steps[i].Unkillable = evidence.Gather(gathering, step.survivors)
		}
	}
	return steps, nil
}

func (s Step) faulty() bool { return len(s.Faults) > 0 }

// confirm returns the steps of the later scan, and keeps only the faults that the earlier
// scan showed too.
func confirm(earlier, later []Step) []Step {
	before := map[ID]Step{}
	for _, step := range earlier {
		before[step.ID] = step
	}
	for i, step := range later {
		was := before[step.ID]
		later[i].survivors = slices.DeleteFunc(step.survivors, func(pid int) bool { return !slices.Contains(was.survivors, pid) })
		later[i].Faults = slices.DeleteFunc(step.Faults, func(fault Fault) bool {
			return !slices.Contains(was.Faults, fault) || fault == Unkillable && len(later[i].survivors) == 0
		})
	}
	return later
}

func scan(ctx context.Context, layout migrate.Layout, only ID) []Step {
	places, stepds := findPlaces(layout), findStepds(ctx)
	steps, supervised := map[ID]Step{}, map[string]bool{}
	for id, at := range places {
		step := readStep(id, at, stepds)
		steps[step.ID] = step
	}
	for _, stepd := range stepds {
		step, found := steps[stepd.id]
		if !found {
			step = readStep(stepd.id, nil, nil)
		}
		if step.Stepd = &stepd; step.empty() {
			step.stepdWait = readWait(stepd.PID)
		}
		steps[stepd.id], supervised[stepd.id.Job] = step, true
	}
	selected := []Step{}
	for _, id := range slices.SortedFunc(maps.Keys(steps), ID.compare) {
		step := steps[id]
		// A job's own cgroup is in use while any of its steps has a slurmstepd.
		if step.selectedBy(only) && (id.Step != "" || !supervised[id.Job]) {
			step.Faults = step.faults(seesAllProcesses())
			selected = append(selected, step)
		}
	}
	return selected
}

func (s Step) selectedBy(only ID) bool {
	return only.Job == "" || (only.Job == s.Job || only.Job == s.SLUID) && (only.Step == "" || only.Step == s.Step)
}

func readStep(id ID, places []place, stepds []Stepd) Step {
	step := Step{ID: id, Cgroups: []string{}, Pids: []int{}, OOM: readOOM(places), Unkillable: []api.StuckTask{}}
	if isSLUID(id.Job) {
		step.SLUID = id.Job
	}
	step.unstarted = slices.ContainsFunc(places, place.unstarted)
	var helpers []int
	for _, p := range places {
		step.Cgroups = append(step.Cgroups, string(p.dir))
		// On v2, slurmstepd's own leaf also holds the hooks that it runs.
		inLeaf, _ := p.dir.Child("slurm").IDs("cgroup.procs")
		helpers = append(helpers, inLeaf...)
	}
	var pids []int
	pids, step.occupied = occupants(places)
	for _, pid := range slices.Compact(slices.Sorted(slices.Values(pids))) {
		if at := slices.IndexFunc(stepds, func(s Stepd) bool { return s.PID == pid }); at < 0 && !slices.Contains(helpers, pid) {
			step.Pids = append(step.Pids, pid)
		} else if at < 0 {
			step.helpers++
		} else if step.SLUID != "" {
			// Only slurmstepd's process title gives the job number that belongs to a SLUID.
			step.Job = stepds[at].id.Job
		}
	}
	step.survivors = slices.DeleteFunc(slices.Clone(step.Pids), func(pid int) bool { return !proc.DefiesKill(pid) })
	return step
}

func (s Step) faults(stepdsVisible bool) []Fault {
	faults := []Fault{}
	if len(s.survivors) > 0 {
		faults = append(faults, Unkillable)
	}
	switch {
	case s.Stepd != nil && s.Stepd.stopped():
		faults = append(faults, StepdStopped)
	case s.Stepd != nil && s.empty() && s.outlived():
		faults = append(faults, StepdOutlived)
	// On v1, a healthy extern step may differ from a leaked one only by having a
	// slurmstepd. So it is not reported if slurmstepd may be hidden from us.
	case s.Stepd == nil && !s.occupied && (stepdsVisible || s.Step != api.ExternStep):
		faults = append(faults, Leaked)
	case s.Stepd == nil && len(s.Pids) > 0 && stepdsVisible:
		faults = append(faults, StepdMissing)
	}
	return faults
}
