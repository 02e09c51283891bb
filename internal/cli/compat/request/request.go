package request

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/cli/compat/getopt"
)

// A Caller describes the user who submits a job, and where they submit it from.
type Caller struct {
	User, Host, Directory string
	UID, GID              int
	Environment           Environment
	Now                   time.Time
}

// Files are the name patterns of a script's or a task's standard input, output and error.
// If Error is empty, standard error goes to Output.
type Files struct {
	Input, Output, Error string
	Append               bool
}

// Work is what the requests of sbatch and srun have in common.
type Work struct {
	// Spec has no command yet.
	Spec        api.StepSpec
	Environment Environment
	Files       Files
	Directory   string
	Resources   Resources
}

// read reads the options that sbatch and srun share. The job is named after program,
// unless --job-name is given.
func (o Options) read(program string, c Caller, all Capacity, ignored, refused getopt.Table) (w Work, err error) {
	notes, errRefused := o.checkSupport(ignored, refused)
	res, errResources := o.resources(all)
	w.Environment, err = c.Environment.exported(o["export"])
	if err = cmp.Or(errRefused, errResources, err); err != nil {
		return w, err
	}
	w.Resources, w.Files = res, Files{Input: o["input"], Output: o["output"], Error: o["error"]}
	switch mode := strings.ToLower(o["open-mode"]); {
	case mode != "" && strings.HasPrefix("append", mode):
		w.Files.Append = true
	case o.Has("open-mode") && (mode == "" || !strings.HasPrefix("truncate", mode)):
		return w, getopt.Unreadable{Err: fmt.Errorf("--open-mode: %.80q is not a mode; write append or truncate", o["open-mode"])}
	}
	for _, path := range []*string{&w.Files.Input, &w.Files.Output, &w.Files.Error} {
		if strings.EqualFold(*path, "none") {
			*path = "/dev/null"
		}
	}
	if w.Directory = cmp.Or(o["chdir"], c.Directory); !filepath.IsAbs(w.Directory) {
		w.Directory = filepath.Join(c.Directory, w.Directory)
	}
	name := cmp.Or(o["job-name"], filepath.Base(program))
	if len(name) > api.MaxLabelBytes {
		return w, fmt.Errorf("--job-name has %d bytes, and at most %d are allowed; shorten it", len(name), api.MaxLabelBytes)
	}
	// Also note the number of CPUs, because the record drops that limit if it cannot be enforced.
	notes.Add("cpus", strconv.FormatUint(*res.Limits.CPUs, 10))
	notes.Add("ntasks", strconv.FormatUint(res.Tasks, 10))
	for _, option := range []string{"cpus-per-task", "mem-per-cpu", "signal"} {
		notes.Add(option, o[option])
	}
	// In Slurm every job has a number of CPUs, so that limit is best effort here. A job
	// that cannot be confined to its CPUs still waits until they are free.
	w.Spec = api.StepSpec{Label: name, Notes: notes, Limits: res.Limits, BestEffortFor: []string{"cpus"}}
	return w, nil
}

// A Batch is the request of one sbatch command.
type Batch struct {
	Work
	// Submission has no Step yet. The caller sets it to Spec, after adding the command.
	Submission api.Submission
	// Indices and AtOnce are those of an array.
	Indices indices.Set
	AtOnce  int
	// Singleton makes the job wait for all of its owner's jobs that have the same name.
	Singleton bool
}

// Batch reads the options of sbatch. script is the name of the script's file, or a word
// such as "wrap" if there is no file.
func (o Options) Batch(script string, c Caller, all Capacity) (b Batch, err error) {
	if b.Work, err = o.read(script, c, all, getopt.Of(ignored, ignoredBySbatch), getopt.Of(refused, refusedBySbatch)); err != nil {
		return b, err
	}
	r := &reader{Options: o}
	if r.readSchedule(&b, c.Now); r.err != nil {
		return b, r.err
	}
	b.Environment.describeJob(o, b.Resources, b.Spec.Label, c)
	if o.Has("array") {
		b.Environment.describeArray(b)
		b.Files.Output = cmp.Or(b.Files.Output, "slurm-%A_%a.out")
	}
	b.Files.Output = cmp.Or(b.Files.Output, "slurm-%j.out")
	if b.Resources.WarnScript {
		b.Spec.Limits.Signal = WarningWithin(b.Resources.Warning, b.Spec.Limits.TimeUSec)
	}
	notes := forms.Notes(b.Spec.Notes)
	notes.Add("script", script)
	notes.Add("input", b.Files.Input)
	notes.Add("output", b.Files.Output)
	notes.Add("error", b.Files.Error)
	notes.Add("dependency", fmt.Sprintf("%.1000s", o["dependency"]))
	if b.AtOnce > 0 {
		notes.Add("at-once", strconv.Itoa(b.AtOnce))
	}
	if o.Has("no-requeue") {
		notes.Add("requeue", "no")
	}
	b.Spec.Notes = notes
	return b, nil
}

func (o Options) readForSrun(program string, c Caller, all Capacity) (Work, error) {
	w, err := o.read(program, c, all, getopt.Of(ignored, ignoredBySrun), getopt.Of(refused, refusedBySrun))
	switch mpi := o["mpi"]; {
	case err != nil:
		return w, err
	case mpi != "" && mpi != "none":
		return w, fmt.Errorf("--mpi=%.80s is not supported, because stepmgr does not connect the tasks of an MPI program; start it with mpirun", mpi)
	case o.Has("kill-on-bad-exit") && o["kill-on-bad-exit"] != "0" && w.Resources.Tasks > 1:
		return w, errors.New("--kill-on-bad-exit is not supported for several tasks; remove it, and give the step a --time")
	case w.Resources.Tasks > api.MaxTasks:
		return w, fmt.Errorf("--ntasks: a step has at most %d tasks; use several steps", api.MaxTasks)
	}
	for _, path := range []*string{&w.Files.Input, &w.Files.Output, &w.Files.Error} {
		if strings.EqualFold(*path, "all") {
			*path = ""
		} else if _, err := strconv.Atoi(*path); err == nil {
			return w, fmt.Errorf("stepmgr cannot connect task %s alone to srun; for a file of that name, write ./%[1]s", *path)
		}
	}
	w.Spec.Limits.Signal = WarningWithin(w.Resources.Warning, w.Spec.Limits.TimeUSec)
	return w, nil
}

// Job reads the options of an srun that is outside any job.
func (o Options) Job(program string, c Caller, all Capacity) (Work, error) {
	w, err := o.readForSrun(program, c, all)
	if err == nil {
		w.Environment.describeJob(o, w.Resources, w.Spec.Label, c)
	}
	return w, err
}

// Step reads the options of an srun inside a job.
func (o Options) Step(program string, c Caller, job Capacity) (Work, error) {
	// Inside a job, --exclusive asks for CPUs that no other step is using, not for all CPUs.
	if o.Has("exclusive") {
		delete(o, "exclusive")
		o["exact"] = ""
	}
	w, err := o.readForSrun(program, c, job)
	if err != nil {
		return w, err
	}
	switch cpus := *w.Spec.Limits.CPUs; {
	case cpus > job.CPUs:
		return w, fmt.Errorf("the step needs %d CPUs, and its job has %d; ask for fewer tasks or CPUs, or add --overcommit", cpus, job.CPUs)
	case o.Has("overlap"):
		w.Spec.Limits.CPUs = nil
	case !o.Has("exact") && !o.Has("cpus-per-task") && !o.Has("cpus-per-gpu"):
		w.Spec.Limits.CPUs = &job.CPUs
	}
	if o.Has("cpus-per-task") {
		w.Environment.Set("SLURM_CPUS_PER_TASK", o["cpus-per-task"])
	}
	return w, nil
}
