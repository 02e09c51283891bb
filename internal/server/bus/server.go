// Package bus is the manager's D-Bus front end, org.stepmgr1.
//
// It reads and dispatches calls itself, instead of exporting objects through godbus.
// godbus converts arguments rather than checking them, puts no limit on the memory that
// calls take, and has a race between introspection and changes to its objects. The objects
// here hold no state, and are only views of the manager.
package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/stepmgr/stepmgr/internal/server/budget"
	"github.com/stepmgr/stepmgr/internal/server/manager"
	"github.com/stepmgr/stepmgr/internal/server/socket"
)

// Name is the manager's name on the system bus.
const Name = "org.stepmgr1"

const (
	connectTimeout = 5 * time.Second
	longestPause   = time.Second
)

// A Server keeps the manager on the system bus, through restarts of the bus.
type Server struct {
	manager   backend
	log       *slog.Logger
	address   string
	subscribe func() socket.Subscription
	events    socket.Subscription
	memory    budget.Pool
	// gate, if set, is called before each call. If it returns an error, the caller gets that error.
	gate func() error
	// attached is closed once manager, subscribe and events are set.
	attached chan struct{}
	serving  sync.Once
}

// New returns a Server without a manager. Until Attach has been called, gate must
// return the error that callers get.
func New(gate func() error, log *slog.Logger) *Server {
	return &Server{gate: gate, log: log, address: busSocket(), attached: make(chan struct{})}
}

// Attach gives the Server its manager, and begins to collect events.
func (s *Server) Attach(m *manager.Manager) {
	s.manager, s.subscribe = m, func() socket.Subscription { return m.Subscribe(manager.Caller{}) }
	s.events = s.subscribe()
	close(s.attached)
}

// Serve connects to the bus in the background. It returns after the first attempt to take
// the name, so that the service is on the bus by the time it reports that it is ready. If
// there is no bus, jobs still run.
func (s *Server) Serve() {
	s.serving.Do(func() {
		tried := make(chan struct{})
		go s.stayConnected(sync.OnceFunc(func() { close(tried) }))
		<-tried
	})
}

func (s *Server) stayConnected(tried func()) {
	complained := false
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, longestPause) {
		conn, err := s.connect()
		tried()
		if err == nil {
			if complained {
				s.log.Info("on the system bus again")
			}
			s.relay(conn)
			conn.Close()
			err, complained, pause = errors.New("the connection was closed"), false, 5*time.Millisecond
		}
		if !complained {
			s.log.Warn("not on the system bus; jobs and the command line are not affected", "error", err)
			complained = true
		}
		<-time.After(pause)
	}
}

func busSocket() string {
	address, _, _ := strings.Cut(os.Getenv("DBUS_SYSTEM_BUS_ADDRESS"), ",")
	if path, isPath := strings.CutPrefix(address, "unix:path="); isPath {
		return path
	}
	return "/run/dbus/system_bus_socket"
}

// dial returns a connection that has not yet read anything.
func (s *Server) dial(receive func(header, io.Reader)) (*dbus.Conn, error) {
	raw, err := net.DialTimeout("unix", s.address, connectTimeout)
	if err != nil {
		return nil, err
	}
	// On anything but a *net.UnixConn, godbus negotiates no descriptor passing.
	conn, err := dbus.NewConn(newFilterConn(raw, receive))
	if err != nil {
		raw.Close()
	}
	return conn, err
}

func greet(conn *dbus.Conn) error {
	if err := conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))}); err != nil {
		return err
	}
	return conn.Hello()
}

// connect opens two connections: the one that owns our name, and one for asking the bus
// who a caller is. If either is closed, so is the other.
func (s *Server) connect() (*dbus.Conn, error) {
	lookups, err := s.dial(func(header, io.Reader) {})
	if err != nil {
		return nil, err
	}
	session := &session{server: s, callers: newCallers(lookups), refusals: make(chan *dbus.Message, queuedRefusals)}
	conn, err := s.dial(session.receive)
	if err != nil {
		lookups.Close()
		return nil, err
	}
	session.conn = conn
	context.AfterFunc(conn.Context(), func() { lookups.Close() })
	context.AfterFunc(lookups.Context(), func() { conn.Close() })
	defer time.AfterFunc(connectTimeout, func() { conn.Close() }).Stop()
	go session.sendRefusals()
	if err = greet(lookups); err == nil {
		err = greet(conn)
	}
	if err == nil {
		var reply dbus.RequestNameReply
		if reply, err = conn.RequestName(Name, dbus.NameFlagDoNotQueue); err != nil || reply != dbus.RequestNameReplyPrimaryOwner {
			err = fmt.Errorf("take the name %s (is its bus policy installed?): %w", Name, cmp.Or(err, errors.New("it is taken")))
		}
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// relay turns events into signals until the connection ends. Events that occur while there
// is no connection stay in the subscription, and are sent after the reconnection.
func (s *Server) relay(conn *dbus.Conn) {
	select {
	case <-s.attached:
	case <-conn.Context().Done():
		return
	}
	for {
		event, err := s.events.Next(conn.Context())
		switch {
		case errors.Is(err, context.Canceled):
			return
		case err != nil:
			s.log.Warn("some signals were not sent", "error", err)
			s.events.Close()
			s.events = s.subscribe()
		default:
			if err := emit(conn, event); err != nil {
				s.log.Warn("cannot send a signal", "error", err)
			}
		}
	}
}
