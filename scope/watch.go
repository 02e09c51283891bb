package scope

import (
	"strings"

	"github.com/godbus/dbus/v5"
)

// A StopWatch returns the function to call if a unit turns out to be stopping, or nil for a
// unit of no interest. It is called as soon as a job for the unit is seen, and must not
// block. The returned function is called later, on another goroutine. By then, the name may
// belong to a new unit.
type StopWatch func(unit string) (stopped func())

// WatchStops reports when somebody else asks systemd to stop a unit. It also
// reports the stops that are already under way, now and after each reconnection,
// so a unit can be reported twice. Call it at most once.
func (c *Conn) WatchStops(watch StopWatch) {
	c.mu.Lock()
	c.stops = watch
	c.mu.Unlock()
	go func() {
		for {
			l, err := c.connect(c.life)
			if err != nil {
				return
			}
			watch.reportQueued(c, l)
			<-l.bus.Context().Done()
		}
	}()
}

// WatchScopes calls started, on a goroutine of its own, with the cgroup of each scope that
// somebody else has started. It needs WatchStops, which keeps the connection. Call it at most once.
func (c *Conn) WatchScopes(started func(cgroup string)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.scopes = started
}

func (c *Conn) foreignJobDone(l *link, unit string) {
	c.mu.Lock()
	started := c.scopes
	c.mu.Unlock()
	if started == nil || !strings.HasSuffix(unit, ".scope") {
		return
	}
	go func() {
		// A scope that has stopped has no cgroup.
		if cgroup, _ := l.stringProperty(c.life, unitPath(unit), "Scope", "ControlGroup"); cgroup != "" {
			started(cgroup)
		}
	}()
}

func (w StopWatch) reportQueued(c *Conn, l *link) {
	var jobs []struct {
		ID                uint32
		Unit, Type, State string
		Path, UnitPath    dbus.ObjectPath
	}
	// This fails only if the connection is lost, and WatchStops then asks again on the next
	// one.
	_ = l.manager(c.life, "ListJobs").Store(&jobs)
	for _, job := range jobs {
		if stopped := w(job.Unit); job.Type == "stop" && stopped != nil {
			stopped()
		}
	}
}

func (c *Conn) foreignJob(l *link, unit string, job dbus.ObjectPath) {
	c.mu.Lock()
	watch := c.stops
	c.mu.Unlock()
	if watch == nil {
		return
	}
	stopped := watch(unit)
	if stopped == nil {
		return
	}
	go func() {
		if kind, _ := l.stringProperty(c.life, job, "Job", "JobType"); kind == "stop" {
			stopped()
		}
	}()
}
