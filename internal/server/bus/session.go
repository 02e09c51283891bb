package bus

import (
	"fmt"
	"io"

	"github.com/godbus/dbus/v5"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/server/manager"
)

const (
	errorPrefix = Name + ".Error."
	// userShare is the memory that one user's calls may hold until their replies are sent.
	userShare = 64 << 20
	// A call costs at least callCost, which covers its goroutine and a short reply.
	callCost   = userShare / 1024
	shortReply = callCost / 4
	// costPerByte is the memory that is charged for each byte of a call. It covers the
	// worst case, which is an array of empty strings that is decoded and then copied.
	costPerByte = 10
	// queuedRefusals limits the error replies that can wait while the bus is not reading.
	queuedRefusals = 4096
)

// A session is one connection to the bus.
type session struct {
	server   *Server
	conn     *dbus.Conn
	callers  *callers
	refusals chan *dbus.Message
}

// receive handles a method call. It runs in the goroutine that reads the connection, and
// charges the call to its user's memory budget before it reads the body.
func (s *session) receive(h header, body io.Reader) {
	if h.size > maxMessage {
		s.refuse(h, api.Errorf(api.TooMany, "the message is larger than %d bytes; pass the data in a file", maxMessage))
		return
	}
	uid, err := s.callers.uidOf(h.sender)
	if err != nil {
		s.refuse(h, err)
		return
	}
	c := &call{ctx: s.conn.Context(), caller: manager.Caller{UID: uid}, claim: s.server.memory.NewClaim(uid, userShare)}
	if err := c.claim.Grow(max(callCost, 2*shortReply+h.size*costPerByte)); err != nil {
		s.refuse(h, err)
		return
	}
	data := make([]byte, h.bodySize)
	if _, err := io.ReadFull(body, data); err != nil {
		c.claim.Release() // The connection has ended.
		return
	}
	go func() {
		defer c.claim.Release()
		if results, err := s.handle(c, h, data); h.wantsReply {
			// Send returns once the bus has the reply, so the claim is held until then.
			s.conn.Send(replyTo(h, results, err), nil)
		}
	}()
}

func (s *session) handle(c *call, h header, body []byte) (results []any, err error) {
	if s.server.gate != nil {
		if err := s.server.gate(); err != nil {
			return nil, err
		}
	}
	c.manager = s.server.manager
	m := peerMethod(h.member)
	if h.iface != peerName {
		if c.object, err = objectAt(dbus.ObjectPath(h.path)); err != nil {
			return nil, err
		} else if m, err = c.object.method(h.iface, h.member); err != nil {
			return nil, err
		}
	}
	if h.signature != m.signature() {
		return nil, api.Errorf(api.InvalidArgument, "%s takes the arguments %q, not %.80q", m.name, m.signature(), h.signature)
	}
	d := decoder{data: body, order: h.order}
	if c.args = d.arguments(m.in); d.truncated {
		return nil, api.Errorf(api.InvalidArgument, "the arguments cannot be decoded; \"busctl introspect\" shows the right types")
	}
	if m.needsPID {
		if c.caller.PID, err = s.callers.pidOf(h.sender); err != nil {
			return nil, err
		}
	}
	if results, err = m.run(c); err != nil {
		return nil, err
	}
	if size := sizeOf(results); size > shortReply {
		if err := c.claim.Grow(size); err != nil {
			return nil, err
		}
	}
	return results, nil
}

// sizeOf adds up the parts of a reply that can be long.
func sizeOf(value any) (size int) {
	switch value := value.(type) {
	case string:
		return 16 + len(value)
	case dbus.Variant:
		return sizeOf(value.Value())
	case []any:
		for _, part := range value {
			size += sizeOf(part)
		}
	case []string:
		for _, text := range value {
			size += 16 + len(text)
		}
	case []entry:
		for _, e := range value {
			size += 64 + len(e.ID) + len(e.Path)
		}
	case map[string]dbus.Variant:
		for _, variant := range value {
			size += sizeOf(variant)
		}
	}
	return size
}

// refuse queues an error reply. It must not send the reply itself, because it runs in the
// reading goroutine, and the bus may take no more messages until we have read ours.
func (s *session) refuse(h header, reason error) {
	if !h.wantsReply {
		return
	}
	select {
	case s.refusals <- replyTo(h, nil, reason):
	default: // The queue is full, so the caller gets no reply and times out.
	}
}

func (s *session) sendRefusals() {
	for {
		select {
		case refusal := <-s.refusals:
			s.conn.Send(refusal, nil)
		case <-s.conn.Context().Done():
			return
		}
	}
}

func replyTo(h header, results []any, err error) *dbus.Message {
	reply := &dbus.Message{Type: dbus.TypeMethodReply, Body: results, Headers: map[dbus.HeaderField]dbus.Variant{
		dbus.FieldDestination: dbus.MakeVariant(h.sender),
		dbus.FieldReplySerial: dbus.MakeVariant(h.serial),
	}}
	if err != nil {
		problem := toDBusError(err)
		reply.Type, reply.Body, reply.Headers[dbus.FieldErrorName] = dbus.TypeError, problem.Body, dbus.MakeVariant(problem.Name)
	}
	if len(reply.Body) > 0 {
		reply.Headers[dbus.FieldSignature] = dbus.MakeVariant(dbus.SignatureOf(reply.Body...))
	}
	return reply
}

// toDBusError gives an error its D-Bus name, and makes its text safe to send on the bus.
func toDBusError(err error) dbus.Error {
	if standard, ok := err.(dbus.Error); ok { //nolint:errorlint // Only our own, unwrapped, keep their name.
		return standard
	}
	return dbus.Error{Name: errorPrefix + string(api.CodeOf(err)), Body: []any{safetext.Line(fmt.Sprintf("%.4000s", err.Error()))}}
}

func standardError(name, format string, args ...any) error {
	return dbus.Error{Name: "org.freedesktop.DBus.Error." + name, Body: []any{safetext.Line(fmt.Sprintf(format, args...))}}
}
