// Package access decides who may do what to a job, and who may see what of it.
package access

import "github.com/stepmgr/stepmgr/api"

// A Caller is the sender of a request, as the kernel or the bus reports it.
type Caller struct {
	UID uint32
	// PID is needed only to start a job or step.
	PID int
	// Groups is nil if the transport does not report them.
	Groups []uint32
}

// Root reports whether the caller may do everything.
func (c Caller) Root() bool { return c.UID == 0 }

// ActsAs reports whether the caller has a user's rights.
func (c Caller) ActsAs(uid uint32) bool { return c.Root() || c.UID == uid }

// MayUse refuses anyone but the job's owner and root.
func (c Caller) MayUse(record api.Record) error {
	if c.ActsAs(record.UID) {
		return nil
	}
	return api.Errorf(api.AccessDenied, "job %s belongs to user %d; ask its owner or root", record.Job, record.UID)
}

// MayControl refuses an action on a job or step to anyone but root and its controller. The
// controller is the user who set its limits.
func (c Caller) MayControl(id string, controller uint32, action string) error {
	if c.ActsAs(controller) {
		return nil
	}
	return api.Errorf(api.AccessDenied, "user %d set the limits of %s; only that user or root may %s", controller, id, action)
}

// MayResume refuses anyone but root and whoever suspended a step. suspender is
// nil for a step that is not suspended.
func (c Caller) MayResume(id string, suspender *uint32) error {
	if suspender == nil || c.ActsAs(*suspender) {
		return nil
	}
	return api.Errorf(api.AccessDenied, "%s was suspended by somebody else; ask root to resume it", id)
}

// Redact removes the fields that only the owner and root may read, unless the caller is one
// of them.
func (c Caller) Redact(record api.Record) api.Record {
	if c.ActsAs(record.UID) {
		return record
	}
	record.Command, record.Notes, record.Error, record.StragglerSample = nil, nil, nil, nil
	record.Escaped = nil
	record.Directory, record.Output, record.ErrorOutput = "", "", ""
	if record.Pending != nil && record.Pending.Reason == api.PendingStartFailed {
		record.Pending = &api.Wait{Reason: api.PendingStartFailed, Begin: record.Pending.Begin}
	}
	if record.Stuck != nil {
		record.Stuck = &api.StuckReport{Since: record.Stuck.Since, Step: record.Stuck.Step}
	}
	if record.OOM != nil {
		oom := *record.OOM
		oom.Victims, record.OOM = nil, &oom
	}
	return record
}
