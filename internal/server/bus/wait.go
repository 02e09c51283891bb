package bus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
)

const (
	// defaultWait is shorter than the 25 seconds after which most D-Bus clients give up.
	defaultWait = 20 * time.Second
	// longestWait limits how long a Wait can hold memory for a caller that has
	// disconnected, since we are not told when that happens.
	longestWait = time.Hour
)

func waitOptions(timeout *time.Duration) options {
	return options{"TimeoutUSec": checked(func(usec uint64) error {
		if most := uint64(longestWait.Microseconds()); usec == 0 || usec > most {
			return fmt.Errorf("give 1 to %d, which is an hour, and call again to wait longer", most)
		}
		*timeout = quantity.Duration(&usec)
		return nil
	})}
}

func wait(c *call) ([]any, error) {
	timeout := defaultWait
	if err := waitOptions(&timeout).read(c); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(c.ctx, timeout)
	defer cancel()
	record, err := c.manager.Wait(ctx, c.caller, c.target(), nil)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = api.Errorf(api.TimedOut, "%s has not ended within %s; call again, or give a longer TimeoutUSec", c.object.id, timeout)
	}
	return []any{string(record.State), int32(record.ExitStatus())}, err
}
