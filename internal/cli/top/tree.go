package top

import (
	"cmp"
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// A gauge is usage against a limit. Either may be unknown.
type gauge struct{ used, limit *uint64 }

// add adds a part to a total. The total stays unknown only if all its parts are unknown.
func (g *gauge) add(part gauge) {
	if part.used != nil {
		g.used = new(g.value() + *part.used)
	}
}

func (g gauge) value() uint64 { return *cmp.Or(g.used, new(uint64)) }

func (g gauge) nearLimit() bool { return g.limit != nil && g.value() >= *g.limit-*g.limit/10 }

// A row is a job or a step. Its texts are safe to print.
type row struct {
	id, user, gpus, command string
	state                   api.State
	// place is the position in the manager's list, which is in order of start even if the wall
	// clock has jumped.
	place int
	// cpu is in percent of one CPU, and wall in microseconds.
	cpu, memory, pids, wall gauge
	// steps is empty for a step, and for a job that has only its main step.
	steps []row
}

// buildTree groups steps by job. CPU rates are since the reading before.
func buildTree(now, before reading) (jobs []row) {
	// Keys, unlike ids, are not reused.
	earlier := map[string]*api.Record{}
	for i, r := range before.records {
		earlier[r.Key] = &before.records[i]
	}
	elapsed := uint64(max(now.at.Sub(before.at).Microseconds(), 1))
	position, totals := map[string]int{}, map[string]row{}
	for place, r := range now.records {
		was := cmp.Or(earlier[r.Key], &api.Record{})
		step := row{
			id: safetext.Line(r.ID), user: now.users[r.UID], command: safetext.Command(r.Command), state: r.State, place: place,
			gpus: gres.ListGPUs(r.Gres),
			cpu:  gauge{limit: limits.CPUPercent(r.Limits)}, memory: gauge{limit: r.Limits.MemoryBytes},
			pids: gauge{limit: r.Limits.Pids}, wall: gauge{limit: r.Limits.TimeUSec},
		}
		step.measure(r.Usage, was.Usage, elapsed)
		at, known := position[r.Job]
		if !known {
			at, position[r.Job], jobs = len(jobs), len(jobs), append(jobs, row{})
		}
		// The main step has the job's limits, clock and state.
		if steps := jobs[at].steps; !known || r.Step == api.MainStep {
			jobs[at] = step
			jobs[at].id, jobs[at].steps = safetext.Line(r.Job), steps
		}
		jobs[at].steps = append(jobs[at].steps, step)
		if r.JobUsage != nil {
			var whole row
			whole.measure(*r.JobUsage, was.UsageOfJob(), elapsed)
			totals[r.Job] = whole
		}
	}
	for job, at := range position {
		jobs[at].sumSteps()
		jobs[at].prefer(totals[job])
	}
	return jobs
}

func (r *row) measure(is, was api.Usage, elapsedUSec uint64) {
	r.memory.used, r.pids.used, r.wall.used = is.MemoryBytes, is.Pids, is.WallUSec
	if was.CPUUSec != nil && is.CPUUSec != nil && *is.CPUUSec >= *was.CPUUSec {
		r.cpu.used = new(((*is.CPUUSec-*was.CPUUSec)*100 + elapsedUSec/2) / elapsedUSec)
	}
}

// prefer replaces the sums of a job's steps by the job's own counters, where it has them. Those
// also cover the steps that are not listed, or that ended between two readings.
func (job *row) prefer(whole row) {
	job.cpu.used, job.memory.used = cmp.Or(whole.cpu.used, job.cpu.used), cmp.Or(whole.memory.used, job.memory.used)
	job.pids.used, job.wall.used = cmp.Or(whole.pids.used, job.pids.used), cmp.Or(whole.wall.used, job.wall.used)
}

func (job *row) sumSteps() {
	if len(job.steps) == 1 && job.steps[0].id == job.id+"."+api.MainStep {
		job.steps = nil
		return
	}
	job.command, job.cpu.used, job.memory.used, job.pids.used = "", nil, nil, nil
	for _, step := range job.steps {
		job.cpu.add(step.cpu)
		job.memory.add(step.memory)
		job.pids.add(step.pids)
		if step.state == api.Stuck {
			job.state = api.Stuck
		}
	}
}

// An order sorts jobs, and the steps within each.
type order struct {
	by       column
	reversed bool
}

func (o order) sort(rows []row) {
	slices.SortFunc(rows, func(a, b row) int {
		if o.reversed {
			a, b = b, a
		}
		return cmp.Or(cmp.Compare(b.gauge(o.by).value(), a.gauge(o.by).value()), cmp.Compare(a.place, b.place))
	})
	for _, r := range rows {
		o.sort(r.steps)
	}
}

// gauge is empty for a column of text, which leaves rows in order of start.
func (r row) gauge(c column) gauge {
	switch c {
	case columnCPU:
		return r.cpu
	case columnMemory:
		return r.memory
	case columnPids:
		return r.pids
	case columnTime:
		return r.wall
	}
	return gauge{}
}
