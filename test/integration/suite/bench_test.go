//go:build guest

package suite

import (
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/test/bench"
)

// settle waits until the guest is idle.
func settle(b *testing.B) {
	bench.AwaitIdle(b, 60*time.Millisecond, func() time.Duration {
		counters, err := cgroup.Dir("/sys/fs/cgroup").Counters("cpu.stat")
		must(b, err)
		return time.Duration(counters["usage_usec"]) * time.Microsecond
	})
}

// interleave runs the contenders in turn, after two rounds of warming up, and
// returns the median of each.
func interleave(b *testing.B, rounds int, contenders ...bench.Contender) []time.Duration {
	return bench.Rounds{WarmUp: 2, Timed: rounds, Settle: func() { settle(b) }}.Interleave(contenders...)
}

// interleaveLong does not warm up. It is for contenders that take seconds, of which a cold start is a small part.
func interleaveLong(b *testing.B, rounds int, contenders ...bench.Contender) []time.Duration {
	return bench.Rounds{Timed: rounds, Settle: func() { settle(b) }}.Interleave(contenders...)
}
