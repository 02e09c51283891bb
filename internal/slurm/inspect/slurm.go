// Package inspect diagnoses the steps of Slurm from its cgroup trees and from /proc.
//
// It only reads. It never talks to slurmstepd, which may be what hangs, and never
// locks Slurm's directories, which would hold up every step's start and end.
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

// Steps that start or end look faulty for a moment, and nothing announces or
// dates a fault. So one counts only if every look over the settling time shows it.
const (
	settling  = 5 * time.Second
	lookEvery = 500 * time.Millisecond
)

// A Fault is something wrong with a step.
type Fault string

// The faults.
const (
	StepdStopped Fault = "stepd-stopped"
	// StepdOutlived means that slurmstepd and the step's cgroups remain without tasks,
	// and that nothing in a healthy step's life accounts for it.
	StepdOutlived Fault = "stepd-outlived"
	// StepdMissing means that tasks remain without a slurmstepd.
	StepdMissing Fault = "stepd-missing"
	Unkillable   Fault = "unkillable"
	// Leaked means that only empty cgroups remain.
	Leaked Fault = "leaked"
)

// A Step is what the node shows of one step, or of a job's cgroups without a step.
type Step struct {
	ID
	// SLUID is set if the job's cgroup is named so.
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
	defiant  []int
	// helpers counts what slurmstepd runs beside the tasks, such as a prolog or an epilog.
	helpers int
	// unstarted says that no task has run in the step yet.
	unstarted bool
	// stepdWait is read only if the step is empty.
	stepdWait wait
}

// Inspect describes the steps that only selects: all of them if it is the zero
// ID. It takes a few seconds if one looks faulty.
func Inspect(ctx context.Context, layout migrate.Layout, only ID) ([]Step, error) {
	steps := look(ctx, layout, only)
	for end := time.Now().Add(settling); time.Now().Before(end) && slices.ContainsFunc(steps, Step.faulty); {
		select {
		case <-time.After(lookEvery):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		steps = confirm(steps, look(ctx, layout, only))
	}
	gathering, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	for i, step := range steps {
		if slices.Contains(step.Faults, Unkillable) {
			steps[i].Unkillable = evidence.Gather(gathering, step.defiant)
		}
	}
	return steps, nil
}

func (s Step) faulty() bool { return len(s.Faults) > 0 }

// confirm returns the later steps with only the faults that they had before.
func confirm(earlier, later []Step) []Step {
	before := map[ID]Step{}
	for _, step := range earlier {
		before[step.ID] = step
	}
	for i, step := range later {
		was := before[step.ID]
		later[i].defiant = slices.DeleteFunc(step.defiant, func(pid int) bool { return !slices.Contains(was.defiant, pid) })
		later[i].Faults = slices.DeleteFunc(step.Faults, func(fault Fault) bool {
			return !slices.Contains(was.Faults, fault) || fault == Unkillable && len(later[i].defiant) == 0
		})
	}
	return later
}

func look(ctx context.Context, layout migrate.Layout, only ID) []Step {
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
			step.Job = stepds[at].id.Job // Only the title tells a SLUID's number.
		}
	}
	step.defiant = slices.DeleteFunc(slices.Clone(step.Pids), func(pid int) bool { return !proc.DefiesKill(pid) })
	return step
}

func (s Step) faults(stepdsVisible bool) []Fault {
	faults := []Fault{}
	if len(s.defiant) > 0 {
		faults = append(faults, Unkillable)
	}
	switch {
	case s.Stepd != nil && s.Stepd.stopped():
		faults = append(faults, StepdStopped)
	case s.Stepd != nil && s.empty() && s.outlived():
		faults = append(faults, StepdOutlived)
	// On v1, a hidden slurmstepd may be all that tells a healthy extern step from a leaked one.
	case s.Stepd == nil && !s.occupied && (stepdsVisible || s.Step != api.ExternStep):
		faults = append(faults, Leaked)
	case s.Stepd == nil && len(s.Pids) > 0 && stepdsVisible:
		faults = append(faults, StepdMissing)
	}
	return faults
}
