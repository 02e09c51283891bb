package commands

import (
	"maps"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

// The wall clock can jump, so the order in which a manager lists its steps is trusted over
// their times. Times are used only to merge separate lists.

// clockJump is how far two times must be out of order to show that the clock was set back. A
// smaller difference can occur without that.
const clockJump = time.Minute

// interleave merges lists by time, and keeps the order within each.
func interleave[T any](lists [][]T, at func(T) time.Time) []T {
	if len(lists) == 1 && lists[0] != nil {
		return lists[0]
	}
	merged := []T{}
	for lists = slices.Clone(lists); ; {
		first := -1
		for i, list := range lists {
			if len(list) > 0 && (first < 0 || at(list[0]).Before(at(lists[first][0]))) {
				first = i
			}
		}
		if first < 0 {
			return merged
		}
		merged, lists[first] = append(merged, lists[first][0]), lists[first][1:]
	}
}

func startOf(r api.Record) time.Time { return r.Started }

func endOf(r api.Record) time.Time {
	if r.Ended == nil {
		return r.Started
	}
	return *r.Ended
}

// inOrderOfStart merges live steps, which are in that order, with finished ones,
// which are in order of ending. A step that ended between the two lists is in
// both, and its final record wins.
func inOrderOfStart(live, past []api.Record, now time.Time) []api.Record {
	starts := comparableStarts(past, endOf, now)
	live = slices.DeleteFunc(live, func(r api.Record) bool {
		_, ended := starts[r.Key]
		return ended
	})
	maps.Copy(starts, comparableStarts(live, startOf, now))
	at := func(r api.Record) time.Time { return starts[r.Key] }
	slices.SortStableFunc(past, func(a, b api.Record) int { return at(a).Compare(at(b)) })
	return interleave([][]api.Record{live, past}, at)
}

// comparableStarts returns, by key, start times that can be compared even if the clock was set
// back. The records must be in the true order of the event whose time at returns. A time that
// is later than the next one shows that the clock was set back between them. For each such
// jump, the starts of all earlier records are moved back by a century.
func comparableStarts(records []api.Record, at func(api.Record) time.Time, now time.Time) map[string]time.Time {
	starts := map[string]time.Time{}
	jumps, next := 0, now
	for _, r := range slices.Backward(records) {
		if at(r).Sub(next) > clockJump {
			jumps++
		}
		next = at(r)
		sinceStart := jumps
		if r.Started.Sub(next) > clockJump {
			sinceStart++ // The clock was set back while the step ran.
		}
		starts[r.Key] = r.Started.AddDate(-100*sinceStart, 0, 0)
	}
	return starts
}
