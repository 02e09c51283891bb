package api

// An Op is an operation on the manager's socket.
type Op string

// The operations.
const (
	OpCreateJob Op = "create-job"
	OpStart     Op = "start"
	OpExited    Op = "exited"
	OpStatus    Op = "status"
	OpWait      Op = "wait"
	OpCancel    Op = "cancel"
	OpSignal    Op = "signal"
	OpSuspend   Op = "suspend"
	OpResume    Op = "resume"
	OpUpdate    Op = "update"
	OpAdopt     Op = "adopt"
	OpEnclose   Op = "enclose"
	OpEnd       Op = "end"
	OpList      Op = "list"
	OpSummaries Op = "summaries"
	OpHistory   Op = "history"
	OpEvents    Op = "events"
	OpNode      Op = "node"
	OpReload    Op = "reload"

	OpSubmit      Op = "submit"
	OpAmend       Op = "amend"
	OpRequeue     Op = "requeue"
	OpQueue       Op = "queue"
	OpPauseQueue  Op = "pause-queue"
	OpResumeQueue Op = "resume-queue"
	OpBeginCancel Op = "begin-cancel"
)

// A Request is the one line of JSON that a client sends on a connection. The
// manager refuses fields that it does not know, so that no limit is ignored.
// Use package client rather than this.
type Request struct {
	Op         Op         `json:"op"`
	Target     Target     `json:"target,omitzero"`
	Job        *JobSpec   `json:"job,omitempty"`
	Step       *StepSpec  `json:"step,omitempty"`
	Enclosure  *Enclosure `json:"enclosure,omitempty"`
	Limits     *Limits    `json:"limits,omitempty"`
	BestEffort bool       `json:"best_effort,omitempty"`
	GraceUSec  *uint64    `json:"grace_usec,omitempty"`
	Signal     int        `json:"signal,omitempty"`
	PID        int        `json:"pid,omitempty"`
	// WithRelay says that the Relay of Step has been sent beside the request.
	WithRelay bool `json:"with_relay,omitempty"`
	// Statuses are the tasks' wait statuses, by rank.
	Statuses []uint32 `json:"statuses,omitempty"`
	Filter   Filter   `json:"filter,omitzero"`

	Submission *Submission `json:"submission,omitempty"`
	Amendment  *Amendment  `json:"amendment,omitempty"`
	// Reason is why the queue is paused.
	Reason string `json:"reason,omitempty"`
}

// A Response is one of the lines of JSON that answer a Request. The last has Done set.
type Response struct {
	Done  bool   `json:"done,omitempty"`
	Error *Error `json:"error,omitempty"`
	// Busy says that the Error is a temporary overload, so the client may ask again.
	Busy bool `json:"busy,omitempty"`
	// Target gives the key of the job or step that the request named by id.
	Target *Target `json:"target,omitempty"`
	Record *Record `json:"record,omitempty"`
	Result *Result `json:"result,omitempty"`
	Node   *Node   `json:"node,omitempty"`
	Event  *Event  `json:"event,omitempty"`

	Queue    *Queue    `json:"queue,omitempty"`
	Requeued *Requeued `json:"requeued,omitempty"`
	Summary  *Summary  `json:"summary,omitempty"`
}

// InnerRecord returns the record that a response carries in any of its fields, or nil.
func (r Response) InnerRecord() *Record {
	switch {
	case r.Event != nil:
		return &r.Event.Record
	case r.Result != nil:
		return &r.Result.Record
	}
	return r.Record
}

// A Result is the outcome of a start or an update.
type Result struct {
	Record Record `json:"record"`
	// Warnings explain the limits that are not in force.
	Warnings []string `json:"warnings,omitempty"`
	// Environment is what each held task must add to its own.
	Environment []string `json:"environment,omitempty"`
	// Stale names the variables that each held task must not inherit; see WithoutStale.
	Stale []string `json:"stale,omitempty"`
}
