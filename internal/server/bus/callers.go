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
	// rememberedCallers is the size of the cache of uids. It exceeds the bus's limit on connections.
	rememberedCallers = 4096
)

// callers asks the bus who has sent a call. It uses a separate connection, so that the
// answer does not queue behind other calls. The reader can then wait for the user's
// identity before it reads the call's body.
type callers struct {
	conn    *dbus.Conn
	lookups chan struct{}
	// uids caches the uid of each sender, and only the reading goroutine uses it. An entry
	// cannot go stale, because the bus never reuses a unique name.
	uids map[string]uint32
}

func newCallers(conn *dbus.Conn) *callers {
	return &callers{conn: conn, lookups: make(chan struct{}, lookupsAtOnce), uids: map[string]uint32{}}
}

// uidOf returns a sender's uid, on which every permission check is based.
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

// pidOf returns a sender's pid. It is used only to find out which job the caller runs in.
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
