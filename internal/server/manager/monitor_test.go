package manager

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/test/seeded"
)

func TestAStepRestsOnlyAfterTwoEqualSamples(t *testing.T) {
	var v job.View
	if !isNews(new(uint64(0)), &v) {
		t.Error("a first sample of 0 counts as unchanged")
	}
	if isNews(nil, &v) {
		t.Error("a sample that could not be read counts as a change")
	}
	v.HeldBytes, v.Record.Usage.MemorySampledPeakBytes = 4096, new(uint64(8192))
	for held, want := range map[uint64]bool{0: true, 4096: false, 8192: true} {
		if got := isNews(&held, &v); got != want {
			t.Errorf("%d bytes after 4096: news is %v", held, got)
		}
	}
}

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
