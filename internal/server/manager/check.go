package manager

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/api"
)

// checkStart checks what jobs and steps have in common.
func checkStart(ctx context.Context, c Caller, spec api.StepSpec) (*startRequest, error) {
	errs := []error{checkKey(spec.Key)}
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

// checkKey matters for safety too: a key names a file.
func checkKey(key string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	if key != "" && (len(key) < 16 || len(key) > 64 || strings.Trim(key, allowed) != "") {
		return api.Errorf(api.InvalidArgument, "bad key %.80q: use 16 to 64 letters and digits", key)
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
