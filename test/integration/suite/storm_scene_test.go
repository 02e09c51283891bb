//go:build guest

package suite

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

// scenePatience is long, because a scene may wait in the queue behind all the others and a fault.
const scenePatience = 5 * time.Minute

// A scene is one piece of the storm, such as a job with its steps, an array or a fault.
// It is a testing.TB whose Fatal ends only the scene, so the storm goes on after a failure.
type scene struct {
	testing.TB
	*storm
	ctx    context.Context
	random *rand.Rand
	// name begins the names of all its jobs and steps, and what says what it does.
	name, what string
	// lastName and failed are shared with the parts that run beside it.
	lastName *atomic.Int64
	failed   *atomic.Bool
}

// play runs a scene to its end.
func (s *storm) play(name, what string, random *rand.Rand, script func(*scene)) {
	ctx, cancel := context.WithTimeout(s.t.Context(), scenePatience)
	defer cancel()
	c := &scene{TB: s.t, storm: s, ctx: ctx, random: random, name: name, what: what, lastName: new(atomic.Int64), failed: new(atomic.Bool)}
	var playing sync.WaitGroup
	playing.Go(func() { script(c) })
	if playing.Wait(); c.failed.Load() {
		s.failures.Add(1)
		c.cancelOwnJobs()
	}
}

// check runs one of the checks at the end, whose failure does not keep the others from running.
func (s *storm) check(what string, check func(testing.TB)) {
	s.play("check", what, nil, func(c *scene) { check(c) })
}

func (c *scene) Context() context.Context { return c.ctx }
func (c *scene) Fatal(args ...any)        { c.Fatalf("%s", fmt.Sprint(args...)) }

func (c *scene) Fatalf(format string, args ...any) {
	c.Helper()
	c.failed.Store(true)
	c.Errorf("%s %s (%s): %s", time.Now().Format(time.TimeOnly), c.name, c.what, fmt.Sprintf(format, args...))
	runtime.Goexit()
}

// cancelOwnJobs keeps a scene that has failed from blocking the queue. What it misses, the end finds.
func (c *scene) cancelOwnJobs() {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	live, _ := system.List(ctx, api.Filter{})
	for _, record := range live {
		if strings.HasPrefix(record.Name, c.name+"-") {
			_, _ = system.Cancel(ctx, api.Target{ID: record.Job}, new(time.Duration(0)))
		}
	}
}

// count notes that the scene does something, for the storm's counts and for the report of a failure.
func (c *scene) count(what string) {
	c.storm.count(what)
	c.what = strings.TrimPrefix(c.what+", "+what, ", ")
}

// newName returns a name for a job or step that no other has.
func (c *scene) newName() string { return fmt.Sprintf("%s-%d", c.name, c.lastName.Add(1)) }

// inParts plays a part so many times, a few at once. Each has dice of its own.
func (c *scene) inParts(count, atOnce int, play func(*scene)) {
	slots := make(chan struct{}, atOnce)
	var parts sync.WaitGroup
	for range count {
		part := *c
		part.random = rand.New(rand.NewPCG(c.random.Uint64(), 0))
		slots <- struct{}{}
		parts.Go(func() {
			defer func() { <-slots }()
			play(&part)
		})
	}
	parts.Wait()
}

// pauseUpTo lets a random time pass. The delay is the input here, not a wait.
func (c *scene) pauseUpTo(most time.Duration) {
	time.Sleep(time.Duration(c.random.Int64N(int64(most))))
}

// ask makes a request that must succeed. If it is refused because the state disk hangs,
// or because a new manager has not read the queue yet, it is made again once that has passed.
func ask[T any](c *scene, request func() (T, error)) T {
	c.Helper()
	for {
		before := c.disk.changes.Load()
		answer, err := request()
		switch {
		case c.disk.explains(err, before):
			c.storm.count("requests repeated for the disk")
			c.disk.awaitReturn()
		case err != nil && strings.Contains(err.Error(), "the queue cannot be read"):
			c.storm.count("requests repeated for an unread queue")
			awaitSoundQueue(c)
		default:
			must(c, err)
			return answer
		}
	}
}

func awaitSoundQueue(t testing.TB) {
	t.Helper()
	eventually(t, func() error {
		if problem := queueState(t).Problem; problem != "" {
			return errors.New(problem)
		}
		return nil
	})
}

func (c *scene) wait(target api.Target) api.Record {
	c.Helper()
	return ask(c, func() (api.Record, error) { return system.Wait(c.ctx, target, nil) })
}

func (c *scene) cancel(target api.Target, grace time.Duration) api.Record {
	c.Helper()
	return ask(c, func() (api.Record, error) { return system.Cancel(c.ctx, target, &grace) })
}

func stepTarget(r api.Record) api.Target { return api.Target{ID: r.ID, Key: r.Key} }
func jobTarget(r api.Record) api.Target  { return api.Target{ID: r.Job, Key: r.Key} }
