package scope

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"net"
	"sync/atomic"

	"github.com/godbus/dbus/v5"
)

// A signalFilter drops all signals except those about jobs, before godbus decodes them. The
// private socket sends every change of every unit on the node, and decoding those would cost
// more than all the rest of a start.
type signalFilter struct {
	net.Conn
	in *bufio.Reader
	// framed is set once the authentication is over. Before that, the stream consists of text
	// lines and not of messages.
	framed atomic.Bool
	// left is how much of the current message is still to be passed on.
	left int
}

func newSignalFilter(conn net.Conn) *signalFilter {
	return &signalFilter{Conn: conn, in: bufio.NewReaderSize(conn, 64<<10)}
}

func (s *signalFilter) Write(data []byte) (int, error) {
	if bytes.HasPrefix(data, []byte("BEGIN")) {
		s.framed.Store(true)
	}
	return s.Conn.Write(data)
}

func (s *signalFilter) Read(buffer []byte) (int, error) {
	if !s.framed.Load() {
		return s.in.Read(buffer)
	}
	for s.left == 0 {
		size, wanted, err := s.peek()
		if err == nil && !wanted {
			_, err = s.in.Discard(size)
		} else {
			s.left = size
		}
		if err != nil {
			return 0, err
		}
	}
	n, err := s.in.Read(buffer[:min(len(buffer), s.left)])
	s.left -= n
	return n, err
}

// peek returns the size of the next message and whether to pass it on, without consuming it.
func (s *signalFilter) peek() (size int, wanted bool, err error) {
	const fixedHeader = 16
	header, err := s.in.Peek(fixedHeader)
	if err != nil {
		return 0, false, err
	}
	var order binary.ByteOrder = binary.LittleEndian
	if header[0] == 'B' {
		order = binary.BigEndian
	}
	headerSize := (fixedHeader + int(order.Uint32(header[12:])) + 7) &^ 7
	size = headerSize + int(order.Uint32(header[4:]))
	if dbus.Type(header[1]) != dbus.TypeSignal {
		return size, true, nil
	}
	header, err = s.in.Peek(headerSize)
	return size, bytes.Contains(header, []byte("JobNew\x00")) || bytes.Contains(header, []byte("JobRemoved\x00")), err
}
