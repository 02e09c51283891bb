// Package jobs presents stepmgr's records as Slurm's jobs and steps.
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

// A Job is one attempt of a job. It can also stand for several jobs of an array that have not run.
type Job struct {
	// Record is the record of the job's main step.
	*api.Record
	ID forms.ID
	// Indices is set only if the Job stands for several jobs. ID then names their array.
	Indices indices.Set
	// Steps has the job's other steps.
	Steps []*api.Record
}

// Of returns the Job for the record of a main step. ok is false if the job's id is not a number.
func Of(main *api.Record) (job Job, ok bool) {
	job.Record = main
	if job.ID, ok = forms.IDOf(main.Job); explain.IsSeveralJobs(*main) {
		job.Indices = explain.Indices(*main)
	}
	return job, ok
}

// narrowed restricts a Job that stands for several jobs to the given indices, which must not be empty.
func (j Job) narrowed(set indices.Set) Job {
	if j.Indices = set; set.Len() == 1 {
		j.ID.Index, j.Indices = set.First(), indices.Set{}
	}
	return j
}

// Each yields the job itself or, if it stands for several jobs, each of those.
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

// IndexList writes the job's indices in its array, or "N/A".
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

// NameOf returns the name of a job or step. If it was given no --name, that is the name of
// its command.
func NameOf(r *api.Record) string {
	if r.Name == "" && len(r.Command) > 0 {
		return filepath.Base(r.Command[0])
	}
	return r.Name
}

// Partition returns the partition that the job asked for, or the default one.
func (j Job) Partition() string { return cmp.Or(j.Note("partition"), forms.DefaultPartition) }

// HasRun reports whether the job has started.
func (j Job) HasRun() bool { return j.State != api.Pending && !j.NeverRan() }

// IsBatch reports whether the job was submitted to the queue, as opposed to being run by its caller.
func (j Job) IsBatch() bool { return j.Attempt > 0 }

// CPUsOf returns how many CPUs a job or step has asked for, or 1 if it did not say.
func CPUsOf(r *api.Record) uint64 {
	noted, _ := strconv.ParseUint(forms.Notes(r.Notes).Get("cpus"), 10, 64) // That gives 0 without the note.
	return cmp.Or(*cmp.Or(r.Limits.CPUs, &noted), 1)
}

// Memory returns the job's memory limit, or 0. If the job asked for memory per CPU, bytes
// is the amount for each CPU, and perCPU is true.
func (j Job) Memory() (bytes uint64, perCPU bool) {
	bytes = *cmp.Or(j.Limits.MemoryBytes, new(uint64))
	if j.Note("mem-per-cpu") != "" {
		return bytes / CPUsOf(j.Record), true
	}
	return bytes, false
}

// SubmitTime returns when the job was submitted. For a job that was never in the queue,
// that is when it started.
func (j Job) SubmitTime() time.Time { return *cmp.Or(j.Submitted, &j.Started) }

// StartTime returns when the job started. For a job that has not run, it is the time of
// --begin, or else zero.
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

// FirstStep returns Slurm's number for the step that stepmgr calls 0. It is 1 in a job
// that srun has created, because Slurm counts that srun's own command as step 0.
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

// Gres writes the job's generic resources as Slurm does, or returns "".
func (j Job) Gres() string {
	var items []string
	for _, item := range j.GresItems() {
		items = append(items, "gres/"+item.String())
	}
	return strings.Join(items, ",")
}
