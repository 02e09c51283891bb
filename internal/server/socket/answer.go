package socket

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/server/budget"
)

const (
	// The kernel charges the manager for the data that a client has not read. mostQueued
	// estimates that charge: the kernel doubles sendBuffer, accepts one more write, and adds
	// its own structures to each write.
	sendBuffer    = 32 << 10
	mostQueued    = 3 * sendBuffer
	writeOverhead = 1 << 10
	// A last line of up to shortLine bytes, such as a refusal, is written without being
	// charged.
	shortLine = 512
)

// An answer writes the responses to one request. It also counts the memory that the manager
// has to hold while the client does not read.
type answer struct {
	conn  *net.UnixConn
	claim *budget.Claim
	// queued is the most that the kernel can be holding. It is part of the claim.
	queued int
	// reserved is a part of the claim that writes use before they ask for more.
	reserved int
	// closer is the JSON that will close the record that is being streamed, or "" if there is
	// none.
	closer string
}

// send writes a response that is not the last.
func (a *answer) send(response api.Response) error {
	line, err := encode(response)
	if err != nil {
		return err
	}
	return a.write(append(line, '\n'), response.InnerRecord())
}

func (a *answer) sendRecord(record api.Record) error { return a.send(api.Response{Record: &record}) }

// beginRecord starts the last response, and leaves its record open for addStep.
func (a *answer) beginRecord(record api.Record) error {
	line, err := encode(api.Response{Done: true, Record: &record})
	if err == nil {
		err = a.write(bytes.TrimSuffix(line, []byte("}}")), &record)
	}
	if err == nil {
		a.closer = "}"
	}
	return err
}

func (a *answer) addStep(step api.Record) error {
	lead := ","
	if a.closer == "}" {
		lead = `,"steps":[`
	}
	document, err := json.Marshal(step.ToWire())
	if err == nil {
		err = a.write(append([]byte(lead), document...), &step)
	}
	if err == nil {
		a.closer = "]}"
	}
	return err
}

// finish writes the last response, or the rest of it. It ignores a client that has gone.
func (a *answer) finish(last api.Response, problem error) {
	line := a.lastLine(last, problem)
	if len(line) > shortLine {
		refusal := a.write(line, last.InnerRecord())
		if api.CodeOf(refusal) != api.TooMany {
			return
		}
		line = a.lastLine(api.Response{}, refusal)
	}
	_, _ = a.conn.Write(line)
}

func (a *answer) lastLine(last api.Response, problem error) []byte {
	if problem != nil {
		last = api.Response{Error: &api.Error{Code: api.CodeOf(problem), Message: problem.Error()}, Busy: budget.IsBusy(problem)}
	}
	last.Done = a.closer == "" // beginRecord has said so already.
	line, err := encode(last)
	switch {
	case err != nil:
		return a.lastLine(api.Response{}, err)
	case last.Done:
		return append(line, '\n')
	case problem == nil:
		return []byte(a.closer + "}\n")
	}
	return slices.Concat([]byte(a.closer+","), line[1:], []byte("\n"))
}

// write blocks while the client does not read. Meanwhile both data and the
// record that it was made from stay in memory.
func (a *answer) write(data []byte, source *api.Record) error {
	held := cap(data) + len(data)
	if source != nil {
		held += 16*len(source.Command) + 8*len(source.Pids)
	}
	queued := min(len(data)+writeOverhead, mostQueued-a.queued)
	left := max(0, a.reserved-queued)
	borrowed := max(0, held-left)
	if err := a.claim.Grow(max(0, queued-a.reserved) + borrowed); err != nil {
		return err
	}
	defer a.claim.Shrink(borrowed)
	a.reserved = left
	if a.queued += queued; queued > 0 && a.queued == mostQueued {
		if err := a.conn.SetWriteBuffer(sendBuffer); err != nil {
			return err
		}
	}
	_, err := a.conn.Write(data)
	return err
}

// encode changes the response's record, which must therefore be the caller's own copy.
func encode(response api.Response) ([]byte, error) {
	if record := response.InnerRecord(); record != nil {
		*record = record.ToWire()
	}
	return json.Marshal(response)
}

// waitUntilRead waits until the client has read the answer, so that the claim lasts for as
// long as the kernel holds the data. Closing our end would free nothing. left signals that
// the client may have gone.
func (a *answer) waitUntilRead(left <-chan struct{}) {
	_ = a.conn.CloseWrite() // A client may be reading up to the end of the file.
	for pause := 10 * time.Millisecond; a.unread(); pause = min(2*pause, 5*time.Second) {
		select {
		case <-left:
			left = nil
		case <-time.After(pause):
		}
	}
}

func (a *answer) unread() bool {
	raw, err := a.conn.SyscallConn()
	if err != nil {
		return false
	}
	queued := 0
	errControl := raw.Control(func(fd uintptr) { queued, err = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) })
	return cmp.Or(errControl, err) == nil && queued > 0
}
