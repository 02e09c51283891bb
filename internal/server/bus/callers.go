package bus

import (
	"context"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/stepmgr/stepmgr/api"
)

const (
	lookupTimeout = 25 * time.Second
	// lookupsAtOnce stays below the bus's limit on our own outstanding calls.
	lookupsAtOnce = 64
	// rememberedCallers is above the bus's own limit on connections.
	rememberedCallers = 4096
)

// callers asks the bus who is calling. It has a connection of its own, so that
// an answer does not queue behind calls, and no call is read before its user is known.
type callers struct {
	conn    *dbus.Conn
	lookups chan struct{}
	// uids is for the reading goroutine alone. The bus never uses a unique name twice.
	uids map[string]uint32
}

func newCallers(conn *dbus.Conn) *callers {
	return &callers{conn: conn, lookups: make(chan struct{}, lookupsAtOnce), uids: map[string]uint32{}}
}

// uidOf decides every permission.
func (c *callers) uidOf(sender string) (uint32, error) {
	if uid, known := c.uids[sender]; known {
		return uid, nil
	}
	uid, err := c.ask("GetConnectionUnixUser", sender)
	if err == nil {
		if len(c.uids) == rememberedCallers {
			clear(c.uids)
		}
		c.uids[sender] = uid
	}
	return uid, err
}

// pidOf only tells which job the caller is inside.
func (c *callers) pidOf(sender string) (int, error) {
	c.lookups <- struct{}{}
	defer func() { <-c.lookups }()
	pid, err := c.ask("GetConnectionUnixProcessID", sender)
	return int(pid), err
}

func (c *callers) ask(method, sender string) (answer uint32, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	if err := c.conn.BusObject().CallWithContext(ctx, busName+"."+method, 0, sender).Store(&answer); err != nil {
		return 0, api.Errorf(api.AccessDenied, "the bus does not say who is calling (%v); stay connected until the reply", err)
	}
	return answer, nil
}
