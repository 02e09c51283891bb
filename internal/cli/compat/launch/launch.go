// Package launch runs inside a job, before an sbatch script or an srun task. It does what
// Slurm would do on the node, so that the manager needs to know nothing about Slurm.
package launch

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/cli/compat/request"
)

// A pending job is stored with these flags and variables, and it may be started by a later
// release. So they must not change, and neither may the JSON of a Plan.
const (
	// ScriptFlag and TaskFlag are stepmgr's first argument when it is to start a script or a task.
	ScriptFlag = "--sbatch-script"
	TaskFlag   = "--srun-task"

	privatePrefix = "_STEPMGR_LAUNCH_"
	planVariable  = privatePrefix + "PLAN"
	// A script is passed in parts, in variables that are named scriptPrefix plus a number.
	// It goes into the environment because other users can read a command line.
	scriptPrefix = privatePrefix + "SCRIPT_"
	// partBytes stays below the kernel's limit on one variable.
	partBytes = 100 << 10
)

// A Plan says how to start a script or a task.
type Plan struct {
	// These are patterns for file names. An empty one leaves its descriptor unchanged,
	// except that without Error, standard error goes to Output.
	Input  api.Text `json:"input,omitempty"`
	Output api.Text `json:"output,omitempty"`
	Error  api.Text `json:"error,omitempty"`
	Append bool     `json:"append,omitempty"`
	// Name and User are for the patterns.
	Name api.Text `json:"name"`
	User string   `json:"user"`

	// The remaining fields are only for tasks. Pipes has, for each rank, the descriptors
	// that become the task's standard input, output and error, where 0 means no change.
	// FirstStep is Slurm's number for the step that stepmgr calls "0".
	Directory api.Text `json:"directory,omitempty"`
	Pipes     [][3]int `json:"pipes,omitempty"`
	FirstStep int      `json:"first_step,omitempty"`
}

// PlanOf returns the part of a plan that scripts and tasks share.
func PlanOf(w request.Work, user string) Plan {
	f := w.Files
	return Plan{Input: api.Text(f.Input), Output: api.Text(f.Output), Error: api.Text(f.Error), Append: f.Append, Name: api.Text(w.Spec.Label), User: user}
}

// Command returns the command line that makes stepmgr launch argv, and adds the plan to
// env. role is ScriptFlag or TaskFlag.
func (p Plan) Command(role string, argv []string, env *request.Environment) ([]string, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("cannot find stepmgr's own program: %w; check that /proc is mounted", err)
	}
	text, _ := json.Marshal(p) // It has only text and numbers.
	env.Set(planVariable, string(text))
	return append([]string{program, role}, argv...), nil
}

// AddScript puts a copy of a script into an environment.
func AddScript(script string, env *request.Environment) {
	for part := 0; script != ""; part++ {
		size := min(len(script), partBytes)
		env.Set(scriptPrefix+strconv.Itoa(part), script[:size])
		script = script[size:]
	}
}

// unpack takes the plan and the script out of an environment.
func unpack(all request.Environment) (p Plan, script string, env request.Environment, err error) {
	if err := json.Unmarshal([]byte(all.Get(planVariable)), &p); err != nil {
		return p, "", nil, fmt.Errorf("only sbatch and srun may start stepmgr in this way (%w)", err)
	}
	for part := 0; all.Get(scriptPrefix+strconv.Itoa(part)) != ""; part++ {
		script += all.Get(scriptPrefix + strconv.Itoa(part))
	}
	return p, script, all.Without(func(name string) bool { return strings.HasPrefix(name, privatePrefix) }), nil
}

// Paths returns the files of one task, or of a script. errors is empty if standard error
// goes to output.
func (p Plan) Paths(id forms.ID, step string, rank int) (input, output, errors string) {
	values := forms.FileValues{ID: id, Step: step, Rank: rank, Name: string(p.Name), User: p.User}
	expand := func(pattern api.Text) string {
		path := values.Expand(string(pattern))
		if path == "" || filepath.IsAbs(path) || len(p.Directory) == 0 {
			return path
		}
		return string(p.Directory) + "/" + path
	}
	return expand(p.Input), expand(p.Output), expand(p.Error)
}

// OpenOutput opens a file to which several processes may write. As Slurm does, it makes missing directories.
func OpenOutput(path string, truncate bool) (*os.File, error) {
	_ = os.MkdirAll(filepath.Dir(path), 0o777) // If this fails, the open below reports why.
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if truncate {
		flags |= os.O_TRUNC
	}
	file, err := os.OpenFile(path, flags, 0o666)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another file with --output or --error", err)
	}
	return file, nil
}

// openFiles returns standard input, output and error. Where the plan names no file, it
// returns this process's own.
func (p Plan) openFiles(id forms.ID, step string, rank int, truncate bool) (files [3]*os.File, err error) {
	files = [3]*os.File{os.Stdin, os.Stdout, os.Stderr}
	input, output, errors := p.Paths(id, step, rank)
	if output != "" {
		files[1], err = OpenOutput(output, truncate)
		files[2] = files[1]
	}
	if errors != "" && err == nil {
		files[2], err = OpenOutput(errors, truncate)
	}
	if input != "" && err == nil {
		files[0], err = os.Open(input)
	}
	return files, err
}

// describeStart sets the variables that are known only once a job has started. record is
// nil if it is not available.
func describeStart(env *request.Environment, id forms.ID, record *api.Record) {
	env.Set("SLURM_JOB_ID", id.Raw())
	env.Set("SLURM_JOBID", id.Raw())
	if id.Index != forms.NoIndex {
		env.Set("SLURM_ARRAY_JOB_ID", id.Whole().String())
		env.Set("SLURM_ARRAY_TASK_ID", strconv.Itoa(id.Index))
	}
	if attempt, _ := strconv.Atoi(env.Get("STEPMGR_ATTEMPT")); attempt > 1 {
		env.Set("SLURM_RESTART_COUNT", strconv.Itoa(attempt-1))
	}
	if record == nil {
		return
	}
	// Slurm gives a job without a limit one year.
	limit := 365 * 24 * time.Hour
	if record.Limits.TimeUSec != nil {
		limit = quantity.Duration(record.Limits.TimeUSec)
	}
	env.Set("SLURM_JOB_START_TIME", strconv.FormatInt(record.Started.Unix(), 10))
	env.Set("SLURM_JOB_END_TIME", strconv.FormatInt(record.Started.Add(limit).Unix(), 10))
	var gpus []string
	for _, resource := range record.Gres {
		if resource.Name == "gpu" {
			gpus = append(gpus, strconv.Itoa(resource.Index))
		}
	}
	if len(gpus) > 0 {
		env.Set("SLURM_JOB_GPUS", strings.Join(gpus, ","))
		env.Set("SLURM_GPUS_ON_NODE", strconv.Itoa(len(gpus)))
	}
}

func say(to *os.File, message string) { fmt.Fprintln(to, "stepmgr:", safetext.Line(message)) }
