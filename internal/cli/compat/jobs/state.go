package jobs

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/explain"
)

// A State is one of Slurm's, by its long name.
type State string

// These are the states that a job can have in stepmgr.
const (
	Pending     State = "PENDING"
	Running     State = "RUNNING"
	Suspended   State = "SUSPENDED"
	Completing  State = "COMPLETING"
	Completed   State = "COMPLETED"
	Failed      State = "FAILED"
	Cancelled   State = "CANCELLED"
	Timeout     State = "TIMEOUT"
	OutOfMemory State = "OUT_OF_MEMORY"
)

// codes has the long and short names of all of Slurm's states, because clients also ask
// for states that never occur here. They are in the order in which squeue sorts them.
var codes = [...][2]string{
	{"PENDING", "PD"}, {"RUNNING", "R"}, {"SUSPENDED", "S"}, {"COMPLETING", "CG"},
	{"COMPLETED", "CD"}, {"CANCELLED", "CA"}, {"FAILED", "F"}, {"TIMEOUT", "TO"}, {"OUT_OF_MEMORY", "OOM"},
	{"BOOT_FAIL", "BF"}, {"CONFIGURING", "CF"}, {"DEADLINE", "DL"}, {"NODE_FAIL", "NF"}, {"PREEMPTED", "PR"}, {"REQUEUED", "RQ"},
	{"REQUEUE_FED", "RF"}, {"REQUEUE_HOLD", "RH"}, {"RESIZING", "RS"}, {"RESV_DEL_HOLD", "RD"}, {"REVOKED", "RV"},
	{"SIGNALING", "SI"}, {"SPECIAL_EXIT", "SE"}, {"STAGE_OUT", "SO"}, {"STOPPED", "ST"},
}

// Rank is the state's place in squeue's order.
func (s State) Rank() int {
	return slices.IndexFunc(codes[:], func(names [2]string) bool { return names[0] == string(s) })
}

// Code returns the short name.
func (s State) Code() string { return codes[s.Rank()][1] }

// Final reports whether a job in this state is over.
func (s State) Final() bool {
	return slices.Contains([]State{Completed, Cancelled, Failed, Timeout, OutOfMemory}, s)
}

// Accounted returns the state as sacct shows it. Clients treat every state other than
// PENDING and RUNNING as the end of the job.
func (s State) Accounted() State {
	if s == Suspended || s == Completing {
		return Running
	}
	return s
}

// ParseStates reads long and short names in any case, or "all", separated by commas.
func ParseStates(list string) (states []State, err error) {
	for word := range strings.SplitSeq(strings.ToUpper(list), ",") {
		before := len(states)
		for _, names := range codes {
			if word == "ALL" || slices.Contains(names[:], strings.TrimSpace(word)) {
				states = append(states, State(names[0]))
			}
		}
		if len(states) == before {
			return nil, fmt.Errorf("%.80q is not a state; write one such as PENDING, R, FAILED or OOM, or all", word)
		}
	}
	return states, nil
}

func stateOf(r *api.Record) State {
	switch r.State {
	case api.Pending:
		return Pending
	case api.Running:
		return Running
	case api.Suspended:
		return Suspended
	case api.Completing, api.Stuck:
		return Completing
	case api.Completed:
		return Completed
	case api.Cancelled:
		return Cancelled
	case api.Timeout:
		return Timeout
	case api.OutOfMemory:
		return OutOfMemory
	}
	// A lost job is reported as FAILED too. After NODE_FAIL, Snakemake would avoid this
	// node, which is the only one.
	return Failed
}

// SlurmState returns the job's state. A failed job is OUT_OF_MEMORY if one of its steps
// ran out of memory, because submitit and Snakemake do their work in a step but read only
// the job's state.
func (j Job) SlurmState() State {
	if j.State == api.StateFailed && (j.StepHitJobLimit || j.overrunStep() != nil) {
		return OutOfMemory
	}
	return stateOf(j.Record)
}

func (j Job) overrunStep() *api.Record {
	if at := slices.IndexFunc(j.Steps, func(step *api.Record) bool { return step.State == api.OutOfMemory }); at >= 0 {
		return j.Steps[at]
	}
	return nil
}

// StepState returns a step's state. As in Slurm, a step that was ended by any signal is CANCELLED.
func StepState(step *api.Record) State {
	state := stateOf(step)
	if (state == Failed && step.Signal != nil) || (state == Timeout && step.Step == api.MainStep) || (state == Timeout && step.Ending.Cause == api.EndJobTimeLimit) {
		return Cancelled
	}
	return state
}

// ExitCode writes the exit status of a job or step as CODE:SIGNAL.
func ExitCode(r *api.Record, state State) string {
	switch {
	case state == OutOfMemory:
		return "0:125"
	case state == Failed && r.ExitCode == nil && r.Signal == nil:
		return "1:0" // Some clients look only at this field, so a failure must not show as 0:0.
	}
	return fmt.Sprintf("%d:%d", *cmp.Or(r.ExitCode, new(int)), *cmp.Or(r.Signal, new(int)))
}

// Reason returns Slurm's word for why a job waits, or for why it has ended.
func (j Job) Reason() string {
	switch state := j.SlurmState(); {
	case j.Pending != nil:
		return j.reasonToWait()
	case j.Ending != nil && j.Ending.Cause == api.EndDependency:
		return "DependencyNeverSatisfied"
	case state == OutOfMemory:
		return "OutOfMemory"
	case state == Timeout:
		return "TimeLimit"
	case state == Failed && j.NeverRan():
		return "JobLaunchFailure"
	case j.State == api.Lost:
		return "NodeDown"
	case state == Failed:
		return "NonZeroExitCode"
	}
	return "None"
}

func (j Job) reasonToWait() string {
	switch wait := j.Pending; wait.Reason {
	case api.PendingHeld:
		if wait.HeldBy != nil && *wait.HeldBy != j.UID {
			return "JobHeldAdmin"
		}
		return "JobHeldUser"
	case api.PendingDependency:
		return "Dependency"
	case api.PendingBegin:
		return "BeginTime"
	case api.PendingPaused:
		return "PartitionDown"
	case api.PendingArrayLimit:
		return "JobArrayTaskLimit"
	case api.PendingStartFailed:
		return "JobLaunchFailure"
	case api.PendingUnavailable:
		return "ReqNodeNotAvail"
	case api.PendingCeiling:
		return "AssociationResourceLimit"
	case api.PendingResources:
		return "Resources"
	case api.PendingTurn:
		return "Priority"
	}
	return "None"
}

// Verdict says in stepmgr's words which limit or event has ended the job, or returns "".
func (j Job) Verdict() string {
	if step := j.overrunStep(); step != nil && j.State == api.StateFailed {
		return "step " + j.StepName(step.Step) + ": " + Verdict(step)
	}
	return Verdict(j.Record)
}

// Verdict is Job.Verdict for one step.
func Verdict(r *api.Record) string {
	switch {
	case r.OOM != nil && r.OOM.Kills > 0:
		return explain.OOM(*r)
	case r.Error != nil:
		return "never ran: " + *r.Error
	}
	return explain.Ending(*r)
}

// StartedStates are stepmgr's states of a job that has started and not ended.
func StartedStates() []api.State {
	return []api.State{api.Running, api.Suspended, api.Completing, api.Stuck}
}
