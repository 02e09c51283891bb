package bus

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"

	"github.com/godbus/dbus/v5"
)

const (
	fixedHeader = 16
	// maxMessage leaves room for api.MaxCommandBytes in arguments of usual length.
	maxMessage = 4 << 20
	// busName is the sender of the bus's own messages, which nobody else can claim.
	busName = "org.freedesktop.DBus"
)

// A header is what a message says about itself.
type header struct {
	order                                  binary.ByteOrder
	serial                                 uint32
	wantsReply                             bool
	sender, path, iface, member, signature string
	// size counts the header and the body.
	size, bodySize int
}

// A screen stands between the bus and godbus, and lets only the bus's own
// messages through. Any user can send us others, and godbus would decode them
// and start a goroutine for each before anyone could count the cost.
type screen struct {
	net.Conn
	in *bufio.Reader
	// receive gets each method call. What it leaves of the body is skipped.
	receive func(h header, body io.Reader)
	// framed is set once authentication, which is in lines of text, is over.
	framed atomic.Bool
	passed bytes.Reader
}

func newScreen(conn net.Conn, receive func(header, io.Reader)) *screen {
	return &screen{Conn: conn, in: bufio.NewReader(conn), receive: receive}
}

func (s *screen) Write(data []byte) (int, error) {
	if bytes.HasPrefix(data, []byte("BEGIN")) {
		s.framed.Store(true)
	}
	return s.Conn.Write(data)
}

func (s *screen) Read(buffer []byte) (int, error) {
	if !s.framed.Load() {
		return s.in.Read(buffer)
	}
	for s.passed.Len() == 0 {
		if err := s.next(); err != nil {
			return 0, err
		}
	}
	return s.passed.Read(buffer)
}

// next reads one message. The bus has checked that it is well formed.
func (s *screen) next() error {
	fixed, err := s.in.Peek(fixedHeader)
	if err != nil {
		return err
	}
	h := header{order: binary.LittleEndian, wantsReply: dbus.Flags(fixed[2])&dbus.FlagNoReplyExpected == 0}
	if fixed[0] == 'B' {
		h.order = binary.BigEndian
	}
	isCall, headerSize := dbus.Type(fixed[1]) == dbus.TypeMethodCall, align(fixedHeader+int(h.order.Uint32(fixed[12:])), 8)
	h.bodySize, h.serial = int(h.order.Uint32(fixed[4:])), h.order.Uint32(fixed[8:])
	if h.size = headerSize + h.bodySize; headerSize > maxMessage {
		_, err := s.in.Discard(h.size)
		return err
	}
	encoded := make([]byte, headerSize)
	if _, err := io.ReadFull(s.in, encoded); err != nil {
		return err
	}
	h.readFields(encoded)

	body := &io.LimitedReader{R: s.in, N: int64(h.bodySize)}
	if h.sender == busName && !isCall {
		rest, err := io.ReadAll(body)
		s.passed.Reset(append(encoded, rest...))
		return err
	} else if h.sender != "" && isCall {
		s.receive(h, body)
	}
	_, err = s.in.Discard(int(body.N))
	return err
}

// readFields stops at a field of an unusual type, which can leave the sender unknown.
func (h *header) readFields(encoded []byte) {
	fields := map[dbus.HeaderField]*string{
		dbus.FieldSender: &h.sender, dbus.FieldPath: &h.path, dbus.FieldInterface: &h.iface,
		dbus.FieldMember: &h.member, dbus.FieldSignature: &h.signature,
	}
	d := decoder{data: encoded, order: h.order, at: fixedHeader - 4}
	d.each(8, func() {
		field := fields[dbus.HeaderField(d.byte())]
		if text, isText := d.simple(d.signature()).(string); isText && field != nil {
			*field = text
		}
	})
}
