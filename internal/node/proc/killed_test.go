package proc

import "testing"

func TestKillPending(t *testing.T) {
	for masks, want := range map[string]bool{
		"SigPnd:\t0000000000000100\nShdPnd:\t0000000000000000": true,
		"SigPnd:\t0000000000000000\nShdPnd:\t0000000000004100": true,
		"SigPnd:\t0000000000004000\nSigBlk:\t0000000000000100": false,
	} {
		if got := killPending(parseFields("Name:\tx\n" + masks + "\n")); got != want {
			t.Errorf("%q: want %v", masks, want)
		}
	}
}
