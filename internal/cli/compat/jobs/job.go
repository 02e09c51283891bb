// Package jobs sees stepmgr's records as Slurm's jobs and steps.
package jobs

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/explain"
)

// A Job is one attempt of a job, or of several jobs of an array that have not run.
type Job struct {
	// Record is that of its main step.
	*api.Record
	ID forms.ID
	// Indices is empty unless it stands for several jobs. ID then names their array.
	Indices indices.Set
	// Steps has its other steps.
	Steps []*api.Record
}

// Of returns the job that has a main step. It is false if the job's id is not a number.
func Of(main *api.Record) (job Job, ok bool) {
	job.Record = main
	if job.ID, ok = forms.IDOf(main.Job); explain.IsSeveralJobs(*main) {
		job.Indices = explain.Indices(*main)
	}
	return job, ok
}

// narrowed returns the part of a job that stands for several, which must not be empty.
func (j Job) narrowed(set indices.Set) Job {
	if j.Indices = set; set.Len() == 1 {
		j.ID.Index, j.Indices = set.First(), indices.Set{}
	}
	return j
}

// Each yields the job, or one for each that it stands for.
func (j Job) Each(yield func(Job) bool) {
	if j.Indices.Empty() {
		yield(j)
	}
	for index := range j.Indices.All() {
		if !yield(Job{Record: j.Record, ID: forms.ID{Number: j.ID.Number, Index: index}}) {
			return
		}
	}
}

// Note returns what sbatch or srun has noted under a key, or "".
func (j Job) Note(key string) string { return forms.Notes(j.Notes).Get(key) }

// Label writes the id as tables show it: "42", "42_7" or "42_[3,7-9%2]".
func (j Job) Label() string {
	if j.Indices.Empty() {
		return j.ID.String()
	}
	return fmt.Sprintf("%s_[%s]", j.ID, j.IndexList())
}

// IndexList writes the job's place in its array, or "N/A".
func (j Job) IndexList() string {
	switch atOnce := j.Note("at-once"); {
	case !j.Indices.Empty() && atOnce != "":
		return j.Indices.String() + "%" + atOnce
	case !j.Indices.Empty():
		return j.Indices.String()
	case j.ID.Index != forms.NoIndex:
		return strconv.Itoa(j.ID.Index)
	}
	return "N/A"
}

// NameOf returns the name of a job or step, which for one without a --name is that of its command.
func NameOf(r *api.Record) string {
	if r.Name == "" && len(r.Command) > 0 {
		return filepath.Base(r.Command[0])
	}
	return r.Name
}

// Partition returns the one that was asked for.
func (j Job) Partition() string { return cmp.Or(j.Note("partition"), forms.DefaultPartition) }

// HasRun reports whether the job has started.
func (j Job) HasRun() bool { return j.State != api.Pending && !j.NeverRan() }

// IsBatch tells a submitted job from one that runs with its caller.
func (j Job) IsBatch() bool { return j.Attempt > 0 }

// CPUsOf returns how many CPUs a job or step has asked for. One that has named none counts as one.
func CPUsOf(r *api.Record) uint64 {
	noted, _ := strconv.ParseUint(forms.Notes(r.Notes).Get("cpus"), 10, 64) // That gives 0 without the note.
	return cmp.Or(*cmp.Or(r.Limits.CPUs, &noted), 1)
}

// Memory returns the job's memory, or 0. With perCPU, that is for each CPU, as it was asked for.
func (j Job) Memory() (bytes uint64, perCPU bool) {
	bytes = *cmp.Or(j.Limits.MemoryBytes, new(uint64))
	if j.Note("mem-per-cpu") != "" {
		return bytes / CPUsOf(j.Record), true
	}
	return bytes, false
}

// SubmitTime is the start of a job that was never in the queue.
func (j Job) SubmitTime() time.Time { return *cmp.Or(j.Submitted, &j.Started) }

// StartTime is zero for a job that has not run, unless it has a time to begin.
func (j Job) StartTime() time.Time {
	if j.HasRun() {
		return j.Started
	} else if j.Pending != nil && j.Pending.Begin != nil {
		return *j.Pending.Begin
	}
	return time.Time{}
}

// Elapsed is how long the job has run.
func (j Job) Elapsed() time.Duration { return quantity.Duration(j.UsageOfJob().WallUSec) }

// TimeLimit is 0 if there is none.
func (j Job) TimeLimit() time.Duration { return quantity.Duration(j.Limits.TimeUSec) }

// EndTime is when the job has ended, or when it reaches its time limit. It is zero if neither is known.
func (j Job) EndTime(now time.Time) time.Time {
	if j.Ended != nil {
		return *j.Ended
	} else if j.HasRun() && j.TimeLimit() > 0 {
		return now.Add(j.TimeLimit() - j.Elapsed())
	}
	return time.Time{}
}

// FirstStep returns Slurm's number for the step that stepmgr calls 0. It is 1 in the job
// of an srun, since Slurm counts that srun's own command as step 0.
func (j Job) FirstStep() int {
	if !j.IsBatch() && len(j.Pids) > 0 {
		return 1
	}
	return 0
}

// StepName returns Slurm's name for one of the job's steps.
func (j Job) StepName(step string) string {
	switch number, err := strconv.Atoi(step); {
	case step == api.MainStep && j.FirstStep() > 0:
		return "0"
	case step == api.MainStep:
		return forms.BatchStep
	case err == nil && j.FirstStep() > 0:
		return strconv.Itoa(j.FirstStep() + number)
	}
	return step
}

// AllSteps lists the steps that Slurm would show, the main one first.
func (j Job) AllSteps() []*api.Record {
	if !j.HasRun() || len(j.Pids) == 0 {
		return j.Steps
	}
	return append([]*api.Record{j.Record}, j.Steps...)
}

// GresItems lists the generic resources that the job has asked for.
func (j Job) GresItems() gres.Request {
	items, _ := gres.ParseRequest(*cmp.Or(j.Limits.Gres, new(gres.None))) // The manager has checked it.
	return items
}

// Gres writes them as Slurm does, or returns "".
func (j Job) Gres() string {
	var items []string
	for _, item := range j.GresItems() {
		items = append(items, "gres/"+item.String())
	}
	return strings.Join(items, ",")
}
