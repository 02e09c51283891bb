package job_test

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/access"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources"
)

var owner = access.Caller{UID: bob, PID: 50}

// A scene is one job of bob's, whose events a test gives by hand. A step's key is its name.
type scene struct {
	*testing.T
	job    *job.Job
	traits job.Traits
	now    time.Duration
	ledger resources.Ledger
	saved  map[string]job.SavedStep
	views  map[string]job.View
	timers map[string]time.Duration
	// asked is the last action that each step waits for.
	asked map[string]job.Action
	reply job.Reply
	// baseline is the OOM counters that a new step finds, if it has any.
	baseline *cgroup.OOMReport
}

func newScene(t *testing.T) *scene { return newSceneWith(t, job.Abilities{}) }

func newSceneWith(t *testing.T, abilities job.Abilities) *scene {
	traits := job.Traits{SharedCap: true, Abilities: abilities}
	return &scene{
		T: t, job: job.New(traits), traits: traits, now: bootedAt, saved: map[string]job.SavedStep{},
		views: map[string]job.View{}, timers: map[string]time.Duration{}, asked: map[string]job.Action{},
	}
}

func (c *scene) instant() job.Instant {
	return job.Instant{Mono: c.now, Wall: time.Unix(0, int64(c.now)).UTC()}
}

func (c *scene) by(caller access.Caller) job.Request {
	return job.Request{ID: 1, Caller: caller, Deadline: c.now + requestTimeout}
}

// send returns the replies and the actions on the kernel, and does the bookkeeping itself.
func (c *scene) send(key string, event job.Event) (actions []string) {
	answers := map[string]job.Event{}
	for _, effect := range c.job.Apply(c.instant(), key, event) {
		switch a := effect.Action.(type) {
		case job.Save:
			if c.saved[effect.Step] = a.State; a.Confirm {
				answers[effect.Step] = job.Saved{}
			}
		case job.Reserve:
			grant, err := c.ledger.Reserve(a.Claim)
			answers[effect.Step] = job.Granted{Grant: grant, Err: err}
		case job.Publish:
			c.views[effect.Step] = a.View
		case job.SetTimer:
			c.timers[effect.Step] = a.At
		case job.Reply:
			c.reply, actions = a, append(actions, "Reply{"+string(api.CodeOf(a.Err))+"}")
		case job.Announce, job.Archive, job.Log, job.Supervise:
		default:
			c.asked[effect.Step], actions = a, append(actions, effect.Step+" "+describe(a))
		}
	}
	for key, answer := range answers {
		actions = append(actions, c.send(key, answer)...)
	}
	return actions
}

// on gives an event, and expects exactly these actions.
func (c *scene) on(key string, event job.Event, want ...string) {
	c.Helper()
	if have := c.send(key, event); !slices.Equal(have, want) {
		c.Fatalf("%s %s:\nwant %q\nhave %q", key, describe(event), want, have)
	}
}

// after lets time pass, and expects exactly these actions of the timers that are then due.
func (c *scene) after(wait time.Duration, want ...string) {
	c.Helper()
	c.now += wait
	var have []string
	for _, key := range slices.Sorted(maps.Keys(c.timers)) {
		if at := c.timers[key]; at != 0 && at <= c.now {
			c.timers[key] = 0
			have = append(have, c.send(key, job.TimerFired{})...)
		}
	}
	if !slices.Equal(have, want) {
		c.Fatalf("after %v:\nwant %q\nhave %q", wait, want, have)
	}
}

func (c *scene) limits(asked api.Limits, purpose resources.Purpose) resources.Request {
	c.Helper()
	request, err := resources.NewRequest(asked, purpose, false, policyOf(bob), (&world{}).node())
	if err != nil {
		c.Fatal(err)
	}
	return request
}

// start runs a step of the owner's. Its grace is 2 seconds, and it is stuck after 3.
func (c *scene) start(name string, tasks int, asked api.Limits) {
	c.Helper()
	purpose := resources.NewStep
	if name == api.MainStep {
		purpose = resources.NewJob
	}
	c.send("", job.Start{Request: c.by(owner), JobID: "42", Owner: bob, Key: name, Name: name, Tasks: tasks, Limits: c.limits(asked, purpose)})
	spawned := job.Spawned{Anchor: job.ProcessID{PID: 60}, Tasks: make([]job.ProcessID, tasks)}
	if tasks > 0 {
		spawned.Client = &job.ProcessID{PID: owner.PID}
	}
	for _, answer := range []job.Event{spawned, job.ScopeOpened{}, job.LimitsSet{Baseline: c.baseline}, job.Moved{}} {
		c.send(name, answer)
	}
	if c.views[name].Phase != job.Running {
		c.Fatalf("%s has not started: %v", name, c.reply.Err)
	}
}

// clear answers all that an ending step asks for, as a kernel would on which it empties at once.
func (c *scene) clear(key string) {
	for {
		var answer job.Event
		switch c.asked[key].(type) {
		case job.Warn:
			answer = job.Warned{}
		case job.AwaitEmpty:
			answer = job.Emptied{}
		case job.Kill:
			answer = job.Killed{}
		case job.ReadCounters:
			answer = job.CountersRead{OOM: &job.OOMRead{}}
		case job.Remove:
			answer = job.Removed{}
		case job.ReadJobUsage:
			answer = job.JobUsageRead{Usage: cgroup.Usage{CPUUSec: new(uint64(700))}}
		case job.Release:
			answer = job.Released{}
		default:
			return
		}
		delete(c.asked, key)
		c.send(key, answer)
	}
}

func (c *scene) record(key string) api.Record { return c.views[key].At(c.now) }

func (c *scene) expectEnd(key string, state api.State, cause api.EndCause) {
	c.Helper()
	if r := c.record(key); r.State != state || r.Ending == nil || r.Ending.Cause != cause {
		c.Fatalf("%s: want %s by %s, have %s by %+v", key, state, cause, r.State, r.Ending)
	}
}

// crash replaces the job by one that knows nothing, after a while.
func (c *scene) crash(downtime time.Duration) {
	c.job, c.now = job.New(c.traits), c.now+downtime
	clear(c.timers)
	clear(c.asked)
}

func (c *scene) found(key string) (found job.Found) {
	if err := json.Unmarshal(toJSON(c.saved[key]), &found.Saved); err != nil {
		c.Fatal(err)
	}
	return found
}
