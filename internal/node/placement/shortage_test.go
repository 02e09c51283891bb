package placement

import "testing"

func TestNearlyFull(t *testing.T) {
	const mega, giga = 1 << 20, 1 << 30
	for _, c := range []struct {
		held, limit uint64
		want        bool
	}{
		{0, mega, false},
		{mega * 3 / 4, mega, true},
		{28 * mega, 32 * mega, false},
		{31 * mega, 32 * mega, true},
		{40 * mega, 32 * mega, true},
		{95 * giga, 100 * giga, false},
		{99 * giga, 100 * giga, true},
	} {
		if got := nearlyFull(c.held, c.limit); got != c.want {
			t.Errorf("%d of %d: got %v", c.held, c.limit, got)
		}
	}
}
