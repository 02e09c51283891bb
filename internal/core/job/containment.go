package job

import (
	"errors"
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

const (
	// maxEscapes bounds the number of escaped processes that a record names. maxCgroupBytes
	// bounds the name and the cgroup path of each.
	maxEscapes     = 16
	maxCgroupBytes = 256
	// relayThreads is how many threads a relayed task may have before it executes its command.
	relayThreads = 8
)

// Abilities say what a manager can do to keep a job's files and processes together.
type Abilities struct {
	// Mounts needs the system's manager, and Delegation needs cgroup v2 with its controllers.
	Mounts, Delegation, SeesEscapes bool
}

// OwnCgroupRoot reports whether a step's tasks see its payload as the root of the cgroup
// tree. That keeps container runtimes inside the step, and keeps tasks that run as root from
// changing the step's limits.
func (a Abilities) OwnCgroupRoot(inForce api.Limits, taskUID uint32) bool {
	return a.Mounts && a.Delegation && limits.On(inForce.Delegate) && (limits.On(inForce.Contain) || taskUID == 0)
}

// OwnMounts reports whether a step has a mount namespace, which held tasks cannot enter.
func (a Abilities) OwnMounts(inForce api.Limits, taskUID uint32) bool {
	return (a.Mounts && limits.On(inForce.PrivateTmp)) || a.OwnCgroupRoot(inForce, taskUID)
}

// ErrNeedsRelay is the error for a request with held tasks, if the step has OwnMounts.
var ErrNeedsRelay = api.Errorf(api.NeedsRelay, "the step has mounts of its own, which processes that were forked outside cannot enter; start it detached, or with \"stepmgr run\"")

// TaskUID returns the user that a step's tasks run as.
func (s StepState) TaskUID() uint32 {
	if s.Record.Detached {
		return s.Record.UID
	}
	return s.Requester
}

// ForkedByAnchor reports whether the anchor is the tasks' parent.
func (s StepState) ForkedByAnchor() bool { return s.Record.Detached || s.Relayed }

// settleContainment handles the parts of --contain that a new step cannot have: it refuses
// the start, or lists them as unenforced. It is the first thing in a start, because those
// parts decide who forks the tasks.
func (j *Job) settleContainment(s *step) error {
	start, can, wanted := s.start, j.traits.Abilities, j.inForce(s)
	var refusal error
	drop := func(flag string, asked bool, cause, remedy string) {
		e := enforcement{bestEffort: start.bestEffort, bestEffortFor: start.bestEffortFor}
		if refusal == nil {
			refusal = e.refuseOrMarkUnenforced(flag, asked, LimitError{Err: errors.New(cause), Remedy: remedy, Moot: true})
			s.Record.Unenforced, start.warnings = append(slices.Clone(s.Record.Unenforced), flag), append(start.warnings, e.warnings...)
		}
	}
	own, contain := limits.Effective(s.Own, s.Own), limits.On(wanted.Contain)
	if cause, remedy := j.whyNoPrivateTmp(s); cause != "" && limits.On(wanted.PrivateTmp) {
		// A step of adopted processes keeps --contain without the private directories, because
		// the processes that leave it can still be ended.
		if contain && (start.Tasks > 0 || !limits.On(j.main.Record.Limits.PrivateTmp)) {
			drop(limits.ContainFlag, limits.On(own.Contain), cause, remedy)
		}
		drop(limits.PrivateTmpFlag, limits.On(own.PrivateTmp) && !limits.On(own.Contain), cause, remedy)
	}
	if limits.EndsEscaped(j.inForce(s)) && !can.SeesEscapes {
		s.Record.Unenforced = append(slices.Clone(s.Record.Unenforced), limits.EscapedProcesses)
		start.warnings = append(start.warnings, "a process that leaves the job will not end with it, because the manager cannot follow processes here; its log tells why")
	}
	if limits.On(wanted.Delegate) && !can.Delegation {
		drop(limits.DelegateFlag, limits.On(s.Own.Delegate) && !contain, "only cgroup v2 can hand over a cgroup safely", "run \"stepmgr migrate\" for the way there")
	}
	if refusal != nil {
		return refusal
	}
	return j.checkStartInNamespaces(s, own)
}

// whyNoPrivateTmp returns "" if the step's processes can have the job's private directories.
func (j *Job) whyNoPrivateTmp(s *step) (cause, remedy string) {
	switch {
	case !j.traits.Abilities.Mounts:
		return "this manager may not make mounts", "use the system's service, outside a container, as root or as a member of its group"
	case s == j.main:
		return "", ""
	case j.traits.InSlurm:
		return "the private directories are a whole job's, and this job is Slurm's", "ask an administrator for Slurm's own, with job_container/tmpfs"
	case !limits.On(j.main.Record.Limits.PrivateTmp):
		return "the private directories are a whole job's, and job " + s.Record.Job + " has none", "give the flag when the job is created"
	case s.start.Tasks == 0:
		return "a process that already runs cannot be given other mounts", "start it with \"stepmgr run\""
	}
	return "", ""
}

func (j *Job) checkStartInNamespaces(s *step, own api.Limits) error {
	inForce, tasks := j.inForce(s), uint64(s.start.Tasks)
	switch asked, has := own.PrivateTmpBytes, inForce.PrivateTmpBytes; {
	case asked != nil && limits.On(inForce.PrivateTmp) && (has == nil || *has > *asked):
		return api.Errorf(api.InvalidArgument, "--private-tmp=%s: a step shares its job's directories, and cannot bound them further; give the size when the job is created", quantity.FormatSize(*asked))
	case tasks > 0 && !s.ForkedByAnchor() && j.traits.Abilities.OwnMounts(inForce, s.TaskUID()):
		return ErrNeedsRelay
	case s.Relayed && inForce.Pids != nil && *inForce.Pids < relayThreads*tasks:
		return api.Errorf(api.InvalidArgument, "--pids %d is too few for an attached step with mounts of its own, where each task needs %d for a moment; give at least %d, or use --detach",
			*inForce.Pids, relayThreads, relayThreads*tasks)
	}
	return nil
}

// takesRunningProcesses returns an error for a step with private directories. A process that
// is already running cannot be given those directories, and the step's record would wrongly
// say that it has them.
func (s *step) takesRunningProcesses() error {
	if !limits.On(s.Record.Limits.PrivateTmp) {
		return nil
	}
	return api.Errorf(api.WrongState, "step %s has private directories, which a process that already runs cannot be given; adopt it into job %s, whose extern step goes without them",
		s.Record.ID, s.Record.Job)
}

func (e Escaped) apply(j *Job, s *step) {
	r := &s.Record
	if s.phase >= Finished || slices.ContainsFunc(r.Escaped, func(known api.Escape) bool { return known.PID == e.PID }) {
		return
	}
	// Once the list is full, further escapes are only counted. So a step with endless escapes
	// causes no more saves.
	if r.Escapes++; len(r.Escaped) == maxEscapes {
		j.publish(s)
		return
	}
	r.Escaped = append(slices.Clip(r.Escaped), api.Escape{PID: e.PID, Comm: cutText(e.Comm, maxCgroupBytes), Cgroup: cutText(e.Cgroup, maxCgroupBytes)})
	if j.save(s); s.phase >= Running {
		j.announce(s, api.EventStepChanged)
	}
}

// doubtEscapes changes a record from "no process has escaped" to "unknown".
func (j *Job) doubtEscapes(s *step) {
	if s.Record.Escaped != nil && len(s.Record.Escaped) == 0 {
		s.Record.Escaped = nil
		j.save(s)
	}
}

func (SpreadSeen) apply(j *Job, s *step) {
	if !s.Spread && s.phase < Finished {
		s.Spread = true
		j.save(s)
	}
}
