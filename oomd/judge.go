// Package oomd turns a cgroup's counters into out-of-memory verdicts.
//
// The kernel counts a kill in the victim's cgroup, and a hit in the cgroup whose limit
// invoked the OOM killer. Nothing links the two counts, so a Judge attributes each kill to
// the level whose hits rose at the same time. A notification without a counted kill never
// leads to a verdict.
//
// A group can also thrash at its limit for ever without a kill. A Detector notices that,
// and a Picker chooses which of the thrashing groups to kill.
package oomd

import (
	"time"

	"github.com/stepmgr/stepmgr/cgroup"
)

// A Cause says whose memory ran out.
type Cause string

// The causes of a kill.
const (
	// InnerLimit is a limit that the group's own processes have set on a cgroup within the group.
	InnerLimit  Cause = "inner-limit"
	StepLimit   Cause = "step-limit"
	JobLimit    Cause = "job-limit"
	ParentLimit Cause = "parent-limit"
	// Node means that no limit was hit: the machine itself ran out.
	Node Cause = "node"
	// Pressure means that the caller killed the group for thrashing. The kernel did not kill it.
	Pressure Cause = "pressure"
	// Unknown means that the counters do not show the cause.
	Unknown Cause = "unknown"
)

// hitLifetime is how long after a hit a kill is still attributed to it. The kernel logs a
// long report between the two, which can take seconds on a serial console.
const hitLifetime = 10 * time.Second

// A Verdict is what happened to one group.
type Verdict struct {
	// Kills counts the processes that the OOM killer ended.
	Kills uint64 `json:"kills"`
	// Cause explains the first kill. It is empty while there was none.
	Cause Cause `json:"cause,omitempty"`
	// Limit is the size of the limit that caused the kill, in bytes. It is nil if no limit
	// is known to have caused it.
	Limit *uint64 `json:"limit,omitempty"`
}

// A Judge follows the OOM reports of one group. Its zero value is ready to use. It can be
// saved as JSON, so that another process can continue with it. It is not safe for
// concurrent use.
type Judge struct {
	Verdict Verdict `json:"verdict"`
	// Hits has each level's count of hits in the last report. It is set only if the kernel
	// keeps those counts.
	Hits []uint64 `json:"hits,omitempty"`
	// InnerHits is the last count of hits of all limits within the group.
	InnerHits uint64 `json:"inner_hits,omitempty"`
	// Condemned counts the processes that were passed to Condemn. The kernel's counter
	// does not include them.
	Condemned uint64 `json:"condemned,omitempty"`

	seen      []uint64
	rose      []time.Time
	innerRose time.Time
}

// Begin takes the first report of a new group as the baseline, so that earlier hits in its
// ancestors are not blamed for its kills.
func (j *Judge) Begin(report cgroup.OOMReport) {
	j.note(time.Time{}, report)
}

// Observe takes a later report, and returns whether it shows new kills. owners gives the
// cause that each level stands for, starting with the group itself. Any levels above those
// count as ParentLimit.
//
// Call Observe whenever the group's counters may have changed. Also call it when a shared
// ancestor's limit has killed a process in another group, so that the hit is dated
// correctly and is not blamed for a much later kill.
func (j *Judge) Observe(now time.Time, report cgroup.OOMReport, owners []Cause) bool {
	j.note(now, report)
	if report.Kills+j.Condemned <= j.Verdict.Kills {
		return false
	}
	j.Verdict.Kills = report.Kills + j.Condemned
	if j.Verdict.Cause == "" {
		j.Verdict.Cause, j.Verdict.Limit = j.attribute(now, report, owners)
	}
	return true
}

// Condemn counts processes that the caller kills for thrashing at a limit.
func (j *Judge) Condemn(processes uint64, limit *uint64) {
	j.Condemned += processes
	j.Verdict.Kills += processes
	if j.Verdict.Cause == "" {
		j.Verdict.Cause, j.Verdict.Limit = Pressure, limit
	}
}

func (j *Judge) note(now time.Time, report cgroup.OOMReport) {
	if len(j.seen) != len(report.Levels) {
		j.seen = make([]uint64, len(report.Levels))
		j.rose = make([]time.Time, len(report.Levels))
		copy(j.seen, j.Hits)
	}
	for i, level := range report.Levels {
		if level.Hits > j.seen[i] {
			j.seen[i], j.rose[i] = level.Hits, now
		}
	}
	if report.Below.Hits > j.InnerHits {
		j.InnerHits, j.innerRose = report.Below.Hits, now
	}
	if report.Durable {
		j.Hits = append([]uint64(nil), j.seen...)
	}
}

// attribute picks the lowest level that has a recent hit. A hit of the group's own limit
// can only have killed inside the group, whereas a hit further up may have killed a
// sibling.
func (j *Judge) attribute(now time.Time, report cgroup.OOMReport, owners []Cause) (Cause, *uint64) {
	fresh := func(rose time.Time) bool { return !rose.IsZero() && now.Sub(rose) <= hitLifetime }
	if fresh(j.innerRose) {
		return InnerLimit, report.Below.Limit
	}
	for i, level := range report.Levels {
		if !fresh(j.rose[i]) {
			continue
		}
		if i < len(owners) {
			return owners[i], level.Limit
		}
		return ParentLimit, level.Limit
	}
	if report.Complete {
		return Node, nil
	}
	return Unknown, nil
}
