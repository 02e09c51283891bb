package metrics

import (
	"maps"
	"slices"
	"sync"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/oomd"
)

// counters are the node's totals since the manager started.
type counters struct {
	started, stragglers, stuck uint64
	finished                   map[api.State]uint64
	oomKills                   map[oomd.Cause]uint64

	// These count jobs, and not steps.
	queued   uint64
	neverRan map[api.EndCause]uint64
	waits    waits
}

// totals turns events into counters. Its zero value is ready to use.
type totals struct {
	mu sync.Mutex
	counters
	// killsCounted maps a live step's key to the number of its kills that oomKills already includes.
	killsCounted map[string]uint64
}

func (t *totals) count(event api.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.finished == nil {
		t.finished, t.oomKills, t.killsCounted = map[api.State]uint64{}, map[oomd.Cause]uint64{}, map[string]uint64{}
		t.neverRan = map[api.EndCause]uint64{}
	}
	r := event.Record
	switch event.Type {
	case api.EventJobQueued:
		t.queued += jobsIn(r)
	case api.EventJobNew:
		// Count only first attempts. A later one keeps the time of the submission, so its
		// own wait is not known.
		if r.Submitted != nil && r.Attempt <= 1 {
			t.waits.add(r.Started.Sub(*r.Submitted))
		}
	case api.EventJobFinished:
		if r.NeverRan() {
			t.neverRan[r.Ending.Cause] += jobsIn(r)
		}
	case api.EventStepNew:
		t.started++
	case api.EventStepStuck:
		t.stuck++
	case api.EventOutOfMemory:
		t.countKills(r)
	case api.EventStepFinished:
		t.countKills(r)
		delete(t.killsCounted, r.Key)
		t.finished[r.State]++
		t.stragglers += uint64(r.Stragglers)
	}
}

// countKills adds the step's kills that have not been counted yet. t.mu must be held.
func (t *totals) countKills(r api.Record) {
	if r.OOM == nil || r.OOM.Kills <= t.killsCounted[r.Key] {
		return
	}
	cause := oomd.Unknown
	if r.OOM.Cause != nil {
		cause = *r.OOM.Cause
	}
	t.oomKills[cause] += r.OOM.Kills - t.killsCounted[r.Key]
	t.killsCounted[r.Key] = r.OOM.Kills
}

// forgetAllBut drops the entries of steps that are no longer live. It is needed after
// events were missed.
func (t *totals) forgetAllBut(live []api.Record) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.killsCounted, func(key string, _ uint64) bool {
		return !slices.ContainsFunc(live, func(r api.Record) bool { return r.Key == key })
	})
}

func (t *totals) read() counters {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.counters
	now.finished, now.oomKills, now.neverRan = maps.Clone(t.finished), maps.Clone(t.oomKills), maps.Clone(t.neverRan)
	return now
}
