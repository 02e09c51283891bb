package bus

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync/atomic"

	"github.com/godbus/dbus/v5"

	"github.com/stepmgr/stepmgr/api"
)

const (
	fixedHeader = 16
	// maxMessage leaves room for api.MaxCommandBytes in arguments of usual length.
	maxMessage = 4 << 20
)

// A screen stands between the bus and godbus, and holds back each message that
// godbus cannot decode. Any user can send us one, and godbus would panic in its
// reader, where nothing can recover, or drop the connection.
type screen struct {
	net.Conn
	in *bufio.Reader
	// refuse answers a call that was held back.
	refuse func(sender string, serial uint32, reason error)
	// framed is set once authentication, which is in lines of text, is over.
	framed atomic.Bool
	passed bytes.Reader
}

func newScreen(conn net.Conn, refuse func(sender string, serial uint32, reason error)) *screen {
	return &screen{Conn: conn, in: bufio.NewReader(conn), refuse: refuse}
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
	var order binary.ByteOrder = binary.LittleEndian
	if fixed[0] == 'B' {
		order = binary.BigEndian
	}
	wantsReply := dbus.Type(fixed[1]) == dbus.TypeMethodCall && dbus.Flags(fixed[2])&dbus.FlagNoReplyExpected == 0
	body, serial, header := int(order.Uint32(fixed[4:])), order.Uint32(fixed[8:]), align(fixedHeader+int(order.Uint32(fixed[12:])), 8)

	size, problem := header+body, error(nil)
	if size > maxMessage {
		size, problem = header, api.Errorf(api.TooMany, "the message is larger than %d bytes; pass the data in a file", maxMessage)
	}
	message := make([]byte, size)
	if _, err := io.ReadFull(s.in, message); err != nil {
		return err
	}
	if _, err := s.in.Discard(header + body - size); err != nil {
		return err
	}
	if problem == nil {
		if err := tryDecode(message); err != nil {
			problem = api.Errorf(api.InvalidArgument, "the arguments cannot be decoded (%v); \"busctl introspect\" shows the right types", err)
		}
	}
	if problem == nil {
		s.passed.Reset(message)
	} else if wantsReply {
		s.refuse(senderOf(message[:header], order), serial, problem)
	}
	return nil
}

func tryDecode(message []byte) (err error) {
	defer func() {
		if problem := recover(); problem != nil {
			err = fmt.Errorf("%v", problem)
		}
	}()
	_, err = dbus.DecodeMessage(bytes.NewReader(message))
	return err
}

func align(offset, to int) int { return (offset + to - 1) / to * to }

// senderOf walks a header's fields. It is empty if it meets one of an unusual type.
func senderOf(header []byte, order binary.ByteOrder) string {
	// Each field is a code, a signature of one character, and a value.
	for at := fixedHeader; at+8 <= len(header) && header[at+1] == 1; at = align(at, 8) {
		code, kind := dbus.HeaderField(header[at]), header[at+2]
		at += 4
		switch kind {
		case 'u':
			at += 4
		case 'g':
			at += 1 + int(header[at]) + 1
		case 's', 'o':
			end := at + 4 + int(order.Uint32(header[at:]))
			if code == dbus.FieldSender && end <= len(header) {
				return string(header[at+4 : end])
			}
			at = end + 1
		default:
			return ""
		}
	}
	return ""
}
