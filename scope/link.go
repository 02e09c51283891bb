package scope

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/godbus/dbus/v5"
)

const (
	busName          = "org.freedesktop.systemd1"
	managerPath      = dbus.ObjectPath("/org/freedesktop/systemd1")
	managerInterface = busName + ".Manager"
)

// A link is one connection to systemd's socket, and a Conn replaces it when it breaks. It
// uses godbus directly, because go-systemd's client serialises all starts under one lock and
// never reconnects.
type link struct {
	owner *Conn
	bus   *dbus.Conn

	mu      sync.Mutex
	waiters map[*jobWaiter]struct{}
}

// A jobWaiter collects the results of all jobs for one unit, because a job's result can
// arrive before the reply that names the job.
type jobWaiter struct {
	unit    string
	results map[dbus.ObjectPath]string
	arrived chan struct{}
}

func dial(ctx context.Context, owner *Conn) (*link, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "unix", owner.socket)
	if err != nil {
		return nil, err
	}
	l := &link{owner: owner, waiters: map[*jobWaiter]struct{}{}}
	// On a plain net.Conn godbus negotiates no descriptor passing.
	if l.bus, err = dbus.NewConn(newSignalFilter(socket), dbus.WithSignalHandler(l), dbus.WithContext(owner.life)); err != nil {
		socket.Close()
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	if err = l.bus.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))}); err == nil {
		err = l.greet(ctx)
	}
	if err != nil {
		l.bus.Close()
		return nil, err
	}
	return l, nil
}

// greet pings systemd until it answers. If a message arrives together with the end of
// authentication, systemd can leave it unread until another message follows.
func (l *link) greet(ctx context.Context) error {
	for wait := 10 * time.Millisecond; ; wait = min(2*wait, time.Second) {
		attempt, cancel := context.WithTimeout(ctx, wait)
		err := l.call(attempt, managerPath, "org.freedesktop.DBus.Peer.Ping").Err
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return err
		}
	}
}

// call makes one call. Its error is systemd's own, the context's, or errDisconnected.
func (l *link) call(ctx context.Context, path dbus.ObjectPath, method string, args ...any) *dbus.Call {
	done := make(chan *dbus.Call, 1)
	// Sending blocks once an unresponsive systemd has let the socket fill up.
	go l.bus.Object(busName, path).GoWithContext(ctx, method, 0, done, args...)
	select {
	case call := <-done:
		var reply dbus.Error
		switch {
		case call.Err == nil || errors.As(call.Err, &reply):
			return call
		case ctx.Err() == nil:
			if errors.As(call.Err, new(*net.OpError)) || !l.bus.Connected() {
				l.bus.Close()
				return &dbus.Call{Err: errDisconnected}
			}
			return call
		}
	case <-l.bus.Context().Done():
		return &dbus.Call{Err: errDisconnected}
	case <-ctx.Done():
	}
	return &dbus.Call{Err: noAnswer(ctx)}
}

func (l *link) manager(ctx context.Context, method string, args ...any) *dbus.Call {
	return l.call(ctx, managerPath, managerInterface+"."+method, args...)
}

func (l *link) stringProperty(ctx context.Context, path dbus.ObjectPath, iface, name string) (string, error) {
	var value string
	err := l.call(ctx, path, "org.freedesktop.DBus.Properties.Get", busName+"."+iface, name).Store(&value)
	return value, err
}

// A jobError is a job that ended with another result than "done".
type jobError struct{ unit, result string }

func (e jobError) Error() string {
	return fmt.Sprintf("systemd's job for %s ended as %q", e.unit, e.result)
}

// runJob calls a method that takes a unit and a mode, and awaits the job that it queues.
func (l *link) runJob(ctx context.Context, method, unit, mode string, args ...any) error {
	waiter := &jobWaiter{unit: unit, results: map[dbus.ObjectPath]string{}, arrived: make(chan struct{}, 1)}
	l.mu.Lock()
	l.waiters[waiter] = struct{}{}
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.waiters, waiter)
	}()

	var job dbus.ObjectPath
	if err := l.manager(ctx, method, append([]any{unit, mode}, args...)...).Store(&job); err != nil {
		return err
	}
	for {
		l.mu.Lock()
		result, finished := waiter.results[job]
		l.mu.Unlock()
		if finished && result == "done" {
			return nil
		} else if finished {
			return jobError{unit, result}
		}
		select {
		case <-waiter.arrived:
		case <-l.bus.Context().Done():
			return errDisconnected
		case <-ctx.Done():
			return noAnswer(ctx)
		}
	}
}

// DeliverSignal implements dbus.SignalHandler. The private socket sends every signal without
// a subscription. This method runs on the goroutine that reads the socket, so it must not
// block.
func (l *link) DeliverSignal(iface, member string, signal *dbus.Signal) {
	if iface != managerInterface || len(signal.Body) < 3 {
		return
	}
	job, _ := signal.Body[1].(dbus.ObjectPath)
	unit, _ := signal.Body[2].(string)
	l.mu.Lock()
	defer l.mu.Unlock()
	ours := false
	for waiter := range l.waiters {
		if waiter.unit != unit {
			continue
		}
		ours = ours || len(waiter.results) == 0
		if member == "JobRemoved" && len(signal.Body) > 3 {
			waiter.results[job], _ = signal.Body[3].(string)
			select {
			case waiter.arrived <- struct{}{}:
			default:
			}
		}
	}
	if member == "JobNew" && !ours {
		l.owner.foreignJob(l, unit, job)
	} else if member == "JobRemoved" && !ours {
		l.owner.foreignJobDone(l, unit)
	}
}
