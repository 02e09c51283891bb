// Package socket is the manager's front end for the CLI and the Go client: one
// request on each connection of a Unix socket, answered by lines of JSON.
package socket

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/server/budget"
	"github.com/stepmgr/stepmgr/internal/server/manager"
)

const (
	// connectionCost covers the stacks and structures of a connection that waits.
	connectionCost = 16 << 10
	// A user's share of memory is spareBytes, plus connectionCost for each step that the user
	// may have.
	spareBytes = 32 << 20
)

// A Server answers on one listener.
type Server struct {
	manager   Manager
	subscribe func(manager.Caller) Subscription
	identify  func(*net.UnixConn) (manager.Caller, error)
	reload    func() error
	log       *slog.Logger
	listener  *net.UnixListener
	activity  chan struct{}
	memory    budget.Pool
	spare     int

	mu         sync.Mutex
	closed     bool
	unanswered int
}

// Serve answers on listener until CloseIfIdle succeeds. reload rereads the configuration.
func Serve[S Subscription](listener *net.UnixListener, m Publisher[S], reload func() error, log *slog.Logger) *Server {
	s := newServer(listener, m, reload, log)
	go s.accept()
	return s
}

func newServer[S Subscription](listener *net.UnixListener, m Publisher[S], reload func() error, log *slog.Logger) *Server {
	return &Server{
		manager: m, subscribe: func(c manager.Caller) Subscription { return m.Subscribe(c) },
		identify: peer, spare: spareBytes, reload: reload, log: log, listener: listener, activity: make(chan struct{}, 1),
	}
}

// Activity is signalled when a request has been answered. It is for one receiver.
func (s *Server) Activity() <-chan struct{} { return s.activity }

// CloseIfIdle stops serving if there is neither a request nor a job. A client
// that is just connecting finds its connection closed unanswered, and tries again.
func (s *Server) CloseIfIdle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unanswered == 0 && !s.manager.Counts().Busy {
		s.closed = true
		s.listener.Close()
	}
	return s.closed
}

func (s *Server) accept() {
	for {
		conn, err := s.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			// Descriptors or memory have run out. There is no notification when they are
			// available again, so wait and retry.
			s.log.Error("cannot accept a connection", "error", err)
			<-time.After(time.Second)
		} else {
			s.Take(conn)
		}
	}
}

// Take serves a connection that has been accepted.
func (s *Server) Take(conn *net.UnixConn) {
	if !s.admit(conn) {
		conn.Close()
	}
}

// Refuse answers a new connection with an error, whatever it asks, and closes it.
func Refuse(conn *net.UnixConn, reason error) {
	defer conn.Close()
	_, _ = conn.Write(new(answer).lastLine(api.Response{}, reason)) // A new socket takes one line without blocking.
}

// admit runs in the accepting goroutine, so that refused connections cannot pile up.
func (s *Server) admit(conn *net.UnixConn) bool {
	caller, err := s.identify(conn)
	if err != nil {
		return false
	}
	share := s.spare + min(s.manager.Settings().StepsPerUser, 1<<20)*connectionCost
	out := &answer{conn: conn, claim: s.memory.NewClaim(caller.UID, share)}
	if err := out.claim.Grow(connectionCost); err != nil {
		out.finish(api.Response{}, err) // A new socket takes one line without blocking.
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		out.claim.Release()
		return false
	}
	s.unanswered++
	go func() {
		request, err := readRequest(conn, out.claim)
		// Continue on a new goroutine. Decoding has grown this one's stack, which would stay
		// allocated during a long wait.
		go s.serve(caller, request, err, out)
	}()
	return true
}

func (s *Server) serve(caller manager.Caller, request *api.Request, err error, out *answer) {
	defer out.claim.Release()
	defer out.conn.Close()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		// A client sends nothing but its request's newline, and then the end of the file.
		_, _ = io.ReadFull(out.conn, make([]byte, 2))
		cancel()
	}()
	var last api.Response
	if err == nil {
		last, err = s.dispatch(ctx, caller, request, out)
	} else {
		_ = out.conn.CloseRead() // Make the write of a client that is still sending fail, or it would never read the error.
	}
	if request != nil && request.Step != nil {
		request.Step.Relay.Close()
	}
	out.finish(last, err)

	s.mu.Lock()
	s.unanswered--
	s.mu.Unlock()
	cgroup.Notify(s.activity)
	out.waitUntilRead(ctx.Done())
}
