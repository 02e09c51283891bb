package api

import (
	"slices"
	"strings"
)

// The values of Resource.Vendor.
const (
	NVIDIA = "nvidia"
	AMD    = "amd"
)

// WithoutStale returns a copy of an environment without the variables that r.Stale names. It
// keeps those whose value is empty or -1, because such a value hides all GPUs and so cannot
// name a wrong one.
func (r Result) WithoutStale(environment []string) []string {
	return slices.DeleteFunc(slices.Clone(environment), func(entry string) bool {
		name, value, _ := strings.Cut(entry, "=")
		return value != "" && value != "-1" && slices.Contains(r.Stale, name)
	})
}
