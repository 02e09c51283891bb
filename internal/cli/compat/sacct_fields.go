package compat

import (
	"cmp"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/cli/compat/jobs"
	"github.com/stepmgr/stepmgr/internal/cli/compat/table"
)

// An entry is one row of sacct's output. It shows a job, or one of its steps.
type entry struct {
	jobs.Job
	// step is nil in the row of the job itself.
	step *api.Record
}

func (e entry) record() *api.Record { return cmp.Or(e.step, e.Record) }

func (e entry) withStep(job string) string {
	if e.step == nil {
		return job
	}
	return job + "." + e.StepName(e.step.Step)
}

func (e entry) name() string {
	if e.step == e.Record && e.IsBatch() {
		return forms.BatchStep
	}
	return jobs.NameOf(e.record())
}

func (e entry) state() jobs.State {
	if e.step == nil {
		return e.SlurmState().Accounted()
	}
	return jobs.StepState(e.step).Accounted()
}

func (e entry) reason() string {
	if e.step == nil {
		return cmp.Or(e.Verdict(), e.Reason())
	}
	return jobs.Verdict(e.step)
}

func (e entry) usage() api.Usage {
	if e.step == nil {
		return e.UsageOfJob()
	}
	return e.step.Usage
}

func (e entry) elapsed() time.Duration { return quantity.Duration(e.usage().WallUSec) }

func (e entry) cpus() uint64 {
	if !e.HasRun() {
		return 0
	}
	return jobs.CPUsOf(e.record())
}

func (e entry) cpuTime() time.Duration {
	return e.elapsed().Truncate(time.Second) * time.Duration(e.cpus())
}

func (e entry) start() string {
	if e.NeverRan() {
		return "None"
	}
	return forms.Date(e.record().Started, "Unknown")
}

// accountingFields returns sacct's fields. An abbreviated name selects the first field
// that matches, so the order matters.
func accountingFields(size func(bytes uint64) string) table.Fields[entry] {
	host := forms.Host()
	field := func(name string, width int, value func(entry) string) table.Field[entry] {
		return table.Field[entry]{Name: name, Title: name, Width: width, Value: value}
	}
	uncut := func(name string, width int, value func(entry) string) table.Field[entry] {
		return table.Field[entry]{Name: name, Title: name, Width: width, Uncut: true, Value: value}
	}
	ofJob := func(value func(jobs.Job) string) func(entry) string {
		return func(e entry) string {
			if e.step != nil {
				return ""
			}
			return value(e.Job)
		}
	}
	note := func(key string) func(entry) string { return func(e entry) string { return e.Note(key) } }
	jobNote := func(key string) func(entry) string { return ofJob(func(j jobs.Job) string { return j.Note(key) }) }
	cpuUsed := func(part func(api.Usage) *uint64) func(entry) string {
		return func(e entry) string { return forms.CPUTime(quantity.Duration(part(e.usage()))) }
	}
	// Slurm shows these only in the rows of steps, so that is where its users look for them.
	measured := func(part func(api.Usage) *uint64) func(entry) string {
		return func(e entry) string {
			if e.step == nil || part(e.step.Usage) == nil {
				return ""
			}
			return size(*part(e.step.Usage))
		}
	}
	limit := func(unlimited string, format func(time.Duration) string) func(entry) string {
		return ofJob(func(j jobs.Job) string {
			if j.TimeLimit() == 0 {
				return unlimited
			}
			return format(j.TimeLimit())
		})
	}
	in := func(unit time.Duration) func(time.Duration) string {
		return func(d time.Duration) string { return number(uint64(d / unit)) }
	}
	cpus := func(e entry) string { return number(e.cpus()) }
	one := func(entry) string { return "1" }
	return table.Fields[entry]{
		field("Account", 10, note("account")),
		field("AllocCPUS", 10, cpus),
		field("AllocNodes", 10, func(e entry) string { return number(min(e.cpus(), 1)) }),
		field("AllocTRES", 10, func(e entry) string {
			if !e.HasRun() {
				return ""
			}
			return trackable(jobs.Job{Record: e.record()})
		}),
		field("Cluster", 10, func(entry) string { return forms.Cluster }),
		field("Comment", 14, jobNote("comment")),
		field("Constraints", 19, jobNote("constraint")),
		field("CPUTime", 10, func(e entry) string { return forms.Elapsed(e.cpuTime()) }),
		field("CPUTimeRAW", 10, func(e entry) string { return in(time.Second)(e.cpuTime()) }),
		field("Elapsed", 10, func(e entry) string { return forms.Elapsed(e.elapsed()) }),
		field("ElapsedRaw", 10, func(e entry) string { return in(time.Second)(e.elapsed()) }),
		field("End", 19, func(e entry) string { return forms.Date(*cmp.Or(e.record().Ended, new(time.Time)), "Unknown") }),
		field("ExitCode", 8, func(e entry) string { return jobs.ExitCode(e.record(), e.state()) }),
		uncut("JobID", -12, func(e entry) string { return e.withStep(e.Label()) }),
		// Snakemake's plugin expects the form "42_7" in this field for a job of an array.
		uncut("JobIDRaw", -12, func(e entry) string { return e.withStep(e.ID.String()) }),
		field("JobName", 10, entry.name),
		field("MaxDiskRead", 12, measured(func(u api.Usage) *uint64 { return u.IOReadBytes })),
		field("MaxDiskWrite", 12, measured(func(u api.Usage) *uint64 { return u.IOWriteBytes })),
		field("MaxRSS", 10, measured(func(u api.Usage) *uint64 { return cmp.Or(u.MemoryPeakBytes, u.MemorySampledPeakBytes) })),
		field("NCPUS", 10, cpus),
		field("NNodes", 8, one),
		field("NodeList", 15, func(e entry) string {
			if !e.HasRun() {
				return "None assigned"
			}
			return host
		}),
		field("NTasks", 8, func(e entry) string {
			if e.step == nil {
				return ""
			}
			return number(len(e.step.Pids))
		}),
		field("Partition", 10, ofJob(jobs.Job.Partition)),
		field("Priority", 10, ofJob(func(j jobs.Job) string { return number(priorityOf(j)) })),
		field("QOS", 10, jobNote("qos")),
		uncut("Reason", 22, entry.reason),
		field("ReqCPUS", 8, func(e entry) string { return number(jobs.CPUsOf(e.record())) }),
		field("ReqMem", 10, ofJob(func(j jobs.Job) string { return size(*cmp.Or(j.Limits.MemoryBytes, new(uint64))) })),
		field("ReqNodes", 8, one),
		field("ReqTRES", 10, ofJob(trackable)),
		field("Reservation", 20, jobNote("reservation")),
		field("Restarts", 8, ofJob(func(j jobs.Job) string { return number(max(1, j.Attempt) - 1) })),
		field("Start", 19, entry.start),
		field("State", 10, func(e entry) string { return string(e.state()) }),
		field("Submit", 19, func(e entry) string { return forms.Date(jobs.Job{Record: e.record()}.SubmitTime(), "Unknown") }),
		field("SystemCPU", 10, cpuUsed(func(u api.Usage) *uint64 { return u.CPUSystemUSec })),
		field("Timelimit", 10, limit("UNLIMITED", forms.Elapsed)),
		field("TimelimitRaw", 12, limit("UNLIMITED", in(time.Minute))),
		field("TotalCPU", 10, cpuUsed(func(u api.Usage) *uint64 { return u.CPUUSec })),
		field("UID", 6, ofJob(func(j jobs.Job) string { return number(j.UID) })),
		field("User", 9, ofJob(func(j jobs.Job) string { return userNames.User(j.UID) })),
		field("UserCPU", 10, cpuUsed(func(u api.Usage) *uint64 { return u.CPUUserUSec })),
		field("WCKey", 10, jobNote("wckey")),
		field("WorkDir", 20, ofJob(func(j jobs.Job) string { return j.Directory })),
	}
}
