package proc

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
)

// IsShortage reports whether an error comes from a lack of descriptors or memory.
// Such an error says nothing about a process, and will pass.
func IsShortage(err error) bool { return cgroup.Shortage(err) || errors.Is(err, unix.EAGAIN) }

// RetryShortage repeats try while it fails for a shortage, until ctx ends. It
// returns the last result.
func RetryShortage(ctx context.Context, try func() error) (err error) {
	pollUntil(ctx, func() bool {
		err = try()
		return !IsShortage(err)
	})
	return err
}

// pollUntil calls done at once, and then at growing intervals until it is true or ctx ends.
func pollUntil(ctx context.Context, done func() bool) {
	for pause := time.Millisecond; !done(); pause = min(2*pause, 200*time.Millisecond) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}
