package forms

import (
	"os"
	"strings"
)

// A single node has no cluster and no partitions, so these names are shown instead.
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
