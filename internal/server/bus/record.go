package bus

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/server/budget"
)

// maxReply is half of the largest message that dbus-daemon allows. It disconnects a client
// that sends a larger one.
const maxReply = 16 << 20

// A document is a reply in JSON. It is charged to the caller's memory budget as it grows.
type document struct {
	strings.Builder
	claim    *budget.Claim
	tooLarge string
}

// add appends text. It measures the text after escaping, which can make it six times as long.
func (d *document) add(text []byte) error {
	if text = safetext.JSON(text); d.Len()+len(text) > maxReply {
		return api.Errorf(api.TooMany, "%s", d.tooLarge)
	} else if err := d.claim.Grow(len(text)); err != nil {
		return err
	}
	d.Write(text)
	return nil
}

// getRecord encodes a pending job in the same way as the socket does, because programs
// that were built with the first release's api.State would take "pending" for a final
// state.
func getRecord(c *call) ([]any, error) { return recordDocument(c, api.Record.ToWire) }

func getStatus(c *call) ([]any, error) {
	return recordDocument(c, func(r api.Record) api.Record { return r })
}

// recordDocument encodes a record and its steps. It stops as soon as the reply is too large.
func recordDocument(c *call, spell func(api.Record) api.Record) ([]any, error) {
	d := document{claim: c.claim, tooLarge: `the record is too large for the bus; ask for each step, or use "stepmgr status --json"`}
	lead, closer := `,"steps":[`, "}"
	err := c.manager.VisitJob(c.ctx, c.caller, c.target(), func(head api.Record) error {
		text, err := json.Marshal(spell(head))
		if err != nil {
			return err
		}
		return d.add(bytes.TrimSuffix(text, []byte("}")))
	}, func(step api.Record) error {
		text, err := json.Marshal(spell(step))
		if err != nil {
			return err
		}
		text, lead, closer = append([]byte(lead), text...), ",", "]}"
		return d.add(text)
	})
	if err == nil {
		err = d.add([]byte(closer))
	}
	return []any{d.String()}, err
}

func getNode(c *call) ([]any, error) {
	node, err := c.manager.Node(c.caller)
	if err != nil {
		return nil, err
	}
	return replyInJSON(c, node, `the node's description is too large for the bus; use "stepmgr node --json"`)
}

func getQueue(c *call) ([]any, error) {
	queue, err := c.manager.Queue(c.ctx)
	if err != nil {
		return nil, err
	}
	return replyInJSON(c, queue, "the queue's state is too large for the bus; pause it with a shorter reason")
}

func replyInJSON[T api.Node | api.Queue](c *call, value T, tooLarge string) ([]any, error) {
	d := document{claim: c.claim, tooLarge: tooLarge}
	text, err := json.Marshal(value)
	if err == nil {
		err = d.add(text)
	}
	return []any{d.String()}, err
}
