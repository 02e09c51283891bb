// Package bench holds what the native benchmarks and those in a guest share: it
// times contenders in turn, counts the work of a start, and prints the rows.
// See docs/performance.md.
package bench

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
)

// patience bounds each wait for something that must happen soon.
const patience = 2 * time.Minute

// A Contender is something to time. It returns how long its timed part took.
type Contender func() time.Duration

// Timed returns how long do takes.
func Timed(do func()) time.Duration {
	began := time.Now()
	do()
	return time.Since(began)
}

// Whole times a whole process, from before its fork until it is reaped. Spaces
// separate the words of the line.
func Whole(b testing.TB, line string) Contender {
	words := strings.Fields(line)
	return func() time.Duration {
		command := exec.Command(words[0], words[1:]...)
		command.Stderr = os.Stderr
		return Timed(func() {
			if err := command.Run(); err != nil {
				b.Fatalf("%s: %v", line, err)
			}
		})
	}
}

// InARow runs a contender several times without a pause, so that each run also
// pays for the cleanup of the one before.
func InARow(times int, run Contender) Contender {
	return func() (total time.Duration) {
		for range times {
			total += run()
		}
		return total
	}
}

// Median returns the middle one of the samples.
func Median[T time.Duration | float64](samples []T) T {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}

// Rounds says how contenders take turns.
type Rounds struct {
	// WarmUp rounds come before the Timed ones, and do not count.
	WarmUp, Timed int
	// Settle is called before each run.
	Settle func()
}

// Interleave runs the contenders in turn, and returns the median of each.
func (r Rounds) Interleave(contenders ...Contender) []time.Duration {
	samples, medians := make([][]time.Duration, len(contenders)), make([]time.Duration, len(contenders))
	for range r.WarmUp + r.Timed {
		for i, run := range contenders {
			r.Settle()
			samples[i] = append(samples[i], run())
		}
	}
	for i := range contenders {
		medians[i] = Median(samples[i][r.WarmUp:])
	}
	return medians
}

// AwaitIdle returns after a window in which the CPU time from used has hardly
// grown. Then nobody is charged with the work that the last contender has left.
func AwaitIdle(b testing.TB, window time.Duration, used func() time.Duration) {
	Await(b, "the machine to go idle", func() bool {
		before := used()
		time.Sleep(window)
		return used()-before <= window/5
	})
}

// Await waits until done returns true.
func Await(b testing.TB, what string, done func() bool) {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatalf("gave up waiting for %s after %s", what, patience)
		}
	}
}

func must(b testing.TB, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
