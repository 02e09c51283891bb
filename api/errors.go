package api

import (
	"errors"
	"fmt"
)

// A Code names a kind of error. On D-Bus it follows "org.stepmgr1.Error.".
type Code string

// The kinds of error.
const (
	InvalidArgument Code = "InvalidArgument"
	NoSuchJob       Code = "NoSuchJob"
	NoSuchStep      Code = "NoSuchStep"
	NoSuchProcess   Code = "NoSuchProcess"
	// Exists means that a live job or step has the id.
	Exists       Code = "Exists"
	AccessDenied Code = "AccessDenied"
	// Taken means that other jobs or steps hold the CPUs or devices that were asked for.
	Taken Code = "Taken"
	// MayNotCreate means that this manager creates no jobs for the caller, who should use a
	// manager of their own.
	MayNotCreate Code = "MayNotCreate"
	// NoSlurmSteps means that the caller is inside a Slurm job, and no manager makes steps there.
	NoSlurmSteps Code = "NoSlurmSteps"
	// Unenforceable means that a limit, or freezing, cannot work on this node.
	Unenforceable Code = "Unenforceable"
	// WrongState means that the job or step is suspended, ending or finished.
	WrongState Code = "WrongState"
	// TooMany means that a request exceeds a ceiling, or one of the manager's own bounds.
	TooMany Code = "TooMany"
	// NoMemory means that a step's cgroups cannot be created, because the job or a cgroup
	// above it is at its memory limit.
	NoMemory Code = "NoMemory"
	// StepStuck means that SIGKILL has not emptied the step by its deadline.
	StepStuck Code = "StepStuck"
	TimedOut  Code = "TimedOut"
	// Interrupted means that a start was undone before its command ran, and may
	// be tried again with new tasks.
	Interrupted Code = "Interrupted"
	// NeedsRelay means that held tasks cannot enter the step, because it has mounts of its
	// own. Ask again with StepSpec.Relay, or for a detached step.
	NeedsRelay Code = "NeedsRelay"
	// Dequeued means that a start was cancelled while it waited in the queue.
	Dequeued Code = "Dequeued"
	// Unavailable means that no manager answers.
	Unavailable Code = "Unavailable"
	Failed      Code = "Failed"
)

// An Error is a refusal or failure. Its message names the cause and the remedy.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// Errorf makes an Error.
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// CodeOf returns the Code in err's chain: Failed if there is none, and "" for nil.
func CodeOf(err error) Code {
	if err == nil {
		return ""
	}
	if known, ok := errors.AsType[*Error](err); ok {
		return known.Code
	}
	return Failed
}
