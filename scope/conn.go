// Package scope asks systemd for transient scopes, slices and services.
//
// A Conn talks to the manager's private socket, so it works without a message
// bus and is not disturbed when one restarts. It outlives daemon-reexec: every
// method redials and carries on until its context ends.
package scope

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/godbus/dbus/v5"
)

// SystemSocket is where the system's manager listens. A user's manager listens
// at systemd/private in the user's runtime directory.
const SystemSocket = "/run/systemd/private"

// errDisconnected means that a call may or may not have been carried out.
var errDisconnected = errors.New("systemd closed the connection")

// A Conn is a connection to one systemd manager. It is safe for concurrent use.
type Conn struct {
	socket string
	// life ends when the Conn is closed.
	life  context.Context
	close context.CancelFunc
	// dialing is a lock that is held while link is replaced. It is a channel so that a waiter
	// can give up when its context ends.
	dialing chan struct{}
	link    *link

	mu       sync.Mutex
	rejected map[string]bool // properties that this systemd does not know
	stops    StopWatch
	scopes   func(cgroup string)
}

// Open returns a Conn to the manager at socket. It dials when first used.
func Open(socket string) *Conn {
	life, cancel := context.WithCancel(context.Background())
	return &Conn{
		socket:   socket,
		life:     life,
		close:    cancel,
		dialing:  make(chan struct{}, 1),
		rejected: map[string]bool{},
	}
}

// Close drops the connection. Units are not affected.
func (c *Conn) Close() error {
	c.close()
	return nil
}

// connect returns a live link, dialling until it has one or ctx ends.
func (c *Conn) connect(ctx context.Context) (*link, error) {
	select {
	case c.dialing <- struct{}{}:
		defer func() { <-c.dialing }()
	case <-ctx.Done():
		return nil, noAnswer(ctx)
	}
	var pause backoff
	for c.link == nil || !c.link.bus.Connected() {
		if c.life.Err() != nil {
			return nil, errors.New("the connection to systemd is closed")
		}
		fresh, err := dial(ctx, c)
		if err == nil {
			c.link = fresh
		} else if !pause.wait(ctx) {
			return nil, fmt.Errorf("%w (%w)", noAnswer(ctx), err)
		}
	}
	return c.link, nil
}

// call makes a call that is safe to repeat, across reconnections.
func (c *Conn) call(ctx context.Context, do func(*link) error) error {
	for {
		l, err := c.connect(ctx)
		if err != nil {
			return err
		}
		if err := do(l); !errors.Is(err, errDisconnected) {
			return err
		}
	}
}

func noAnswer(ctx context.Context) error {
	return fmt.Errorf("systemd did not answer: %w", ctx.Err())
}

// errorIs reports whether err is the D-Bus error of that name.
func errorIs(err error, name string) bool {
	var reply dbus.Error
	return errors.As(err, &reply) && reply.Name == name
}

// A backoff spaces out the attempts to poll for a change that sends no notification.
type backoff struct{ last time.Duration }

// wait pauses for longer each time. It is false if ctx ended.
func (b *backoff) wait(ctx context.Context) bool {
	b.last = min(max(2*b.last, 5*time.Millisecond), 250*time.Millisecond)
	select {
	case <-time.After(b.last):
		return true
	case <-ctx.Done():
		return false
	}
}
