package store

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/placement"
)

// formatVersion covers live state, history and the job-number file. Adding a
// field whose zero value is right for old data needs no new version.
const formatVersion = 1

// errNewer marks data that a later release wrote, and that must be left alone.
var errNewer = errors.New("was written by a newer stepmgr; install that release again")

// A Step is a step's saved state: the part that the job saves, and the part that only the
// manager knows.
type Step struct {
	Version int `json:"version"`
	// Revision rises with each save, and shows which of two copies is newer.
	Revision uint64         `json:"revision"`
	BootID   string         `json:"boot_id"`
	Site     placement.Site `json:"site"`
	// EscapeID stands for the step in the kernel's table of processes. It is 0 in the state of earlier releases.
	EscapeID uint64 `json:"escape_id,omitempty"`
	job.SavedStep
}

func decodeStep(data []byte) (Step, error) {
	var head struct{ Version int }
	if json.Unmarshal(data, &head) == nil && head.Version > formatVersion {
		return Step{}, errNewer
	}
	var step Step
	if err := json.Unmarshal(data, &step); err != nil {
		return Step{}, fmt.Errorf("is damaged (%w)", err)
	}
	if step.Version < 1 || step.Record.Key == "" || step.JobKey == "" || step.Phase == "" || step.Site.Scope == "" {
		return Step{}, errors.New("is damaged (fields are missing)")
	}
	return step, nil
}
