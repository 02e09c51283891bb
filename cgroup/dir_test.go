package cgroup

import (
	"maps"
	"math"
	"testing"
)

func TestParseCounters(t *testing.T) {
	got := parseCounters("oom 0\noom_kill 2\n\nsome avg10=0.00 total=5\nnegative -1\nalone\nlast 18446744073709551615")
	if want := (Counters{"oom": 0, "oom_kill": 2, "last": math.MaxUint64}); !maps.Equal(got, want) {
		t.Errorf("want %v, have %v", want, got)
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
