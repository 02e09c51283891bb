package forms

import (
	"os"
	"strings"
)

// The names that stand in for what one node does not have.
const (
	Cluster          = "stepmgr"
	DefaultPartition = "main"
)

// Host returns the node's name without its domain.
func Host() string {
	name, _ := os.Hostname() // It cannot fail on Linux.
	short, _, _ := strings.Cut(name, ".")
	return short
}
