package job

import "time"

const (
	// Stragglers count as idle once they have done no work for idleAfter, and at least
	// idleSamples samples in a row have confirmed that.
	idleAfter     = 700 * time.Millisecond
	idleSamples   = 2
	quickInterval = 200 * time.Millisecond
	// slowInterval is used when the wait has a fixed length, and so does not depend on the
	// stragglers' activity. The first quickSamples samples still come at quickInterval, so
	// that even a short wait can warn that it cut off work.
	slowInterval = 2 * time.Second
	quickSamples = 2
	// The thresholds for work are high enough that an idle daemon's timers stay below them.
	workingCPUPercent = 5
	workingBytes      = 4 << 10
)

// StragglerActivity decides from a series of samples whether stragglers are working or idle.
type StragglerActivity struct {
	// Both are false until the samples have shown one or the other.
	Working, Idle bool
	// SeenAt is the time of the last sample, and workedAt is the time of the last sign of
	// work.
	SeenAt, workedAt      time.Duration
	last                  *StragglersSeen
	samples, quietSamples int
}

// ActivitySince returns the initial state, for a step whose tasks have just exited.
func ActivitySince(now time.Duration) StragglerActivity {
	return StragglerActivity{SeenAt: now, workedAt: now}
}

// Interval returns how long to wait before the next sample. fixedWait says that
// --wait-stragglers was given a duration.
func (a *StragglerActivity) Interval(fixedWait bool) time.Duration {
	if fixedWait && a.samples >= quickSamples {
		return slowInterval
	}
	return quickInterval
}

// Observe adds one sample.
func (a *StragglerActivity) Observe(now time.Duration, seen StragglersSeen) {
	switch {
	case a.last == nil:
	case seen.workedSince(*a.last, now-a.SeenAt):
		a.workedAt, a.quietSamples, a.Working = now, 0, true
	default:
		a.quietSamples++
	}
	a.last, a.SeenAt, a.samples = &seen, now, a.samples+1
	a.Idle = a.quietSamples >= idleSamples && now-a.workedAt >= idleAfter
	a.Working = a.Working && !a.Idle
}

// forget drops the samples so far. Stragglers must not count as idle for a time in which
// they were frozen or could not be sampled.
func (a *StragglerActivity) forget(now time.Duration) {
	a.last, a.workedAt, a.quietSamples = nil, now, 0
}

func (e StragglersSeen) workedSince(last StragglersSeen, passed time.Duration) bool {
	cpu := time.Duration(e.CPUUSec-min(e.CPUUSec, last.CPUUSec)) * time.Microsecond
	// On a crowded node, a busy process may get hardly any CPU time, but it stays runnable.
	return (e.Runnable && last.Runnable) || cpu*100 > passed*workingCPUPercent || e.IOBytes >= last.IOBytes+workingBytes
}
