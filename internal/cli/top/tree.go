package top

import (
	"cmp"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// A gauge is usage against a limit. Either may be unknown.
type gauge struct{ used, limit *uint64 }

// add makes a total, which is unknown only while all its parts are.
func (g *gauge) add(part gauge) {
	if part.used != nil {
		g.used = new(g.value() + *part.used)
	}
}

func (g gauge) value() uint64 { return *cmp.Or(g.used, new(uint64)) }

func (g gauge) nearLimit() bool { return g.limit != nil && g.value() >= *g.limit-*g.limit/10 }

// A row is a job or a step. Its texts are safe to print.
type row struct {
	id, user, command string
	state             api.State
	started           time.Time
	// cpu is in percent of one CPU, and wall in microseconds.
	cpu, memory, pids, wall gauge
	// steps is empty for a step, and for a job that has only its main step.
	steps []row
}

// buildTree groups steps by job. CPU rates are since the reading before.
func buildTree(now, before reading) (jobs []row) {
	// Keys, unlike ids, are not reused.
	earlier := map[string]*uint64{}
	for _, r := range before.records {
		earlier[r.Key] = r.Usage.CPUUSec
	}
	elapsed := uint64(max(now.at.Sub(before.at).Microseconds(), 1))
	position := map[string]int{}
	for _, r := range now.records {
		step := row{
			id: safetext.Line(r.ID), user: now.users[r.UID], command: safetext.Command(r.Command), state: r.State, started: r.Started,
			cpu:    gauge{nil, limits.CPUPercent(r.Limits)},
			memory: gauge{r.Usage.MemoryBytes, r.Limits.MemoryBytes},
			pids:   gauge{r.Usage.Pids, r.Limits.Pids},
			wall:   gauge{r.Usage.WallUSec, r.Limits.TimeUSec},
		}
		if was, is := earlier[r.Key], r.Usage.CPUUSec; was != nil && is != nil && *is >= *was {
			step.cpu.used = new(((*is-*was)*100 + elapsed/2) / elapsed)
		}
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
	}
	for i := range jobs {
		jobs[i].sumSteps()
	}
	return jobs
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
		return cmp.Or(cmp.Compare(b.gauge(o.by).value(), a.gauge(o.by).value()), a.started.Compare(b.started), cmp.Compare(a.id, b.id))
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
