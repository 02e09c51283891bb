// Package bus is the manager's D-Bus front end, org.stepmgr1.
//
// It dispatches calls itself instead of exporting objects through godbus, which
// converts arguments rather than checking them, and whose introspection races
// with changes to its objects. Objects here are only views of the manager.
package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/stepmgr/stepmgr/internal/server/manager"
)

// Name is the manager's name on the system bus.
const Name = "org.stepmgr1"

const (
	connectTimeout = 5 * time.Second
	longestPause   = time.Second
)

// A Server keeps the manager on the system bus, through restarts of the bus.
type Server struct {
	manager *manager.Manager
	log     *slog.Logger
	events  *manager.Subscription

	mu       sync.Mutex
	inFlight map[uint32]int // by caller
	unknown  int            // calls whose caller is still being looked up
}

// New returns a Server that has begun to collect events.
func New(m *manager.Manager, log *slog.Logger) *Server {
	return &Server{manager: m, log: log, events: m.Subscribe(manager.Caller{}), inFlight: map[uint32]int{}}
}

// Serve returns after the first attempt to take the name, so that the service is
// on the bus when it reports ready. A missing bus keeps no job from running.
func (s *Server) Serve() {
	tried := make(chan struct{})
	go s.stayConnected(sync.OnceFunc(func() { close(tried) }))
	<-tried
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

func (s *Server) connect() (*dbus.Conn, error) {
	socket, err := net.DialTimeout("unix", busSocket(), connectTimeout)
	if err != nil {
		return nil, err
	}
	defer time.AfterFunc(connectTimeout, func() { socket.Close() }).Stop()
	session := &session{server: s, lookups: make(chan struct{}, lookupsAtOnce)}
	// On anything but a *net.UnixConn, godbus negotiates no descriptor passing.
	screened := newScreen(socket, session.refuse)
	if session.conn, err = dbus.NewConn(screened, dbus.WithHandler(route{session: session}), dbus.WithSignalHandler(session)); err != nil {
		socket.Close()
		return nil, err
	}
	if err = session.conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))}); err == nil {
		err = session.conn.Hello()
	}
	if err == nil {
		var reply dbus.RequestNameReply
		if reply, err = session.conn.RequestName(Name, dbus.NameFlagDoNotQueue); err != nil || reply != dbus.RequestNameReplyPrimaryOwner {
			err = fmt.Errorf("take the name %s (is its bus policy installed?): %w", Name, cmp.Or(err, errors.New("it is taken")))
		}
	}
	if err != nil {
		session.conn.Close()
		return nil, err
	}
	return session.conn, nil
}

// relay turns events into signals until the connection ends. Those that come
// while the bus is away wait for its return.
func (s *Server) relay(conn *dbus.Conn) {
	for {
		event, err := s.events.Next(conn.Context())
		switch {
		case errors.Is(err, context.Canceled):
			return
		case err != nil:
			s.log.Warn("some signals were not sent", "error", err)
			s.events = s.manager.Subscribe(manager.Caller{})
		default:
			if err := emit(conn, event); err != nil {
				s.log.Warn("cannot send a signal", "error", err)
			}
		}
	}
}
