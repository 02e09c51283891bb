package scope

import (
	"github.com/godbus/dbus/v5"
)

type stopWatch struct {
	wanted  func(unit string) bool
	stopped func(unit string)
}

// WatchStops calls stopped, on another goroutine, when somebody else asks
// systemd to stop a wanted unit. It also reports the stops that are already
// under way, now and after each reconnection, so a unit can be reported twice.
// wanted must not block. Call WatchStops at most once.
func (c *Conn) WatchStops(wanted func(unit string) bool, stopped func(unit string)) {
	watch := &stopWatch{wanted, stopped}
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

func (w *stopWatch) reportQueued(c *Conn, l *link) {
	var jobs []struct {
		ID                uint32
		Unit, Type, State string
		Path, UnitPath    dbus.ObjectPath
	}
	// On failure the link is gone, and the next one asks again.
	_ = l.manager(c.life, "ListJobs").Store(&jobs)
	for _, job := range jobs {
		if job.Type == "stop" && w.wanted(job.Unit) {
			w.stopped(job.Unit)
		}
	}
}

func (c *Conn) foreignJob(l *link, unit string, job dbus.ObjectPath) {
	c.mu.Lock()
	watch := c.stops
	c.mu.Unlock()
	if watch == nil || !watch.wanted(unit) {
		return
	}
	go func() {
		if kind, _ := l.stringProperty(c.life, job, "Job", "JobType"); kind == "stop" {
			watch.stopped(unit)
		}
	}()
}
