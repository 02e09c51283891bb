package unmanaged

import (
	"context"
	"sync"
	"time"
)

const (
	tick = 500 * time.Millisecond
	// A gap of more than longestGap between two readings counts as a suspension. A shorter
	// one may only mean that the node is busy.
	longestGap = 2 * time.Second
)

// A clock measures how long a step has run, without the time in which it was suspended.
// "scontrol suspend" stops this process along with the tasks, and a process is not told
// that it was frozen. So the clock is read at every tick, and a long gap between two
// readings is taken to be a suspension.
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

// advance moves the clock forward, and returns the elapsed time. The caller must hold mu.
func (c *clock) advance(to time.Time) time.Duration {
	gap := to.Sub(c.read)
	if gap > longestGap {
		gap = tick // The step may have run for that long before it was suspended.
	}
	c.read, c.elapsed = to, c.elapsed+gap
	return c.elapsed
}
