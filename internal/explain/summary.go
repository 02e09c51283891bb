package explain

import (
	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/quantity"
)

// Summary sums up how a step ended and what it used.
func Summary(r api.Record) []string {
	return []string{Subject(r) + ": " + Outcome(r) + ", after " + quantity.FormatDuration(quantity.Duration(r.Usage.WallUSec))}
}
