package manager

import (
	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
	"github.com/stepmgr/stepmgr/internal/node/private"
	"github.com/stepmgr/stepmgr/internal/node/proc"
)

// attached reports whether a request is for an attached step.
func attached(spec api.StepSpec) bool { return len(spec.Held) > 0 || spec.Relay != nil }

// checkContainment refuses a request that cannot work with the step's own mounts. It is called
// before the request takes a job number or waits in the queue. jobID is the id of a live job,
// or "" for a new job.
func (m *Manager) checkContainment(request *startRequest, jobID string) error {
	spec, uid := request.spec, request.caller.UID
	if !m.abilities.Mounts || len(spec.Command) == 0 {
		return nil
	}
	m.mu.Lock()
	main := m.jobs[jobID]
	m.mu.Unlock()
	var inForce api.Limits
	if jobID == "" {
		policy, err := m.policyOf(request.ctx, m.Settings(), uid)
		if err != nil {
			return err
		}
		own := limits.WithDefaultContainment(spec.Limits, policy.Defaults)
		inForce = limits.Effective(own, own)
	} else if main != nil && request.caller.MayUse(main.view().Record) == nil {
		ofJob := main.view().Record.Limits
		inForce = limits.Effective(spec.Limits, ofJob)
		inForce.PrivateTmp = ofJob.PrivateTmp
	}
	switch {
	case len(spec.Held) > 0 && m.abilities.OwnMounts(inForce, uid):
		return job.ErrNeedsRelay
	case spec.Relay != nil && !proc.InOwnPIDNamespace(request.caller.PID):
		return api.Errorf(api.InvalidArgument, "the caller could not signal its tasks; run stepmgr in its manager's PID namespace, or use --detach")
	case !limits.On(inForce.PrivateTmp), m.sharesPrivateDirs(request, main):
		return nil
	}
	// Only a new job is refused, because a later step may run a program that an earlier step
	// has put in the private directory.
	if hidden := private.Hides(string(spec.Command[0])); hidden != "" && jobID == "" {
		return api.Errorf(api.InvalidArgument, "the command %.200q is in the node's %s, and the job has its own %[2]s; move it elsewhere", spec.Command[0], hidden)
	}
	return checkNotHidden(spec)
}

// sharesPrivateDirs reports whether the caller is inside the job of main, and sees that job's
// private directories.
func (m *Manager) sharesPrivateDirs(request *startRequest, main *step) bool {
	around := m.stepAround(request.from)
	return around != nil && around.runner.main == main && limits.On(around.view().Record.Limits.PrivateTmp)
}

// checkNotHidden refuses paths that the job's private directories would hide. Output that went
// there would be lost silently.
func checkNotHidden(spec api.StepSpec) error {
	dir := string(directoryOf(spec))
	if hidden := private.Hides(dir); hidden != "" {
		return api.Errorf(api.InvalidArgument, "the working directory %.200q is in the node's %s, and the job has its own %[2]s; change to another directory, or start a job with --private-tmp=false", dir, hidden)
	}
	for _, file := range []api.Text{spec.Stdout, spec.Stderr} {
		if hidden := private.Hides(inDirectory(dir, string(file))); hidden != "" {
			return api.Errorf(api.InvalidArgument, "the output file %.200q would be in the job's own %s, and go with the job; name a file elsewhere", file, hidden)
		}
	}
	return nil
}
