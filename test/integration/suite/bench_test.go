//go:build guest

package suite

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/cgroup"
)

// A contender is something to time. It returns how long its timed part took.
type contender func() time.Duration

func timed(do func()) time.Duration {
	began := time.Now()
	do()
	return time.Since(began)
}

// whole times a whole process, from before its fork until it is reaped.
func whole(b *testing.B, line string) contender {
	words := strings.Fields(line)
	return func() time.Duration {
		command := exec.Command(words[0], words[1:]...)
		return timed(func() {
			if err := command.Run(); err != nil {
				b.Fatalf("%s: %v", line, err)
			}
		})
	}
}

// settle waits until the guest is idle, so that nobody is charged with the work
// that the last contender has left to do.
func settle(b *testing.B) {
	const window = 60 * time.Millisecond
	used := func() time.Duration {
		counters, err := cgroup.Dir("/sys/fs/cgroup").Counters("cpu.stat")
		must(b, err)
		return time.Duration(counters["usage_usec"]) * time.Microsecond
	}
	eventually(b, func() error {
		before := used()
		time.Sleep(window)
		if busy := used() - before; busy > window/5 {
			return fmt.Errorf("the guest was busy for %s of %s", busy, window)
		}
		return nil
	})
}

func median[T time.Duration | float64](samples []T) T {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}

// interleave runs the contenders in turn, after two rounds of warming up, and
// returns the median of each.
func interleave(b *testing.B, rounds int, contenders ...contender) []time.Duration {
	const warmUp = 2
	samples, medians := make([][]time.Duration, len(contenders)), make([]time.Duration, len(contenders))
	for range warmUp + rounds {
		for i, run := range contenders {
			settle(b)
			samples[i] = append(samples[i], run())
		}
	}
	for i := range contenders {
		medians[i] = median(samples[i][warmUp:])
	}
	return medians
}

// row prints one measure beside its target, which is 0 for none. Missing a
// target fails nothing.
func row(measure string, value, most float64, from string) {
	target := "-"
	if most > 0 {
		target = fmt.Sprintf("at most %.3g: %s", most, map[bool]string{true: "reached", false: "missed"}[value <= most])
	}
	fmt.Printf("| %s | %.3g | %s | %s |\n", strings.ToUpper(measure[:1])+measure[1:], value, target, from)
}

func ratioRow(measure string, ours, theirs time.Duration, most float64) {
	row(measure, float64(ours)/float64(theirs), most, fmt.Sprintf("%d ms, %d ms", ours.Milliseconds(), theirs.Milliseconds()))
}
