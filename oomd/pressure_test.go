package oomd

import (
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/cgroup"
)

// A stretch is the time between two notifications, and what rose in it.
type stretch struct {
	length, stalled time.Duration
	hits, refaults  uint64
}

func TestDetector(t *testing.T) {
	const s = time.Second
	bad := stretch{2 * s, s, 9, 9}
	for name, c := range map[string]struct {
		stretches []stretch
		want      bool
	}{
		"thrashing":           {[]stretch{bad, bad, bad, bad}, true},
		"not for long enough": {[]stretch{bad, bad, bad}, false},
		"streaming":           {[]stretch{bad, bad, bad, {2 * s, s, 9, 0}}, false},
		"not at a limit":      {[]stretch{bad, bad, bad, {2 * s, s, 0, 9}}, false},
		"mild":                {[]stretch{bad, bad, bad, {2 * s, s / 2, 9, 9}}, false},
		"after a break":       {[]stretch{bad, bad, bad, {2 * s, 0, 0, 0}, bad, bad}, false},
		"after a silence":     {[]stretch{bad, bad, bad, {time.Minute, time.Minute, 9, 9}}, false},
		"notified twice":      {[]stretch{bad, bad, {}, bad, bad}, true},
	} {
		t.Run(name, func(t *testing.T) {
			var detector Detector
			var reading cgroup.Pressure
			now := time.Unix(1e9, 0)
			for _, next := range c.stretches {
				now = now.Add(next.length)
				reading.Stalled += next.stalled
				reading.LimitHits += next.hits
				reading.Refaults += next.refaults
				detector.Observe(now, reading, Threshold{Percent: 40, For: 6 * s})
			}
			episode, thrashing := detector.Thrashing(now)
			if thrashing != c.want || (thrashing && episode != Episode{now.Add(-6 * s), 50}) {
				t.Errorf("have %v, %+v", thrashing, episode)
			}
			if _, still := detector.Thrashing(now.Add(time.Minute)); still {
				t.Error("still thrashing after a quiet minute")
			}
		})
	}
}

func TestPickerTakesTheLargestAndPauses(t *testing.T) {
	var picker Picker
	start, all := time.Unix(1e9, 0), []Candidate{{"small", 1}, {"large", 9}, {"middle", 5}}
	for _, turn := range []struct {
		after      time.Duration
		candidates []Candidate
		want       string
	}{{0, nil, ""}, {time.Second, all, "large"}, {time.Minute, all[:1], ""}, {61 * time.Second, all[:1], "small"}} {
		if name, picked := picker.Pick(start.Add(turn.after), time.Minute, turn.candidates); name != turn.want || picked != (name != "") {
			t.Errorf("after %s: want %q, have %q, %v", turn.after, turn.want, name, picked)
		}
	}
}

func TestCondemnedKillsAddToTheKernels(t *testing.T) {
	var judge Judge
	judge.Condemn(3, new(uint64(64)))
	if judge.Observe(time.Now(), cgroup.OOMReport{}, nil) || !judge.Observe(time.Now(), cgroup.OOMReport{Kills: 1}, nil) {
		t.Error("only the kernel's kill is news")
	}
	if v := judge.Verdict; v.Kills != 4 || v.Cause != Pressure || *v.Limit != 64 {
		t.Errorf("have %+v", v)
	}
}
