package api

import (
	"cmp"
	"time"
)

// A Summary is the part of a record that a table of live steps and pending jobs needs. It costs
// the manager far less than the whole record. A value that is not known is nil.
type Summary struct {
	ID      string     `json:"id"`
	Job     string     `json:"job"`
	Step    string     `json:"step"`
	Key     string     `json:"key"`
	UID     uint32     `json:"uid,omitempty"`
	Name    string     `json:"name,omitempty"`
	Command []string   `json:"command,omitempty"`
	State   State      `json:"state"`
	Started time.Time  `json:"started,omitzero"`
	Pending *Wait      `json:"pending,omitempty"`
	Array   *Array     `json:"array,omitempty"`
	Gres    []Resource `json:"gres,omitempty"`

	WallUSec *uint64 `json:"wall_usec,omitempty"`
	CPUUSec  *uint64 `json:"cpu_usec,omitempty"`
	// MemoryBytes is the current use, or the peak once the step has no process left.
	MemoryBytes      *uint64 `json:"memory_bytes,omitempty"`
	TimeLimitUSec    *uint64 `json:"time_limit_usec,omitempty"`
	MemoryLimitBytes *uint64 `json:"memory_limit_bytes,omitempty"`
}

// Summary returns the summary of a record.
func (r Record) Summary() Summary {
	return Summary{
		ID: r.ID, Job: r.Job, Step: r.Step, Key: r.Key, UID: r.UID, Name: r.Name, Command: r.Command,
		State: r.State, Started: r.Started, Pending: r.Pending, Array: r.Array, Gres: r.Gres,
		WallUSec: r.Usage.WallUSec, CPUUSec: r.Usage.CPUUSec, MemoryBytes: cmp.Or(r.Usage.MemoryBytes, r.Usage.MemoryPeakBytes),
		TimeLimitUSec: r.Limits.TimeUSec, MemoryLimitBytes: r.Limits.MemoryBytes,
	}
}

// Record returns a record that has only what the summary has.
func (s Summary) Record() Record {
	return Record{
		ID: s.ID, Job: s.Job, Step: s.Step, Key: s.Key, UID: s.UID, Name: s.Name, Command: s.Command,
		State: s.State, Started: s.Started, Pending: s.Pending, Array: s.Array, Gres: s.Gres,
		Usage:  Usage{WallUSec: s.WallUSec, CPUUSec: s.CPUUSec, MemoryBytes: s.MemoryBytes},
		Limits: Limits{TimeUSec: s.TimeLimitUSec, MemoryBytes: s.MemoryLimitBytes},
	}
}
