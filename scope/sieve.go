package scope

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"net"
	"sync/atomic"

	"github.com/godbus/dbus/v5"
)

// A sieve drops all signals but those about jobs before godbus decodes them. The
// private socket sends every change of every unit on the node, and decoding those
// would cost more than all else that a start takes.
type sieve struct {
	net.Conn
	in *bufio.Reader
	// framed is set once authentication, which is in lines of text, is over.
	framed atomic.Bool
	// left is how much of the current message is still to be passed on.
	left int
}

func newSieve(conn net.Conn) *sieve { return &sieve{Conn: conn, in: bufio.NewReaderSize(conn, 64<<10)} }

func (s *sieve) Write(data []byte) (int, error) {
	if bytes.HasPrefix(data, []byte("BEGIN")) {
		s.framed.Store(true)
	}
	return s.Conn.Write(data)
}

func (s *sieve) Read(buffer []byte) (int, error) {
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

// peek looks at the header of the next message.
func (s *sieve) peek() (size int, wanted bool, err error) {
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
