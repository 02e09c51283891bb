package disk

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/store/history"
)

// A lane is a socket to the helper, with one request under way at a time. Each
// kind of work has its own, so that no kind waits for another.
type lane int

const (
	writeLane lane = iota
	numberLane
	lookupLane
	listLane
	spoolWriteLane
	spoolReadLane
	laneCount
)

type operation string

const (
	opCommit   operation = "commit"
	opReserve  operation = "reserve"
	opGiveBack operation = "give-back"
	opCopies   operation = "copies"
	opByKey    operation = "by-key"
	opJob      operation = "job"
	opStep     operation = "step"
	opSteps    operation = "steps"
	opScan     operation = "scan"

	opWriteSpool operation = "write-spool"
	opReadSpool  operation = "read-spool"
	opListSpool  operation = "list-spool"
)

// A message is a request or its answer. Every request can safely be repeated.
type message struct {
	Op     operation  `json:",omitempty"`
	Key    string     `json:",omitempty"`
	Name   string     `json:",omitempty"`
	Filter api.Filter `json:",omitzero"`
	Cursor []byte     `json:",omitempty"`
	// CopyKeys name the first items of a commit. The other items are records.
	CopyKeys  []string          `json:",omitempty"`
	Retention history.Retention `json:",omitzero"`
	Now       history.Moment    `json:",omitzero"`
	// Files name the items of a request about the spool, or of its answer.
	Files   []string `json:",omitempty"`
	Numbers Numbers  `json:",omitzero"`
	// Output is the request to the helper for kept output, and Begun its answer.
	Output *OutputChange `json:",omitempty"`
	Begun  bool          `json:",omitempty"`

	More  bool   `json:",omitempty"`
	Error string `json:",omitempty"`
	// Notice is for the manager's log.
	Notice string `json:",omitempty"`

	// items are sent after the JSON as raw bytes, since a damaged item may not be valid JSON.
	items [][]byte
}

// longestMessage keeps a helper that has gone wrong from filling the manager's memory.
const longestMessage = 64 << 20

// send writes a message's total length, and then the JSON and each item, each preceded by its
// own length.
func send(w io.Writer, m message) error {
	head, err := json.Marshal(m)
	if err != nil {
		return err
	}
	parts, total := net.Buffers{nil}, 0
	for _, part := range append([][]byte{head}, m.items...) {
		parts, total = append(parts, binary.BigEndian.AppendUint32(nil, uint32(len(part))), part), total+4+len(part)
	}
	parts[0] = binary.BigEndian.AppendUint32(nil, uint32(total))
	_, err = parts.WriteTo(w)
	return err
}

var errGarbled = errors.New("a message is garbled")

func receive(r io.Reader) (m message, err error) {
	var total uint32
	if err := binary.Read(r, binary.BigEndian, &total); err != nil {
		return m, err
	} else if total == 0 || total > longestMessage {
		return m, errGarbled
	}
	rest := make([]byte, total)
	if _, err := io.ReadFull(r, rest); err != nil {
		return m, err
	}
	var parts [][]byte
	for len(rest) > 0 {
		if len(rest) < 4 || binary.BigEndian.Uint32(rest) > uint32(len(rest)-4) {
			return m, errGarbled
		}
		end := 4 + binary.BigEndian.Uint32(rest)
		parts, rest = append(parts, rest[4:end]), rest[end:]
	}
	m.items = parts[1:]
	return m, json.Unmarshal(parts[0], &m)
}
