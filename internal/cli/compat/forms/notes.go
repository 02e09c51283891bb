package forms

import "strings"

// Notes are what sbatch and srun keep in a job's record, for the other commands to show.
// Records outlast releases, so a key must keep its meaning.
type Notes []string

// The options that were accepted and have no effect are noted under one prefix, and all else under the other.
const (
	ignoredPrefix = "ignored."
	usedPrefix    = "slurm."
)

// Ignore notes an option that means nothing on one node.
func (n *Notes) Ignore(option, value string) { *n = append(*n, ignoredPrefix+option+"="+value) }

// Add notes a value, unless it is empty.
func (n *Notes) Add(key, value string) {
	if value != "" {
		*n = append(*n, usedPrefix+key+"="+value)
	}
}

// Get returns what Ignore or Add has noted, or "".
func (n Notes) Get(key string) string {
	for _, note := range n {
		name, value, _ := strings.Cut(note, "=")
		if _, bare, _ := strings.Cut(name, "."); bare == key && (strings.HasPrefix(name, ignoredPrefix) || strings.HasPrefix(name, usedPrefix)) {
			return value
		}
	}
	return ""
}
