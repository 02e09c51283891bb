// Package api defines what stepmgr and its callers say to each other: ids,
// limits, records, events, errors and the messages on the manager's socket.
package api

import "strings"

// The reserved step names.
const (
	// MainStep is the step that every job has. It runs the job's command, if there is one.
	MainStep = "main"
	// ExternStep holds the processes that were adopted into the job.
	ExternStep = "extern"
)

const maxName = 64

// SplitID splits "JOB.STEP" and checks both halves. step is empty for "JOB".
func SplitID(id string) (job, step string, err error) {
	job, step, hasStep := strings.Cut(id, ".")
	if err := checkName("job id", job); err != nil {
		return "", "", err
	}
	if hasStep {
		err = checkName("step name", step)
	}
	return job, step, err
}

// CheckNewJobID checks an id that a caller wants to give a job.
func CheckNewJobID(id string) error {
	if number, ok := strings.CutPrefix(id, "u"); ok && allDigits(number) {
		return Errorf(InvalidArgument, "job id %q has the form that is kept for the numbers of a user's own manager; choose another, such as job-%s", id, number)
	}
	return checkName("job id", id)
}

// CheckNewStepName checks a name that a caller wants to give a step.
func CheckNewStepName(name string) error {
	if name == MainStep || name == ExternStep || allDigits(name) {
		return Errorf(InvalidArgument, "step name %q is reserved, as are %s, %s and all numbers; choose another, or give none to get a number", name, MainStep, ExternStep)
	}
	return checkName("step name", name)
}

func checkName(what, name string) error {
	foreign := func(r rune) bool {
		alphanumeric := r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9'
		return !alphanumeric && r != '_' && r != '+' && r != '-'
	}
	if name == "" || len(name) > maxName || name[0] == '-' || strings.ContainsFunc(name, foreign) {
		return Errorf(InvalidArgument, "bad %s %.80q: use 1 to %d letters, digits, '_', '+' or '-', and do not start with '-'", what, name, maxName)
	}
	return nil
}

func allDigits(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }
