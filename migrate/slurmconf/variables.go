package slurmconf

import (
	"errors"
	"slices"
	"strings"
)

const (
	flagNoVariables = "no_gpu_env"
	flagUUIDs       = "env_uuid"
)

// variableFlags maps each of Slurm's flags to its name under "env" in stepmgr.yaml.
var variableFlags = []struct{ flag, runtime string }{
	{"nvidia_gpu_env", "cuda"}, {"amd_gpu_env", "rocr"}, {"intel_gpu_env", "ze"}, {"opencl_env", "opencl"},
}

// variables says which environment variables a line chooses for its GPUs.
type variables struct {
	// env is nil if the line does not choose them, and empty if it wants none.
	env   []string
	uuids bool
}

func (rec record) variables() variables {
	flags := splitFlags(rec.get(fieldFlags).value)
	v := variables{uuids: slices.Contains(flags, flagUUIDs)}
	if slices.Contains(flags, flagNoVariables) {
		v.env = []string{}
	}
	for _, choice := range variableFlags {
		if slices.Contains(flags, choice.flag) {
			v.env = append(v.env, choice.runtime)
		}
	}
	return v
}

func (rec record) checkVariables() error {
	if flags := rec.get(fieldFlags); len(rec.variables().env) > 0 && slices.Contains(splitFlags(flags.value), flagNoVariables) {
		return flags.refuse(errors.New(flagNoVariables + " contradicts the flags that set a variable; remove one or the other"))
	}
	return nil
}

// or returns v, completed from another line if v chooses no variables.
func (v variables) or(other variables) variables {
	if v.env == nil {
		v.env, v.uuids = other.env, v.uuids || other.uuids
	}
	return v
}

// variablesFor chooses a line's variables as Slurm does. A line without such flags
// inherits those of the previous line of the same name. Failing that, shares inherit those
// of the GPUs. AutoDetect decides last.
func (p *pool) variablesFor(rec record, r resource) variables {
	if !r.isGPU() {
		return variables{}
	}
	v := rec.variables().or(p.lastVariables[r.name])
	p.lastVariables[r.name] = v
	if r.isShared() {
		v = v.or(p.gpuVariables)
	}
	// With detect, stepmgr learns the vendor by itself. For listed files it may not, so
	// write out the variable that AutoDetect implies.
	if runtime := detectors[strings.ToLower(p.detectorOf(rec).value)].runtime; v.env == nil && runtime != "" && !r.detect {
		v.env = []string{runtime}
	}
	return v
}
