package oomd

import (
	"time"

	"github.com/stepmgr/stepmgr/cgroup"
)

// Window is the period of a PSI trigger. Every kernel accepts it, from any user.
const Window = 2 * time.Second

// silence is how long a trigger must not fire before the stalls count as over.
const silence = 3 * Window

// A Threshold says how much stalling is thrashing.
type Threshold struct {
	// Percent is the lowest share of the time in which some task must be waiting for memory.
	Percent int
	// For is how long that must last without a break.
	For time.Duration
}

// An Episode is an unbroken stretch of stalling.
type Episode struct {
	Since time.Time
	// Percent is the share of the episode in which some task waited for memory.
	Percent int
}

// A Detector tells whether one group is thrashing. That means that it stalls, keeps
// hitting a limit, and reads back pages that were just evicted. The last condition
// excludes a group that only streams data through the page cache. The zero value is ready
// to use.
type Detector struct {
	last, first sample
	confirmed   bool
}

type sample struct {
	at time.Time
	cgroup.Pressure
}

// percentSince returns the percentage of the time since an earlier sample in which the
// group was stalled.
func (s sample) percentSince(earlier sample) int {
	return min(100, int(100*(s.Stalled-earlier.Stalled)/s.at.Sub(earlier.at)))
}

// Observe takes a reading. Call it whenever the group's trigger fires.
func (d *Detector) Observe(now time.Time, reading cgroup.Pressure, threshold Threshold) {
	next, gap := sample{now, reading}, now.Sub(d.last.at)
	if gap < Window/2 {
		// Ignore a reading that follows the last one too closely to be compared with it,
		// as when the last notification was late.
		return
	}
	unbroken := gap <= silence && next.percentSince(d.last) >= threshold.Percent &&
		next.LimitHits > d.last.LimitHits && next.Refaults > d.last.Refaults
	if d.last = next; !unbroken {
		d.first = next
	}
	d.confirmed = unbroken && now.Sub(d.first.at) >= threshold.For
}

// Thrashing returns the current episode, if it has lasted as long as the threshold requires.
func (d *Detector) Thrashing(now time.Time) (Episode, bool) {
	if !d.confirmed || now.Sub(d.last.at) > silence {
		return Episode{}, false
	}
	return Episode{Since: d.first.at, Percent: d.last.percentSince(d.first)}, true
}
