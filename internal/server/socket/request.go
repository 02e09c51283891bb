package socket

import (
	"bytes"
	"encoding/json"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/server/budget"
)

const (
	// maxRequest is api.MaxCommandBytes of the shortest arguments, as JSON.
	maxRequest  = 8 << 20
	readTimeout = 30 * time.Second
	// A byte of a request is held by the decoder's buffer, which doubles, and by
	// what is decoded from it. An element of an array takes a slice's header more.
	costPerByte    = 3
	costPerElement = 32
)

// readRequest adds the request to claim while it arrives, and so before it is decoded.
func readRequest(conn *net.UnixConn, claim *budget.Claim) (*api.Request, error) {
	if err := conn.SetReadDeadline(time.Now().Add(readTimeout)); err != nil {
		return nil, err
	}
	var request api.Request
	from := &receiver{conn: conn}
	decoder := json.NewDecoder(&meter{from: from, claim: claim})
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&request)
	if err != nil && api.CodeOf(err) != api.TooMany {
		err = api.Errorf(api.InvalidArgument, "cannot read the request (%.200s); if stepmgr was upgraded, restart its manager", err.Error())
	}
	if request.Op == api.OpStart && request.Step != nil {
		request.Step.Relay = from.socket
	} else {
		from.socket.Close()
	}
	_ = conn.SetReadDeadline(time.Time{}) // It fails only on a closed connection.
	return &request, err
}

// A receiver reads a connection, and keeps one Unix socket that comes beside the bytes.
type receiver struct {
	conn   *net.UnixConn
	socket *os.File
}

func (r *receiver) Read(buffer []byte) (int, error) {
	// The kernel closes the descriptors that do not fit.
	rights := make([]byte, unix.CmsgLen(4))
	n, length, _, _, err := r.conn.ReadMsgUnix(buffer, rights)
	if messages, _ := unix.ParseSocketControlMessage(rights[:length]); len(messages) == 1 {
		fds, _ := unix.ParseUnixRights(&messages[0])
		for _, fd := range fds {
			if domain, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN); domain == unix.AF_UNIX && r.socket == nil {
				r.socket = os.NewFile(uintptr(fd), "relay")
			} else {
				unix.Close(fd)
			}
		}
	}
	return max(n, 0), err
}

// A meter charges for the bytes that pass through it.
type meter struct {
	from  io.Reader
	claim *budget.Claim
	read  int
}

func (m *meter) Read(buffer []byte) (int, error) {
	if m.read == maxRequest {
		return 0, api.Errorf(api.TooMany, "the request is larger than %d bytes; pass the data in a file", maxRequest)
	}
	n, err := m.from.Read(buffer[:min(len(buffer), maxRequest-m.read)])
	m.read += n
	if refusal := m.claim.Grow(n*costPerByte + bytes.Count(buffer[:n], []byte(","))*costPerElement); refusal != nil {
		return 0, refusal
	}
	return n, err
}
