package manager

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/queue"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// checkStart makes the checks that apply both to a new job and to a new step.
func checkStart(ctx context.Context, c Caller, spec api.StepSpec) (*startRequest, error) {
	errs := []error{checkKey(spec.Key), checkLabel("--name", spec.Label), checkNotes(spec.Notes), checkBestEffortFor(spec.BestEffortFor)}
	if spec.NewJobID != "" {
		errs = append(errs, api.CheckNewJobID(spec.NewJobID))
	}
	if spec.Name != "" {
		errs = append(errs, api.CheckNewStepName(spec.Name))
	}
	if spec.Job != "" && spec.NewJobID != "" {
		errs = append(errs, api.Errorf(api.InvalidArgument, "--id names a new job and --job an existing one; give only one"))
	}
	if strings.Contains(spec.Job, ".") {
		errs = append(errs, api.Errorf(api.InvalidArgument, "--job takes a job's id, not the step %.80q; name the new step with --step", spec.Job))
	}
	from, err := locate(c.PID)
	return &startRequest{ctx: ctx, caller: c, from: from, spec: spec}, cmp.Or(append(errs, err)...)
}

const maxKeyBytes = 64

// checkKey checks a request's key. This also matters for safety, because the key is used as a
// file name.
func checkKey(key string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	if key != "" && (len(key) < 16 || len(key) > maxKeyBytes || strings.Trim(key, allowed) != "") {
		return api.Errorf(api.InvalidArgument, "bad key %.80q: use 16 to 64 letters and digits", key)
	}
	return nil
}

// checkTargetKey is like checkKey, but also accepts the keys that the queue derives from a
// request's key.
func checkTargetKey(key string) error {
	if request, made := queue.RequestKey(key); made && request != "" && len(key) < 2*maxKeyBytes && strings.Trim(key[len(request):], "-0123456789al") == "" {
		key = request
	}
	return checkKey(key)
}

func checkLabel(what, text string) error {
	if len(text) > api.MaxLabelBytes {
		return api.Errorf(api.InvalidArgument, "%s has %d bytes, and at most %d are allowed; shorten it", what, len(text), api.MaxLabelBytes)
	} else if strings.ContainsRune(text, 0) {
		return api.Errorf(api.InvalidArgument, "%s holds a NUL byte; remove it", what)
	}
	return nil
}

func checkNotes(notes []string) error {
	size := 0
	for _, note := range notes {
		if size += len(note); size > api.MaxNotesBytes {
			return api.Errorf(api.TooMany, "the notes take more than %d bytes; shorten them", api.MaxNotesBytes)
		} else if strings.IndexByte(note, '=') < 1 || strings.ContainsRune(note, 0) {
			return api.Errorf(api.InvalidArgument, "%.80q is not a note; write KEY=VALUE, without NUL bytes", note)
		}
	}
	return nil
}

func checkBestEffortFor(flags []string) error {
	known := []string{"cpus", job.GresFlag, job.OOMKillStepFlag, limits.PrivateTmpFlag, limits.DelegateFlag, limits.ContainFlag}
	for _, resource := range cgroup.Resources() {
		known = append(known, string(resource))
	}
	for at, flag := range flags {
		if !slices.Contains(known, flag) || slices.Contains(flags[:at], flag) {
			return api.Errorf(api.InvalidArgument, "best effort is asked for %.80q, which is no limit or is named twice; choose from %s", flag, strings.Join(known, ", "))
		}
	}
	return nil
}

func checkSubmission(c Caller, s api.Submission) error {
	const mostGrowth = 100
	invalid := func(format string, args ...any) error { return api.Errorf(api.InvalidArgument, format, args...) }
	switch step, memory := s.Step, s.Step.Limits.MemoryBytes; {
	case step.Job != "" || step.NewJobID != "" || step.Name != "" || len(step.Held) > 0 || step.Queue:
		return invalid("a submission is a new, detached job with a number of its own; give it no job, id, step name or held tasks")
	case s.Dependencies() > api.MaxDependencies:
		return api.Errorf(api.TooMany, "a job may wait for at most %d others; submit those as an array, and name that", api.MaxDependencies)
	case s.Retry < 0 || s.Retry > api.MaxRetries:
		return invalid("--retry %d is out of range; give a number from 0 to %d", s.Retry, api.MaxRetries)
	case s.RetryMemory == 0:
	case !(s.RetryMemory > 1 && s.RetryMemory <= mostGrowth):
		return invalid("--retry-mem %g is not a factor above 1 and up to %d; give one such as 1.5 or 2", s.RetryMemory, mostGrowth)
	case s.Retry == 0:
		return invalid("--retry-mem says how a retry grows, and there is none; give --retry too")
	case memory == nil || *memory == 0:
		return invalid("--retry-mem multiplies the job's limit on memory, and it has none; give --mem too")
	}
	return cmp.Or(checkBegin(s.Begin), queue.CheckPriority(c, s.Priority, 0))
}

// checkBegin refuses a time that is most likely a mistake, and that a record might not be able to hold.
func checkBegin(at time.Time) error {
	if time.Until(at) > quantity.MaxDuration || at.UTC().Year() < 1 {
		return api.Errorf(api.InvalidArgument, "--begin may be at most 20 years ahead; check the date")
	}
	return nil
}

func checkCommand(spec api.StepSpec) error {
	size := 0
	for _, text := range slices.Concat(spec.Command, spec.Environment, spec.CallerEnvironment, []api.Text{spec.Directory, spec.Stdout, spec.Stderr}) {
		if bytes.IndexByte(text, 0) >= 0 {
			return api.Errorf(api.InvalidArgument, "%.80q holds a NUL byte, which no argument, variable or path can; remove it", text)
		}
		size += len(text) + 1
	}
	for _, entry := range spec.Environment {
		if bytes.IndexByte(entry, '=') < 1 {
			return api.Errorf(api.InvalidArgument, "%.80q is not a variable; write NAME=VALUE", entry)
		}
	}
	switch tasks := max(spec.Tasks, len(spec.Held)); {
	case len(spec.Command) == 0:
		return api.Errorf(api.InvalidArgument, "there is no command; give one after \"--\"")
	case len(spec.Held) > 0 && spec.Relay != nil:
		return api.Errorf(api.InvalidArgument, "a step has held tasks or relayed ones; give only one of the two")
	case size > api.MaxCommandBytes:
		return api.Errorf(api.TooMany, "the command and its environment take %d bytes, and at most %d are allowed; pass the data in a file", size, api.MaxCommandBytes)
	case spec.Tasks < 0 || tasks > api.MaxTasks:
		return api.Errorf(api.TooMany, "a step has 1 to %d tasks; use several steps", api.MaxTasks)
	case spec.Umask != nil && *spec.Umask > 0o777:
		return api.Errorf(api.InvalidArgument, "umask %#o is above 0777", *spec.Umask)
	}
	return nil
}

func checkEnclosure(spec api.Enclosure) error {
	switch {
	case strings.Contains(spec.Job.ID, "."):
		return api.Errorf(api.InvalidArgument, "%.80q is a step; give the job's id, and the step's name apart", spec.Job.ID)
	case spec.Name == api.MainStep:
		return api.Errorf(api.InvalidArgument, "the step %s is the job's own; choose another name", api.MainStep)
	case len(spec.PIDs) > api.MaxTasks:
		return api.Errorf(api.TooMany, "a step has at most %d tasks; use several steps", api.MaxTasks)
	}
	_, _, err := api.SplitID("job." + spec.Name)
	return cmp.Or(err, checkKey(spec.Key))
}
