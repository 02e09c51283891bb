// Package socket is the manager's front end for the CLI and the Go client: one
// request on each connection of a Unix socket, answered by lines of JSON.
package socket

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/server/manager"
)

const (
	// maxRequest is api.MaxCommandBytes of the shortest arguments, as JSON.
	maxRequest  = 8 << 20
	readTimeout = 30 * time.Second
	// Each user but root may have two connections for each step that they may
	// have, spareConnections more, and maxBytesPerUser of requests in progress.
	spareConnections = 1024
	maxBytesPerUser  = 256 << 20
)

// A Server answers on one listener.
type Server struct {
	manager  *manager.Manager
	reload   func() error
	log      *slog.Logger
	listener *net.UnixListener
	activity chan struct{}

	mu     sync.Mutex
	closed bool
	users  map[uint32]*load
}

// A load is what one user has in progress.
type load struct{ connections, bytes int }

// Serve answers on listener until CloseIfIdle succeeds. reload rereads the configuration.
func Serve(listener *net.UnixListener, m *manager.Manager, reload func() error, log *slog.Logger) *Server {
	s := &Server{manager: m, reload: reload, log: log, listener: listener, activity: make(chan struct{}, 1), users: map[uint32]*load{}}
	go s.accept()
	return s
}

// Activity is signalled when a connection ends. It is for one receiver.
func (s *Server) Activity() <-chan struct{} { return s.activity }

// CloseIfIdle stops serving if there is neither a connection nor a job. A client
// that is just connecting finds its connection closed unanswered, and tries again.
func (s *Server) CloseIfIdle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.users) == 0 && s.manager.Counts().Jobs == 0 {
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
			// Descriptors or memory have run out, and nothing announces their return.
			s.log.Error("cannot accept a connection", "error", err)
			<-time.After(time.Second)
			continue
		}
		go s.serve(conn)
	}
}

func (s *Server) serve(conn *net.UnixConn) {
	defer conn.Close()
	caller, err := peer(conn)
	if err != nil {
		return
	}
	usage := &meter{server: s, uid: caller.UID, from: io.LimitReader(conn, maxRequest)}
	if !usage.open() {
		return
	}
	defer usage.close()

	replies := json.NewEncoder(conn)
	last, err := s.answer(conn, usage, caller, replies)
	if last.Done = true; err != nil {
		last.Error = &api.Error{Code: api.CodeOf(err), Message: err.Error()}
	}
	_ = replies.Encode(last) // A client that has gone needs no answer.
}

func (s *Server) answer(conn *net.UnixConn, usage *meter, caller manager.Caller, replies *json.Encoder) (api.Response, error) {
	if err := conn.SetReadDeadline(time.Now().Add(readTimeout)); err != nil {
		return api.Response{}, err
	}
	var request api.Request
	decoder := json.NewDecoder(bufio.NewReader(usage))
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(&request); {
	case api.CodeOf(err) == api.TooMany:
		return api.Response{}, err
	case usage.bytes >= maxRequest:
		return api.Response{}, api.Errorf(api.TooMany, "the request is larger than %d bytes; pass the data in a file", maxRequest)
	case err != nil:
		return api.Response{}, api.Errorf(api.InvalidArgument, "cannot read the request (%v); if stepmgr was upgraded, restart its manager", err)
	}
	if err := conn.SetReadDeadline(time.Time{}); err != nil {
		return api.Response{}, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		// A client sends nothing but its request's newline, and then the end of the file.
		_, _ = io.CopyN(io.Discard, conn, 2)
		cancel()
	}()
	return s.dispatch(ctx, caller, request, func(response api.Response) error { return replies.Encode(response) })
}

// A meter counts one connection and its request against its user's share.
type meter struct {
	server *Server
	uid    uint32
	from   io.Reader
	bytes  int
}

func (m *meter) open() bool {
	m.server.mu.Lock()
	defer m.server.mu.Unlock()
	if m.server.closed {
		return false
	}
	if m.server.users[m.uid] == nil {
		m.server.users[m.uid] = &load{}
	}
	m.server.users[m.uid].connections++
	return true
}

func (m *meter) close() {
	m.server.mu.Lock()
	defer m.server.mu.Unlock()
	user := m.server.users[m.uid]
	user.connections, user.bytes = user.connections-1, user.bytes-m.bytes
	if user.connections == 0 {
		delete(m.server.users, m.uid)
	}
	cgroup.Notify(m.server.activity)
}

func (m *meter) Read(buffer []byte) (int, error) {
	if err := m.charge(0); err != nil {
		return 0, err
	}
	n, err := m.from.Read(buffer)
	_ = m.charge(n) // The next read, if there is one, reports an excess.
	return n, err
}

func (m *meter) charge(bytes int) error {
	most := 2*m.server.manager.Settings().StepsPerUser + spareConnections
	m.server.mu.Lock()
	defer m.server.mu.Unlock()
	user := m.server.users[m.uid]
	m.bytes, user.bytes = m.bytes+bytes, user.bytes+bytes
	if m.uid != 0 && (user.connections > most || user.bytes > maxBytesPerUser) {
		return api.Errorf(api.TooMany, "user %d has too many requests in progress (at most %d, of %d bytes in all); wait for some to finish", m.uid, most, maxBytesPerUser)
	}
	return nil
}
