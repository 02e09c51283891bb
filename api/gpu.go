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

// WithoutStale returns what a task may inherit of an environment. A stale variable
// stays if it is empty or -1, since it then names no GPU and hides them all.
func (r Result) WithoutStale(environment []string) []string {
	return slices.DeleteFunc(slices.Clone(environment), func(entry string) bool {
		name, value, _ := strings.Cut(entry, "=")
		return value != "" && value != "-1" && slices.Contains(r.Stale, name)
	})
}
