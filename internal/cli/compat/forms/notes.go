package forms

import "strings"

// Notes are the values that sbatch and srun store in a job's record, for the other
// commands to show. Later releases read old records, so a key must never change its
// meaning.
type Notes []string

// Options that were accepted but have no effect are stored under ignoredPrefix, and
// everything else under usedPrefix.
const (
	ignoredPrefix = "ignored."
	usedPrefix    = "slurm."
)

// Ignore records an option that has no meaning on a single node.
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
