package bus

import (
	"context"
	"fmt"

	"github.com/godbus/dbus/v5"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/server/manager"
)

const (
	errorPrefix = Name + ".Error."
	// lookupsAtOnce stays below the bus's limit on our own outstanding calls.
	lookupsAtOnce = 64
	// maxInFlight is for each user but root, and maxUnknown for all the calls
	// whose caller is still being looked up.
	maxInFlight = 1024
	maxUnknown  = 8192
)

// A session is one connection to the bus.
type session struct {
	server  *Server
	conn    *dbus.Conn
	lookups chan struct{}
}

// DeliverSignal implements dbus.SignalHandler. Anyone may send us a signal, and
// none is of interest.
func (*session) DeliverSignal(string, string, *dbus.Signal) {}

// A route is godbus's handler, object, interface and method in one: it accepts
// every call, and leaves all checks to the session.
type route struct{ session *session }

func (r route) LookupObject(dbus.ObjectPath) (dbus.ServerObject, bool) { return r, true }
func (r route) LookupInterface(string) (dbus.Interface, bool)          { return r, true }
func (r route) LookupMethod(string) (dbus.Method, bool)                { return r, true }
func (route) NumArguments() int                                        { return 0 }
func (route) NumReturns() int                                          { return 0 }
func (route) ArgumentValue(int) any                                    { return nil }
func (route) ReturnValue(int) any                                      { return nil }

func (route) DecodeArguments(_ *dbus.Conn, _ string, message *dbus.Message, _ []any) ([]any, error) {
	return []any{message}, nil
}

func (r route) Call(args ...any) ([]any, error) {
	results, err := r.session.handle(args[0].(*dbus.Message))
	if err != nil {
		return nil, named(err)
	}
	return results, nil
}

// named gives an error its D-Bus name, and text that the bus will carry.
func named(err error) dbus.Error {
	if standard, ok := err.(dbus.Error); ok { //nolint:errorlint // Only our own, unwrapped, keep their name.
		return standard
	}
	return dbus.Error{Name: errorPrefix + string(api.CodeOf(err)), Body: []any{safetext.Line(err.Error())}}
}

func standardError(name, format string, args ...any) error {
	return dbus.Error{Name: "org.freedesktop.DBus.Error." + name, Body: []any{safetext.Line(fmt.Sprintf(format, args...))}}
}

// refuse answers a call that never reached godbus.
func (s *session) refuse(sender string, serial uint32, reason error) {
	if sender == "" {
		return
	}
	reply := named(reason)
	// Not on the reader's goroutine, which the bus may be waiting for.
	go s.conn.Send(&dbus.Message{
		Type: dbus.TypeError,
		Headers: map[dbus.HeaderField]dbus.Variant{
			dbus.FieldDestination: dbus.MakeVariant(sender),
			dbus.FieldReplySerial: dbus.MakeVariant(serial),
			dbus.FieldErrorName:   dbus.MakeVariant(reply.Name),
			dbus.FieldSignature:   dbus.MakeVariant(dbus.SignatureOf(reply.Body...)),
		},
		Body: reply.Body,
	}, nil)
}

func header[T any](message *dbus.Message, field dbus.HeaderField) T {
	value, _ := message.Headers[field].Value().(T)
	return value
}

func (s *session) handle(message *dbus.Message) ([]any, error) {
	object, err := objectAt(header[dbus.ObjectPath](message, dbus.FieldPath))
	if err != nil {
		return nil, err
	}
	m, err := object.method(header[string](message, dbus.FieldInterface), header[string](message, dbus.FieldMember))
	if err != nil {
		return nil, err
	}
	if got := header[dbus.Signature](message, dbus.FieldSignature).String(); got != m.signature() {
		return nil, api.Errorf(api.InvalidArgument, "%s takes the arguments %q, not %.80q", m.name, m.signature(), got)
	}
	c := &call{ctx: s.conn.Context(), manager: s.server.manager, object: object, args: message.Body}
	if !m.anonymous {
		if c.caller, err = s.identify(c.ctx, header[string](message, dbus.FieldSender), m.starts); err != nil {
			return nil, err
		}
		leave, err := s.server.enter(c.caller.UID)
		if err != nil {
			return nil, err
		}
		defer leave()
	}
	return m.run(c)
}

// identify asks the bus who is calling. The pid only tells which job the caller
// is inside; every permission goes by the uid.
func (s *session) identify(ctx context.Context, sender string, withPID bool) (caller manager.Caller, err error) {
	s.server.mu.Lock()
	s.server.unknown++
	crowded := s.server.unknown > maxUnknown
	s.server.mu.Unlock()
	defer func() {
		s.server.mu.Lock()
		defer s.server.mu.Unlock()
		s.server.unknown--
	}()
	if crowded {
		return caller, api.Errorf(api.TooMany, "more than %d calls are waiting; try again shortly", maxUnknown)
	}
	s.lookups <- struct{}{}
	defer func() { <-s.lookups }()
	var pid uint32
	err = s.conn.BusObject().CallWithContext(ctx, "org.freedesktop.DBus.GetConnectionUnixUser", 0, sender).Store(&caller.UID)
	if err == nil && withPID {
		err = s.conn.BusObject().CallWithContext(ctx, "org.freedesktop.DBus.GetConnectionUnixProcessID", 0, sender).Store(&pid)
	}
	if err != nil {
		return caller, api.Errorf(api.AccessDenied, "the bus does not say who is calling (%v); stay connected until the reply", err)
	}
	caller.PID = int(pid)
	return caller, nil
}

func (s *Server) enter(uid uint32) (leave func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if uid != 0 && s.inFlight[uid] >= maxInFlight {
		return nil, api.Errorf(api.TooMany, "user %d already has %d calls in flight; wait for some to return", uid, maxInFlight)
	}
	s.inFlight[uid]++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.inFlight[uid]--; s.inFlight[uid] == 0 {
			delete(s.inFlight, uid)
		}
	}, nil
}
