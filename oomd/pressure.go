package oomd

import (
	"time"

	"github.com/stepmgr/stepmgr/cgroup"
)

// Window is the period of a PSI trigger. Every kernel accepts it, from any user.
const Window = 2 * time.Second

// silence is how long a trigger must be quiet for the stalls to count as over.
const silence = 3 * Window

// A Threshold says how much stalling is thrashing.
type Threshold struct {
	// Percent is the least share of time in which some task waits for memory.
	Percent int
	// For is how long that must last without a break.
	For time.Duration
}

// An Episode is an unbroken stretch of stalling.
type Episode struct {
	Since time.Time
	// Percent is the share of it in which some task waited for memory.
	Percent int
}

// A Detector tells whether one group thrashes: it stalls, it keeps hitting a
// limit, and it reads back what was just evicted. A group that only streams
// through the page cache does the first two. The zero value is ready.
type Detector struct {
	last, first sample
	confirmed   bool
}

type sample struct {
	at time.Time
	cgroup.Pressure
}

// percentSince is the share of the time since an earlier sample that was stalled.
func (s sample) percentSince(earlier sample) int {
	return min(100, int(100*(s.Stalled-earlier.Stalled)/s.at.Sub(earlier.at)))
}

// Observe takes a reading. Call it whenever the group's trigger fires.
func (d *Detector) Observe(now time.Time, reading cgroup.Pressure, threshold Threshold) {
	next, gap := sample{now, reading}, now.Sub(d.last.at)
	if gap < Window/2 {
		return // A late notification and a prompt one are too close to compare.
	}
	unbroken := gap <= silence && next.percentSince(d.last) >= threshold.Percent &&
		next.LimitHits > d.last.LimitHits && next.Refaults > d.last.Refaults
	if d.last = next; !unbroken {
		d.first = next
	}
	d.confirmed = unbroken && now.Sub(d.first.at) >= threshold.For
}

// Thrashing returns the episode under way, once it has lasted long enough.
func (d *Detector) Thrashing(now time.Time) (Episode, bool) {
	if !d.confirmed || now.Sub(d.last.at) > silence {
		return Episode{}, false
	}
	return Episode{Since: d.first.at, Percent: d.last.percentSince(d.first)}, true
}
