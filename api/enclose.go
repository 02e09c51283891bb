package api

// An Enclosure describes a step for processes that another program has forked, such as a
// scheduler's node daemon. That program should keep them from executing their command until
// the manager has answered.
type Enclosure struct {
	// Key makes the request safe to repeat; see StepSpec.
	Key string `json:"key,omitempty"`
	// Job is the job, and Name the step in it. Name may be a number or "extern".
	Job  Target `json:"job"`
	Name string `json:"name"`
	// PIDs are the processes to move. If the step is live, they are added to it.
	PIDs []int `json:"pids,omitempty"`
	// Supervisor is the process whose death ends the step; 0 means the caller.
	Supervisor int `json:"supervisor,omitempty"`
	// Limits and BestEffort apply only if this request creates the step.
	Limits     Limits `json:"limits"`
	BestEffort bool   `json:"best_effort,omitempty"`
}
