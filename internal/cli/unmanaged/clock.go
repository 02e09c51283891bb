package unmanaged

import (
	"context"
	"sync"
	"time"
)

const (
	tick = 500 * time.Millisecond
	// longestGap is the most time between two readings that still passes for a busy node.
	longestGap = 2 * time.Second
)

// A clock measures a step's time without its suspensions. "scontrol suspend" stops this
// process along with the tasks, and nothing tells a process that it was frozen. So the
// clock is read at every tick, and a long gap between two readings is a suspension.
type clock struct {
	mu      sync.Mutex
	read    time.Time
	elapsed time.Duration
}

// startClock returns a clock that ticks until ctx ends.
func startClock(ctx context.Context) *clock {
	c := &clock{read: time.Now()}
	go func() {
		for ticks := time.Tick(tick); ; c.now() {
			select {
			case <-ticks:
			case <-ctx.Done():
				return
			}
		}
	}()
	return c
}

func (c *clock) now() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.advance(time.Now())
}

// advance needs mu.
func (c *clock) advance(to time.Time) time.Duration {
	gap := to.Sub(c.read)
	if gap > longestGap {
		gap = tick // The step may have run for that long before it was suspended.
	}
	c.read, c.elapsed = to, c.elapsed+gap
	return c.elapsed
}
