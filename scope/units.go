package scope

import (
	"cmp"
	"context"
	"fmt"
	"math"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/stepmgr/stepmgr/cgroup"
)

const noSuchUnit = busName + ".NoSuchUnit"

type unitStatus struct{ ActiveState, JobType string }

func unitPath(name string) dbus.ObjectPath {
	return managerPath + "/unit/" + dbus.ObjectPath(systemd.PathBusEscape(name))
}

func (c *Conn) status(ctx context.Context, name string) (unitStatus, error) {
	var status unitStatus
	err := c.call(ctx, func(l *link) error {
		var job struct {
			ID   uint32
			Path dbus.ObjectPath
		}
		var value dbus.Variant
		if err := l.call(ctx, unitPath(name), "org.freedesktop.DBus.Properties.Get", busName+".Unit", "Job").Store(&value); err != nil {
			return err
		}
		if value.Store(&job) == nil && job.ID != 0 {
			// The job may have ended meanwhile, and then has no type.
			status.JobType, _ = l.stringProperty(ctx, job.Path, "Job", "JobType")
		}
		var err error
		status.ActiveState, err = l.stringProperty(ctx, unitPath(name), "Unit", "ActiveState")
		return err
	})
	return status, err
}

// ActiveState returns a unit's state, such as "active" or "deactivating". A unit
// that does not exist is "inactive".
func (c *Conn) ActiveState(ctx context.Context, name string) (string, error) {
	var state string
	err := c.call(ctx, func(l *link) (err error) {
		state, err = l.stringProperty(ctx, unitPath(name), "Unit", "ActiveState")
		return err
	})
	return state, wrap("query", name, err)
}

// AwaitStopping reports whether a unit is being stopped. systemd announces a stop job before
// it runs it. So while such a job is queued, AwaitStopping waits until the job begins or ctx
// ends.
func (c *Conn) AwaitStopping(ctx context.Context, name string) bool {
	var pause backoff
	for {
		status, err := c.status(ctx, name)
		if status.ActiveState == "deactivating" {
			return true
		} else if err != nil || status.JobType != "stop" || !pause.wait(ctx) {
			return false
		}
	}
}

// ControlGroup returns the path of a slice's cgroup. It starts the slice if that
// is not active, because only then does it have a cgroup.
func (c *Conn) ControlGroup(ctx context.Context, slice string) (string, error) {
	var path string
	err := c.call(ctx, func(l *link) (err error) {
		if err = l.runJob(ctx, "StartUnit", slice, "fail"); err == nil {
			path, err = l.stringProperty(ctx, unitPath(slice), "Slice", "ControlGroup")
		}
		return err
	})
	return path, wrap("start", slice, err)
}

// Stop stops a unit and waits for it. A unit that does not exist counts as stopped.
func (c *Conn) Stop(ctx context.Context, name string) error {
	err := c.call(ctx, func(l *link) error { return l.runJob(ctx, "StopUnit", name, "replace") })
	if errorIs(err, noSuchUnit) {
		return nil
	}
	return wrap("stop", name, err)
}

// SetLimits replaces a unit's limits until the unit ends. The unit must exist. If a slice
// does not exist, systemd keeps the limits, and applies them to the next slice of that name.
func (c *Conn) SetLimits(ctx context.Context, name string, limits cgroup.Limits) error {
	for {
		sent := c.known(limitProperties(limits, true))
		err := c.call(ctx, func(l *link) error { return l.manager(ctx, "SetUnitProperties", name, true, sent).Err })
		if !c.learnRejection(err, sent) {
			return wrap("set the limits of", name, err)
		}
	}
}

// SetMemoryMax replaces a unit's limit on memory, and no other, until the next
// boot. nil lifts it.
func (c *Conn) SetMemoryMax(ctx context.Context, name string, bytes *uint64) error {
	limit := []property{prop("MemoryMax", *cmp.Or(bytes, new(uint64(math.MaxUint64))))}
	return wrap("limit the memory of", name, c.call(ctx, func(l *link) error {
		return l.manager(ctx, "SetUnitProperties", name, true, limit).Err
	}))
}

// EnableCPUAccounting has systemd keep a cpu cgroup for a unit on cgroup v1, until
// the unit ends. The unit must exist, as for SetLimits.
func (c *Conn) EnableCPUAccounting(ctx context.Context, name string) error {
	return wrap("enable the cpu controller for", name, c.call(ctx, func(l *link) error {
		return l.manager(ctx, "SetUnitProperties", name, true, []property{prop("CPUAccounting", true)}).Err
	}))
}

// Attach has systemd move a process into an existing cgroup below a delegated unit, such as
// "/payload". A user's systemd can move processes out of the user's login sessions, which
// the user cannot do directly.
func (c *Conn) Attach(ctx context.Context, name, subgroup string, pid int) error {
	return wrap("attach a process to", name, c.call(ctx, func(l *link) error {
		return l.manager(ctx, "AttachProcessesToUnit", name, subgroup, []uint32{uint32(pid)}).Err
	}))
}

// Thaw undoes "systemctl freeze".
func (c *Conn) Thaw(ctx context.Context, name string) error {
	return wrap("thaw", name, c.call(ctx, func(l *link) error { return l.manager(ctx, "ThawUnit", name).Err }))
}

// Occupied reports whether a unit has any process.
func (c *Conn) Occupied(ctx context.Context, name string) (bool, error) {
	var processes []struct {
		Cgroup  string
		PID     uint32
		Command string
	}
	err := c.call(ctx, func(l *link) error { return l.manager(ctx, "GetUnitProcesses", name).Store(&processes) })
	if errorIs(err, noSuchUnit) {
		return false, nil
	}
	return len(processes) > 0, wrap("list the processes of", name, err)
}

func wrap(verb, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w", verb, name, err)
}
