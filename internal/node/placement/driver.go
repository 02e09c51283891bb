package placement

import (
	"context"
	"time"

	"github.com/stepmgr/stepmgr/cgroup"
)

// A Driver implements one placement: it makes, limits and removes the sites of jobs.
type Driver interface {
	// Traits returns what callers have to know about this driver.
	Traits(site Site) Traits

	// AllowedCPUs lists the CPUs that the cgroups above a job allow. The site need
	// not be open. The list is nil if the node has no cpusets.
	AllowedCPUs(ctx context.Context, site Site) (cgroup.CPUSet, error)

	// Open makes the step's scope, and for a main step the job's slice. It puts the
	// anchor in its leaf, makes an empty payload and returns the completed site.
	Open(ctx context.Context, site Site, request Request) (Site, error)
	// Add moves a process into the step's payload.
	Add(ctx context.Context, site Site, pid int) error

	// SetStepLimit writes the step's limit on r, and reads it back.
	SetStepLimit(ctx context.Context, site Site, r cgroup.Resource, limits cgroup.Limits) error
	// LimitScope copies the step's own limits to its scope, so that they also cover the
	// cgroups beside the payload.
	LimitScope(ctx context.Context, site Site, limits cgroup.Limits) error
	// RequestJobLimits passes the job's new limits to systemd, if systemd owns the job's
	// slice. Follow it with EnforceJobLimit.
	RequestJobLimits(ctx context.Context, site Site, limits cgroup.Limits) error
	// EnforceJobLimit makes sure that the kernel has the job's limit on r, or none if limits has none.
	EnforceJobLimit(site Site, r cgroup.Resource, limits cgroup.Limits) error
	// Remedy says what would make a limit enforceable at a site where it failed with err.
	Remedy(site Site, r cgroup.Resource, err error) string
	// CapMemory limits all jobs together, through the slice above a job's open
	// site. It does nothing without Traits.SharedCap. A nil cap lifts an earlier
	// one, and leaves alone a limit that an administrator has put on the slice.
	CapMemory(ctx context.Context, site Site, bytes *uint64) error

	// Release removes a site whose processes, the anchor included, have all exited.
	// It can be repeated.
	Release(ctx context.Context, site Site) error
	// Abandon removes whatever a failed start may have made of a site. If the site holds
	// other processes, its name belongs to somebody else, and Abandon touches nothing.
	Abandon(ctx context.Context, site Site) error

	// Stopping reports whether systemd is stopping the step's scope.
	Stopping(ctx context.Context, site Site) bool
	// AwaitStopping is like Stopping, but waits for a stop that is only queued.
	AwaitStopping(ctx context.Context, site Site) bool
	// Thaw undoes "systemctl freeze" on the step's scope, and for a main step on the slice.
	Thaw(ctx context.Context, site Site) error
}

// Traits are the differences between drivers that matter to their callers.
type Traits struct {
	// SlowRelease says that Release takes a call to systemd, so the service may
	// report the end of a step first.
	SlowRelease bool
	// SharedCap says that a slice above all jobs enforces reserved.memory.
	// Without it, each job has to be capped.
	SharedCap bool
	// OutsideCreator says that the job is not beneath its creator's cgroup, so
	// a creator that is inside another job would escape from it.
	OutsideCreator bool
	// Unit is the step's unit in systemd, or nil if it has none.
	Unit *string
}

// A Request is what it takes to open a site.
type Request struct {
	JobID, StepID string
	// Anchor is the pid of the process that will hold the scope open.
	Anchor int
	// JobLimits are asked of systemd for a new job. Confirm them with EnforceJobLimit.
	JobLimits   cgroup.Limits
	StopTimeout time.Duration
	// Vacate allows moving processes out of the way under direct placement.
	Vacate bool
}
