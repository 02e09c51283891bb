package request

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
)

// An Environment is a list of NAME=VALUE.
type Environment []string

// Set gives a variable a value, in place of any that it had.
func (e *Environment) Set(name, value string) {
	*e = append(e.Without(func(other string) bool { return other == name }), name+"="+value)
}

// Get returns a variable's value, or "".
func (e Environment) Get(name string) string {
	for _, entry := range e {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

// Without returns a copy that lacks some variables.
func (e Environment) Without(drop func(name string) bool) Environment {
	return slices.DeleteFunc(slices.Clone(e), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return drop(name)
	})
}

// exported applies --export. The basic variables of a login are always kept, because
// without them a job could find neither these commands nor its manager.
func (e Environment) exported(export string) (Environment, error) {
	items := splitExport(cmp.Or(export, "ALL"))
	all := slices.ContainsFunc(items, func(item string) bool { return strings.EqualFold(item, "ALL") })
	always := []string{"HOME", "LOGNAME", "PATH", "SHELL", "USER", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "XDG_STATE_HOME"}
	kept := e.Without(func(name string) bool {
		return !all && !strings.HasPrefix(name, "SLURM") && !slices.Contains(always, name) && !slices.Contains(items, name)
	})
	for _, item := range items {
		if name, value, assigns := strings.Cut(item, "="); assigns && name == "" {
			return nil, fmt.Errorf("--export: %.80q names no variable; write NAME=VALUE", item)
		} else if assigns {
			kept.Set(name, value)
		}
	}
	return kept, nil
}

// splitExport splits at the commas that are not in quotes, and drops the quotes.
func splitExport(list string) (items []string) {
	var item []byte
	var quote byte
	for _, c := range []byte(list) {
		switch {
		case c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote == 0 && c == ',':
			items, item = append(items, string(item)), nil
		default:
			item = append(item, c)
		}
	}
	return append(items, string(item))
}

// describesAJob reports whether a variable describes the job that it was set in. A job
// that is submitted from inside that job must not inherit the variable.
func describesAJob(name string) bool {
	prefixes := strings.Fields(`SLURM_ARRAY_ SLURM_CPUS_ SLURM_GPUS SLURM_JOB SLURM_MEM_PER_ SLURM_NTASKS SLURM_STEP SLURM_NPROCS SLURM_RESTART_COUNT
		SLURM_OPEN_MODE SLURM_EXPORT_ENV SLURM_OVERCOMMIT SLURM_TASK`)
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// describeJob sets the variables that are known before a job starts. Package launch sets the rest.
func (e *Environment) describeJob(o Options, res Resources, name string, c Caller) {
	*e = e.Without(describesAJob)
	number := func(n uint64) string { return strconv.FormatUint(n, 10) }
	cpus := *res.Limits.CPUs
	for _, pair := range [][2]string{
		{"SLURM_JOB_NAME", name}, {"SLURM_CLUSTER_NAME", forms.Cluster}, {"SLURM_JOB_PARTITION", cmp.Or(o["partition"], forms.DefaultPartition)},
		{"SLURM_JOB_USER", c.User}, {"SLURM_JOB_UID", strconv.Itoa(c.UID)}, {"SLURM_JOB_GID", strconv.Itoa(c.GID)},
		{"SLURM_SUBMIT_DIR", c.Directory}, {"SLURM_SUBMIT_HOST", c.Host}, {"SLURM_JOB_NODELIST", c.Host}, {"SLURM_NODELIST", c.Host}, {"SLURMD_NODENAME", c.Host},
		{"SLURM_JOB_NUM_NODES", "1"}, {"SLURM_NNODES", "1"}, {"SLURM_NODEID", "0"}, {"SLURM_PROCID", "0"}, {"SLURM_LOCALID", "0"},
		{"SLURM_CPUS_ON_NODE", number(cpus)}, {"SLURM_JOB_CPUS_PER_NODE", number(cpus)},
		{"SLURM_JOB_ACCOUNT", o["account"]}, {"SLURM_JOB_QOS", o["qos"]}, {"SLURM_CPUS_PER_TASK", o["cpus-per-task"]}, {"SLURM_CPUS_PER_GPU", o["cpus-per-gpu"]},
		{"SLURM_NTASKS_PER_NODE", o["ntasks-per-node"]}, {"SLURM_NTASKS_PER_GPU", o["ntasks-per-gpu"]},
		{"SLURM_GPUS", o["gpus"]}, {"SLURM_GPUS_PER_NODE", o["gpus-per-node"]}, {"SLURM_GPUS_PER_TASK", o["gpus-per-task"]},
	} {
		if pair[1] != "" {
			e.Set(pair[0], pair[1])
		}
	}
	perTask, _ := strconv.ParseUint(o["cpus-per-task"], 10, 64) // That gives 0 if it was not given.
	e.Set("SLURM_TASKS_PER_NODE", number(max(1, cpus/max(1, perTask))))
	if o.Has("ntasks") || o.Has("ntasks-per-node") || o.Has("ntasks-per-gpu") {
		e.SetTaskCount(res.Tasks)
	}
	for _, memory := range []struct {
		option, variable string
		times            uint64
	}{{"mem", "SLURM_MEM_PER_NODE", 1}, {"mem-per-cpu", "SLURM_MEM_PER_CPU", cpus}, {"mem-per-gpu", "SLURM_MEM_PER_GPU", res.GPUs}} {
		if o.Has(memory.option) {
			e.Set(memory.variable, number(*res.Limits.MemoryBytes/memory.times/forms.MiB))
		}
	}
	if o.Has("open-mode") {
		e.Set("SLURM_OPEN_MODE", strings.ToLower(o["open-mode"][:1]))
	}
	if o.Has("export") && !strings.EqualFold(o["export"], "ALL") {
		e.Set("SLURM_EXPORT_ENV", o["export"])
	}
	if o.Has("overcommit") {
		e.Set("SLURM_OVERCOMMIT", "1")
	}
}

// SetTaskCount sets the variables that count the tasks of a job or step.
func (e *Environment) SetTaskCount(tasks uint64) {
	for _, name := range []string{"SLURM_NTASKS", "SLURM_NPROCS", "SLURM_TASKS_PER_NODE"} {
		e.Set(name, strconv.FormatUint(tasks, 10))
	}
}

// describeArray sets the variables that all the jobs of an array share.
func (e *Environment) describeArray(b Batch) {
	// The step is 1 unless the array is a single range.
	step := "1"
	if list, _, _ := strings.Cut(b.Submission.Array, "%"); strings.Contains(list, ":") && !strings.Contains(list, ",") {
		_, step, _ = strings.Cut(list, ":")
	}
	last := 0
	for last = range b.Indices.All() {
	}
	e.Set("SLURM_ARRAY_TASK_COUNT", strconv.Itoa(b.Indices.Len()))
	e.Set("SLURM_ARRAY_TASK_MIN", strconv.Itoa(b.Indices.First()))
	e.Set("SLURM_ARRAY_TASK_MAX", strconv.Itoa(last))
	e.Set("SLURM_ARRAY_TASK_STEP", step)
}
