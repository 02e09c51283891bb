package unmanaged

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/job"
)

// A story is a step whose processes survive everything, so that its lifecycle runs to the end.
type story struct {
	limits api.Limits
	// The tasks exit at exitAt, and the step is cancelled at cancelAt. 0 means never.
	exitAt, cancelAt time.Duration
	status           uint32
	// The stragglers use a whole CPU until workUntil.
	workUntil time.Duration
}

// tell returns the first time of each action, and the cause.
func (s story) tell() string {
	c := lifecycle{limits: s.limits}
	c.limits.GraceUSec, c.limits.StuckAfterUSec = quantity.USec(10*time.Second), quantity.USec(time.Minute)
	names := map[action]string{warnTasks: "warn", terminate: "term", kill: "kill", giveUp: "stuck"}
	var told []string
	for now, last := time.Duration(0), nothing; last != giveUp; {
		if now == s.exitAt && now > 0 && !c.exited {
			c.tasksExited(now, []uint32{s.status})
		}
		if now == s.cancelAt && now > 0 {
			c.end(api.EndCancel)
		}
		due, wait := c.next(now)
		if due == sampleStragglers {
			c.stragglersSeen(now, job.StragglersSeen{CPUUSec: *quantity.USec(min(now, s.workUntil))})
			continue
		} else if due != nothing && (due != kill || last != kill) {
			told, last = append(told, fmt.Sprint(names[due], " ", now)), due
		}
		for _, event := range []time.Duration{s.exitAt, s.cancelAt} {
			if event > now {
				wait = min(wait, event-now)
			}
		}
		now += wait
	}
	return fmt.Sprintf("%s: %s", c.cause, strings.Join(told, ", "))
}

func TestLifecycle(t *testing.T) {
	const second = time.Second
	minute, never := quantity.USec(time.Minute), time.Hour
	for name, c := range map[string]struct {
		story
		want string
	}{
		"time limit":       {story{limits: api.Limits{TimeUSec: minute}}, "time-limit: term 1m0s, kill 1m10s, stuck 2m10s"},
		"warning":          {story{limits: api.Limits{TimeUSec: minute, Signal: &api.Warning{Number: 10, BeforeUSec: 15e6}}}, "time-limit: warn 45s, term 1m0s, kill 1m10s, stuck 2m10s"},
		"no limit to warn": {story{limits: api.Limits{Signal: &api.Warning{Number: 10}}, cancelAt: second}, "cancel: term 1s, kill 11s, stuck 1m11s"},
		"first cause":      {story{limits: api.Limits{TimeUSec: minute}, cancelAt: 55 * second}, "cancel: term 55s, kill 1m5s, stuck 2m5s"},
		"exit in grace":    {story{cancelAt: second, exitAt: 2 * second}, "cancel: term 1s, kill 11s, stuck 1m11s"},
		"idle stragglers":  {story{exitAt: second}, "exit: term 1.8s, kill 11.8s, stuck 1m11.8s"},
		"work, then idle":  {story{exitAt: second, workUntil: 5 * second}, "exit: term 5.8s, kill 15.8s, stuck 1m15.8s"},
		"endless work":     {story{exitAt: second, workUntil: never}, "exit: term 31s, kill 41s, stuck 1m41s"},
		"Ctrl-C":           {story{exitAt: second, status: 2, workUntil: never}, "exit: term 1s, kill 11s, stuck 1m11s"},
		"no wait":          {story{limits: api.Limits{WaitStragglersUSec: new(uint64)}, exitAt: second, workUntil: never}, "exit: term 1s, kill 11s, stuck 1m11s"},
		"fixed wait":       {story{limits: api.Limits{WaitStragglersUSec: minute}, exitAt: second}, "exit: term 1m1s, kill 1m11s, stuck 2m11s"},
		"fixed wait cut":   {story{limits: api.Limits{WaitStragglersUSec: minute, TimeUSec: minute}, exitAt: second}, "time-limit: term 1m0s, kill 1m10s, stuck 2m10s"},
		"default wait cut": {story{limits: api.Limits{TimeUSec: minute}, exitAt: 50 * second, workUntil: never}, "exit: term 1m0s, kill 1m10s, stuck 2m10s"},
		"work cancelled":   {story{exitAt: second, cancelAt: 5 * second, workUntil: never}, "cancel: term 5s, kill 15s, stuck 1m15s"},
		"idlers cancelled": {story{exitAt: second, cancelAt: 3 * second / 2}, "exit: term 1.5s, kill 11.5s, stuck 1m11.5s"},
	} {
		if have := c.tell(); have != c.want {
			t.Errorf("%s: want %q, have %q", name, c.want, have)
		}
	}
}

func TestTheClockLeavesOutASuspension(t *testing.T) {
	var c clock
	var readings []time.Duration
	for _, gap := range []time.Duration{tick, longestGap, time.Hour, time.Millisecond} {
		readings = append(readings, c.advance(c.read.Add(gap)))
	}
	const ms = time.Millisecond
	if want := []time.Duration{500 * ms, 2500 * ms, 3000 * ms, 3001 * ms}; !slices.Equal(readings, want) {
		t.Errorf("want %v, have %v", want, readings)
	}
}
