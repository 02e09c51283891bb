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
	// busName is the sender of the bus's own messages. No client can send under that name.
	busName = "org.freedesktop.DBus"
)

// A header holds the fields of a message's header that we use.
type header struct {
	order                                  binary.ByteOrder
	serial                                 uint32
	wantsReply                             bool
	sender, path, iface, member, signature string
	// size counts the header and the body.
	size, bodySize int
}

// A filterConn is a connection to the bus that passes only the bus's own messages on to
// godbus. Any user can send us other messages, and godbus would decode each one and start
// a goroutine for it before we could charge its cost to that user.
type filterConn struct {
	net.Conn
	in *bufio.Reader
	// receive is called for each method call. Any part of the body that it does not read is skipped.
	receive func(h header, body io.Reader)
	// framed is set when authentication, which uses lines of text, is over and messages begin.
	framed atomic.Bool
	passed bytes.Reader
}

func newFilterConn(conn net.Conn, receive func(header, io.Reader)) *filterConn {
	return &filterConn{Conn: conn, in: bufio.NewReader(conn), receive: receive}
}

func (c *filterConn) Write(data []byte) (int, error) {
	if bytes.HasPrefix(data, []byte("BEGIN")) {
		c.framed.Store(true)
	}
	return c.Conn.Write(data)
}

func (c *filterConn) Read(buffer []byte) (int, error) {
	if !c.framed.Load() {
		return c.in.Read(buffer)
	}
	for c.passed.Len() == 0 {
		if err := c.next(); err != nil {
			return 0, err
		}
	}
	return c.passed.Read(buffer)
}

// next reads one message. The bus has checked that it is well formed.
func (c *filterConn) next() error {
	fixed, err := c.in.Peek(fixedHeader)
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
		_, err := c.in.Discard(h.size)
		return err
	}
	encoded := make([]byte, headerSize)
	if _, err := io.ReadFull(c.in, encoded); err != nil {
		return err
	}
	h.readFields(encoded)

	body := &io.LimitedReader{R: c.in, N: int64(h.bodySize)}
	if h.sender == busName && !isCall {
		rest, err := io.ReadAll(body)
		c.passed.Reset(append(encoded, rest...))
		return err
	} else if h.sender != "" && isCall {
		c.receive(h, body)
	}
	_, err = c.in.Discard(int(body.N))
	return err
}

// readFields reads the header's fields. It stops at a field of an unsupported type, so the
// sender may remain unknown.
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
