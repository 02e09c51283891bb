package job

import "time"

const (
	// Stragglers are idle once they have done no work for idleAfter, which at
	// least idleLooks in a row must confirm.
	idleAfter = 700 * time.Millisecond
	idleLooks = 2
	quickLook = 200 * time.Millisecond
	// slowLook is for a wait that does not depend on what they do. Its first looks are
	// quick all the same, so that even a short wait can warn of work that it cuts off.
	slowLook   = 2 * time.Second
	firstLooks = 2
	// An idle daemon's timers stay below these.
	workingCPUPercent = 5
	workingBytes      = 4 << 10
)

// StragglerActivity tells stragglers that work from idle ones, by a series of looks at them.
type StragglerActivity struct {
	// Neither is true until the looks have shown it.
	Working, Idle bool
	// SeenAt is the time of the last look, and workedAt that of the last sign of work.
	SeenAt, workedAt  time.Duration
	last              *StragglersSeen
	looks, quietLooks int
}

// ActivitySince is for stragglers whose tasks have just exited.
func ActivitySince(now time.Duration) StragglerActivity {
	return StragglerActivity{SeenAt: now, workedAt: now}
}

// Interval returns how long the next look is to come after the last. fixedWait says that --wait-stragglers has a duration.
func (a *StragglerActivity) Interval(fixedWait bool) time.Duration {
	if fixedWait && a.looks >= firstLooks {
		return slowLook
	}
	return quickLook
}

// Observe takes one look.
func (a *StragglerActivity) Observe(now time.Duration, seen StragglersSeen) {
	switch {
	case a.last == nil:
	case seen.workedSince(*a.last, now-a.SeenAt):
		a.workedAt, a.quietLooks, a.Working = now, 0, true
	default:
		a.quietLooks++
	}
	a.last, a.SeenAt, a.looks = &seen, now, a.looks+1
	a.Idle = a.quietLooks >= idleLooks && now-a.workedAt >= idleAfter
	a.Working = a.Working && !a.Idle
}

// forget drops the looks so far. What could not be seen, or could not work, is not idle.
func (a *StragglerActivity) forget(now time.Duration) { a.last, a.workedAt, a.quietLooks = nil, now, 0 }

func (e StragglersSeen) workedSince(last StragglersSeen, passed time.Duration) bool {
	cpu := time.Duration(e.CPUUSec-min(e.CPUUSec, last.CPUUSec)) * time.Microsecond
	// On a crowded node, work may get hardly any CPU time. It then stays runnable.
	return (e.Runnable && last.Runnable) || cpu*100 > passed*workingCPUPercent || e.IOBytes >= last.IOBytes+workingBytes
}
