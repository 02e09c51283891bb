package manager

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/stepmgr/stepmgr/test/seeded"
)

func TestSamplesComeTogetherAndNeverLate(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		now := time.Duration(rapid.Int64Range(0, int64(1000*time.Hour)).Draw(t, "now"))
		pause := time.Duration(rapid.Int64Range(int64(firstSample), int64(time.Hour)).Draw(t, "pause"))
		got := untilSharedTick(now, pause)
		switch {
		case got > pause || got <= pause/2:
			t.Fatalf("%s became %s", pause, got)
		case pause >= slowSample && (now+got)%time.Second != 0:
			t.Fatalf("%s ends at %s, alone", pause, now+got)
		}
	})
}
