package socket

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"net"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/server/budget"
)

const (
	// maxRequest is the size in JSON of api.MaxCommandBytes of the shortest arguments.
	maxRequest  = 8 << 20
	readTimeout = 30 * time.Second
	// Each byte of a request is held in the decoder's buffer, which doubles as it grows, and
	// again in the decoded value. Each element of an array also takes a slice header.
	costPerByte    = 3
	costPerElement = 32
)

// readRequest reads a request. It charges the bytes to claim as they arrive, before they are
// decoded.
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
	switch {
	case !request.WithRelay || request.Op != api.OpStart || request.Step == nil:
		from.socket.Close()
	case from.socket == nil:
		err = cmp.Or(err, api.Errorf(api.TooMany, "the manager could not take the socket that came with the request, perhaps for lack of descriptors; try again, or use --detach"))
	default:
		request.Step.Relay = from.socket
	}
	_ = conn.SetReadDeadline(time.Time{}) // It fails only on a closed connection.
	return &request, err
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
