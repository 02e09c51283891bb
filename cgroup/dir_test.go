package cgroup

import (
	"maps"
	"math"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestParseCounters(t *testing.T) {
	got := parseCounters("oom 0\noom_kill 2\n\nsome avg10=0.00 total=5\nnegative -1\nalone\nlast 18446744073709551615")
	if want := (Counters{"oom": 0, "oom_kill": 2, "last": math.MaxUint64}); !maps.Equal(got, want) {
		t.Errorf("want %v, have %v", want, got)
	}
}

// The kernel serves a cgroup's list of processes and /proc/self/maps with the same code, which
// ends a read early when the next line does not fit in its page.
func TestReadTakesAListOfManyPagesWhole(t *testing.T) {
	const mappings = 400
	for range mappings {
		memory, err := unix.Mmap(-1, 0, 1, unix.PROT_READ, unix.MAP_SHARED|unix.MAP_ANON)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = unix.Munmap(memory) })
	}
	text, err := Dir("/proc/self").Read("maps")
	if lines := strings.Count(text, "\n"); err != nil || lines < mappings || !strings.Contains(text, "[stack]") {
		t.Errorf("read %d lines of more than %d: %v", lines, mappings, err)
	}
}

func TestSumTellsAbsentFromZero(t *testing.T) {
	counters := Counters{"zero": 0, "anon": 3, "shmem": 4}
	if sum := counters.Sum("absent"); sum != nil {
		t.Errorf("an absent counter is %d", *sum)
	}
	for want, keys := range map[uint64][]string{0: {"zero"}, 7: {"anon", "absent", "shmem"}} {
		if sum := counters.Sum(keys...); sum == nil || *sum != want {
			t.Errorf("%v do not add up to %d", keys, want)
		}
	}
}
