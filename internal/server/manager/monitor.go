package manager

import (
	"context"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/failpoint"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/oomd"
)

const (
	// oomQuiet spaces out looks at a step that keeps reclaiming at its limit.
	oomQuiet = 100 * time.Millisecond
	// shortagePause spaces out attempts while descriptors or memory are short, whose return nothing announces.
	shortagePause = time.Second
	// limitLevels are the cgroups that can carry a step's limit: payload, scope and slice.
	limitLevels = 3

	firstSample = 200 * time.Millisecond
	// A step is sampled ten times over its age so far, but at least every
	// slowSample. On a crowded node each step adds sampleShare to that, so that
	// sampling as a whole never costs more; restingShare is for a step whose memory
	// has not moved since the last look.
	slowSample   = 2 * time.Second
	sampleShare  = 50 * time.Millisecond
	restingShare = 10 * sampleShare
	// slowestTick bounds how many samples come at once.
	slowestTick = 8 * time.Second
)

// A monitor turns what happens in a payload into events. Its fields pass from the
// SetLimits worker to its own goroutine, and from there to the workers of the end.
type monitor struct {
	oomChanged, freezerChanged, scopeChanged chan struct{}
	unwatch                                  []func()
	// watching says that the watches were tried, and polling that one of them failed.
	watching, polling bool
	// spread says that the watches and the limits cover the whole scope.
	spread bool
	// stop returns once the goroutine has.
	stop func()
	// kills and victims are what the readings of the OOM counters have shown so far.
	kills   uint64
	victims []api.Process
	// jobPeak is the highest sample of the whole job that a main step has posted.
	jobPeak uint64
}

func (s *step) watch() {
	w := &s.monitor
	w.watching = true
	w.keep(s.watchScope())
	w.keep(s.payload().WatchFrozen(w.freezerChanged))
	w.keep(s.payload().WatchOOM(w.oomChanged))
	// A hit of the job's limit that kills nobody shows in no payload's memory.events.
	if s == s.runner.main && s.payload().AnnouncesEveryOOM() {
		w.keep(s.slice().WatchOOM(w.oomChanged))
	}
}

// keep takes the result of a new watch.
func (w *monitor) keep(stop func(), err error) {
	if w.polling = w.polling || cgroup.Shortage(err); err == nil {
		w.unwatch = append(w.unwatch, stop)
	}
}

func (w *monitor) stopWatching() {
	for _, stop := range w.unwatch {
		stop()
	}
	w.unwatch = nil
}

func (s *step) supervise() {
	failpoint.Reach("start-committed")
	if oom := s.view().Record.OOM; oom != nil {
		s.monitor.kills, s.monitor.victims = oom.Kills, oom.Victims
	}
	ctx, cancel := context.WithCancel(s.life)
	stopped := make(chan struct{})
	s.monitor.stop = func() { cancel(); <-stopped }
	go func() {
		s.followProcesses()
		if !s.monitor.watching {
			// Look for what has happened while no manager watched.
			s.watch()
			cgroup.Notify(s.monitor.oomChanged)
			cgroup.Notify(s.monitor.freezerChanged)
			cgroup.Notify(s.monitor.scopeChanged)
		}
		f := &follower{step: s, ctx: ctx, stopped: stopped, sampling: time.NewTimer(firstSample), oomChanged: s.monitor.oomChanged}
		go f.awaitNext()
	}()
}

// A follower handles what happens in a payload, one thing at a time. Each thing gets a new
// goroutine, because one that has worked keeps a large stack for as long as it then waits.
type follower struct {
	step     *step
	ctx      context.Context
	stopped  chan struct{}
	sampling *time.Timer
	// oomChanged is nil until oomReopens.
	oomChanged chan struct{}
	oomReopens <-chan time.Time
	// These are set once the step has stalled.
	stalled      chan struct{}
	stopPressure func()
}

func (f *follower) awaitNext() {
	var handle func(*follower)
	select {
	case <-f.ctx.Done():
		f.stop()
		return
	case <-f.oomChanged:
		handle = (*follower).onOOM
	case <-f.oomReopens:
		handle = func(f *follower) { f.oomChanged = f.step.monitor.oomChanged }
	case <-f.step.monitor.freezerChanged:
		handle = func(f *follower) { f.step.observeFreezer() }
	case <-f.step.monitor.scopeChanged:
		handle = func(f *follower) { f.step.noticeSpread(f.ctx) }
	case <-f.stalled:
		handle = func(f *follower) { f.step.observePressure() }
	case <-f.sampling.C:
		handle = (*follower).onSample
	}
	handle(f)
	go f.awaitNext()
}

func (f *follower) stop() {
	f.sampling.Stop()
	if f.stopPressure != nil {
		f.stopPressure()
	}
	close(f.stopped)
}

func (f *follower) onOOM() {
	f.step.observeOOM()
	f.oomChanged, f.oomReopens = nil, time.After(oomQuiet)
	f.watchPressure()
}

func (f *follower) onSample() {
	// Without the kernel's watch, nothing else tells of a cgroup that sudo has made.
	if f.step.m.escapes == nil {
		f.step.noticeSpread(f.ctx)
	}
	f.sampling.Reset(f.step.sample())
	f.watchPressure()
}

// The kernel runs a thread for each cgroup with a PSI trigger, so one is armed only
// after a first stall. Older kernels cannot remove the cgroup until it is closed.
func (f *follower) watchPressure() {
	if s := f.step; f.stalled == nil && s.mayThrash() && s.payload().HasStalled() {
		f.stalled = make(chan struct{}, 1)
		if stop, err := s.payload().WatchPressure(oomd.Window*config.LeastStallPercent/100, oomd.Window, f.stalled); err == nil {
			f.stopPressure = stop
		}
	}
}

// sample notes a step's memory without page cache, and returns when to sample next.
func (s *step) sample() time.Duration {
	// A kill by the node's own OOM killer sends no notification on cgroup v1.
	if s.monitor.polling || !s.payload().AnnouncesEveryOOM() {
		s.observeOOM()
	}
	if s.monitor.polling {
		s.observeFreezer()
	}
	v, sampled, share := s.view(), job.Sampled{HeldBytes: s.members().HeldMemory()}, restingShare
	if s == s.runner.main && v.JobHadSteps {
		sampled.JobHeldBytes = s.slice().HeldMemory()
	}
	if sampled.HeldBytes != nil && *sampled.HeldBytes != v.HeldBytes {
		share = sampleShare
	}
	jobRose := sampled.JobHeldBytes != nil && *sampled.JobHeldBytes > s.monitor.jobPeak
	if jobRose {
		s.monitor.jobPeak = *sampled.JobHeldBytes
	}
	if share == sampleShare || jobRose || v.Record.Usage.MemorySampledPeakBytes == nil {
		s.post(sampled)
	}
	s.m.mu.Lock()
	others := len(s.m.steps) - 1
	s.m.mu.Unlock()
	now := monotonic()
	return untilSharedTick(now, max(min(max((now-v.Began)/10, firstSample), slowSample), share*time.Duration(others)))
}

// untilSharedTick shortens a long pause, by less than half, so that it ends
// together with those of other steps. Waking costs the manager more than a sample.
func untilSharedTick(now, pause time.Duration) time.Duration {
	for tick := slowestTick; tick >= time.Second; tick /= 2 {
		if pause >= 2*tick {
			return pause - (now+pause)%tick
		}
	}
	return pause
}
