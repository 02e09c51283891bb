package request

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/format/signals"
	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/cli/compat/getopt"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
)

// A Capacity is the most that a job can get from the node, or that a step can get from its job.
type Capacity struct {
	CPUs, MemoryBytes, GPUs uint64
	// HeldGPUs is the number of the job's GPUs. A step gets them all if it does not ask for any.
	HeldGPUs uint64
}

// Resources are the limits that the options ask for, and the counts from which they were computed.
type Resources struct {
	Limits      api.Limits
	Tasks, GPUs uint64
	// Warning is what --signal asks for. WarnScript is true if the signal is for the
	// script, and false if it is for the steps.
	Warning    *api.Warning
	WarnScript bool
}

// NeedsCapacity reports whether the options ask for all of some resource, as --exclusive
// and --mem=0 do.
func (o Options) NeedsCapacity() bool {
	size, err := quantity.ParseSize(cmp.Or(o["mem"], o["mem-per-cpu"], o["mem-per-gpu"]))
	return o.Has("exclusive") || (err == nil && size == 0)
}

// A reader parses the values of options, and remembers the first error.
type reader struct {
	Options
	err error
}

func (r *reader) fail(name string, err error) {
	if r.err == nil && err != nil {
		r.err = fmt.Errorf("--%s: %w", name, err)
	}
}

// failToRead is like fail, but marks the error as getopt.Unreadable. It is for the values
// that Slurm parses while it reads the command line.
func (r *reader) failToRead(name string, err error) {
	if err != nil {
		r.fail(name, getopt.Unreadable{Err: err})
	}
}

// count reads a count, or returns 0 if the option was not given. Counts are limited to 16
// bits, so that their products cannot overflow.
func (r *reader) count(name string) uint64 {
	if !r.Has(name) {
		return 0
	}
	count, err := strconv.ParseUint(strings.TrimSpace(r.Options[name]), 10, 16)
	if err != nil || count == 0 {
		r.fail(name, fmt.Errorf("%.80q is not a count; write a whole number from 1 to %d", r.Options[name], math.MaxUint16))
		return 0
	}
	return count
}

func (o Options) resources(all Capacity) (Resources, error) {
	r, res := &reader{Options: o}, Resources{}
	r.readNodes()
	perNode := r.count("ntasks-per-node")
	if res.Tasks = cmp.Or(r.count("ntasks"), perNode); perNode > 0 && res.Tasks > perNode {
		r.fail("ntasks-per-node", fmt.Errorf("%d tasks at %d on each node need several nodes, and stepmgr has one; remove the option", res.Tasks, perNode))
	}
	r.readGres(&res, all)
	r.readTasksPerGPU(&res)
	r.readCPUs(&res, all)
	r.readMemory(&res, all)
	r.readEnding(&res)
	return res, r.err
}

var errNoGPU = errors.New("there is no GPU to count by; ask for one with --gpus, or remove the option")

// readTasksPerGPU works out the tasks from the GPUs, or the GPUs from the tasks.
func (r *reader) readTasksPerGPU(res *Resources) {
	switch perGPU := r.count("ntasks-per-gpu"); {
	case perGPU == 0:
	case res.Tasks == 0 && res.GPUs == 0:
		r.fail("ntasks-per-gpu", errNoGPU)
	case res.Tasks == 0:
		res.Tasks = perGPU * res.GPUs
	case res.GPUs == 0 && res.Limits.Gres == nil && res.Tasks%perGPU == 0:
		res.GPUs = res.Tasks / perGPU
		res.Limits.Gres = new(fmt.Sprint("gpu:", res.GPUs))
	case res.Tasks != perGPU*res.GPUs:
		r.fail("ntasks-per-gpu", fmt.Errorf("that does not match %d tasks on %d GPUs; give only two of the three", res.Tasks, res.GPUs))
	}
	res.Tasks = max(res.Tasks, 1)
}

func (r *reader) readCPUs(res *Resources, all Capacity) {
	cpus := res.Tasks * cmp.Or(r.count("cpus-per-task"), 1)
	if perGPU := r.count("cpus-per-gpu"); perGPU > 0 {
		if cpus = max(res.Tasks, perGPU*res.GPUs); res.GPUs == 0 {
			r.fail("cpus-per-gpu", errNoGPU)
		}
	} else if r.Has("overcommit") {
		cpus /= res.Tasks
	}
	// The values "user" and "mcs" would exclude only other users' jobs, which stepmgr cannot do.
	if mode := r.Options["exclusive"]; mode != "" && mode != "exclusive" {
		r.fail("exclusive", fmt.Errorf("the value %.80q is not supported; write --exclusive alone to have the whole node", mode))
	} else if r.Has("exclusive") {
		cpus = max(cpus, all.CPUs)
	}
	res.Limits.CPUs = new(max(cpus, r.count("mincpus")))
}

// readNodes takes a count or a range, as long as one node satisfies it.
func (r *reader) readNodes() {
	least, _, _ := strings.Cut(strings.TrimSpace(r.Options["nodes"]), "-")
	if count, err := strconv.ParseUint(least, 10, 32); r.Has("nodes") && (err != nil || count != 1) {
		r.fail("nodes", fmt.Errorf("%.80q cannot be had, because stepmgr manages one node; ask for 1", r.Options["nodes"]))
	}
}

func (r *reader) readGres(res *Resources, all Capacity) {
	var asked gres.Request
	if r.Has("gres") {
		var err error
		asked, err = gres.ParseRequest(strings.NewReplacer("gres/", "", "gres:", "", "NONE", gres.None).Replace(cmp.Or(r.Options["gres"], gres.None)))
		r.fail("gres", err)
	}
	// On one node these all count the same GPUs, so they must agree.
	for _, name := range []string{"gpus", "gpus-per-node", "gpus-per-task"} {
		if !r.Has(name) {
			continue
		}
		gpus, err := gres.ParseRequest("gpu:" + strings.ReplaceAll(r.Options[name], ",", ",gpu:"))
		if err != nil {
			r.fail(name, fmt.Errorf("%.80q is not a number of GPUs; write one such as 2 or a100:2", r.Options[name]))
		}
		if name == "gpus-per-task" {
			// Without --ntasks, run as many tasks as there are GPUs for.
			res.Tasks = cmp.Or(res.Tasks, CountGPUs(asked)/max(1, CountGPUs(gpus)))
			for i := range gpus {
				gpus[i].Count = min(gpus[i].Count, math.MaxUint16) * max(res.Tasks, 1)
			}
		}
		if before := CountGPUs(asked); before == 0 {
			asked = append(asked, gpus...)
		} else if before != CountGPUs(gpus) {
			r.fail(name, fmt.Errorf("that makes %d GPUs, and another option asks for %d; keep one of them", CountGPUs(gpus), before))
		}
	}
	if r.Has("exclusive") && all.GPUs > CountGPUs(asked) {
		asked = append(slices.DeleteFunc(asked, func(item gres.Item) bool { return item.Name == "gpu" }), gres.Item{Name: "gpu", Count: all.GPUs})
	}
	if res.GPUs = CountGPUs(asked); len(asked) > 0 || r.Has("gres") {
		res.Limits.Gres = new(slices.DeleteFunc(asked, func(item gres.Item) bool { return item.Count == 0 }).String())
	} else {
		res.GPUs = all.HeldGPUs
	}
}

// CountGPUs adds up the GPUs of all types.
func CountGPUs(request gres.Request) (count uint64) {
	for _, item := range request {
		if item.Name == "gpu" {
			count += min(item.Count, math.MaxUint16)
		}
	}
	return count
}

func (r *reader) readMemory(res *Resources, all Capacity) {
	for name, times := range map[string]uint64{"mem": 1, "mem-per-cpu": *res.Limits.CPUs, "mem-per-gpu": res.GPUs} {
		if !r.Has(name) {
			continue
		}
		switch size, err := quantity.ParseSize(r.Options[name]); {
		case err != nil:
			r.failToRead(name, err)
		case times == 0:
			r.fail(name, errNoGPU)
		case size > math.MaxInt64/times:
			r.fail(name, errors.New("no node has that much; check the unit"))
		default:
			res.Limits.MemoryBytes = new(cmp.Or(size*times, all.MemoryBytes/forms.MiB*forms.MiB))
		}
	}
}

// readEnding reads the time limit, the warning before it, and what an OOM kill leads to.
func (r *reader) readEnding(res *Resources) {
	if text := r.Options["time"]; r.Has("time") {
		if text == "-1" {
			text = "0"
		}
		limit, err := quantity.ParseTimeLimit(text)
		r.failToRead("time", err)
		// Slurm counts whole minutes.
		res.Limits.TimeUSec = quantity.USec((limit + time.Minute - 1).Truncate(time.Minute))
	}
	if r.Has("signal") {
		var err error
		res.Warning, res.WarnScript, err = ParseSignal(r.Options["signal"])
		r.failToRead("signal", err)
	}
	// Use OOMTerm, because OOMKill would also kill the process that writes the verdict
	// into the error file.
	if action, known := map[string]api.OOMAction{"": api.OOMTerm, "1": api.OOMTerm, "0": api.OOMContinue}[r.Options["oom-kill-step"]]; !known {
		r.fail("oom-kill-step", fmt.Errorf("%.80q is neither 0 nor 1; write one of those", r.Options["oom-kill-step"]))
	} else if r.Has("oom-kill-step") {
		res.Limits.OnOOM = &action
	}
}

// ParseSignal reads [R][B]:SIGNAL[@SECONDS].
func ParseSignal(text string) (warning *api.Warning, toScript bool, err error) {
	if flags, rest, flagged := strings.Cut(text, ":"); flagged && strings.Trim(flags, "RBrb") == "" {
		text, toScript = rest, strings.ContainsAny(flags, "Bb")
	}
	name, lead, timed := strings.Cut(text, "@")
	signal, err := signals.Parse(name)
	if err != nil {
		return nil, false, err
	} else if !timed {
		lead = "60"
	}
	seconds, err := strconv.ParseUint(lead, 10, 16)
	if err != nil {
		return nil, false, fmt.Errorf("%.80q is not a number of seconds up to %d; write it as in B:USR1@90", lead, math.MaxUint16)
	}
	// Send the signal at least a second before the limit, so that it arrives before SIGTERM.
	return &api.Warning{Number: int(signal), BeforeUSec: *quantity.USec(time.Duration(max(seconds, 1)) * time.Second)}, toScript, nil
}

// WarningWithin adjusts a warning so that the program has time to install its signal
// handler. A warning that would be due at the very start is moved to half of the time
// limit. limitUSec is nil if there is no limit.
func WarningWithin(warning *api.Warning, limitUSec *uint64) *api.Warning {
	if warning != nil && limitUSec != nil && *limitUSec != 0 && warning.BeforeUSec >= *limitUSec {
		return &api.Warning{Number: warning.Number, BeforeUSec: *limitUSec / 2}
	}
	return warning
}
