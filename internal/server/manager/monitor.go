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
	// oomCheckInterval is the least time between two readings of a step's OOM counters. A step
	// that keeps reclaiming at its limit would otherwise wake the manager constantly.
	oomCheckInterval = 100 * time.Millisecond
	// shortagePause is the time between attempts while descriptors or memory are short. There
	// is no notification when a shortage ends.
	shortagePause = time.Second
	// limitLevels is the number of cgroups that can carry a step's limit: the payload, the
	// scope and the slice.
	limitLevels = 3

	firstSample = 200 * time.Millisecond
	// The interval between samples is a tenth of the step's age, but at least firstSample and
	// at most slowSample. With many steps it is sampleShare for each other live step instead,
	// so that the total cost of sampling is bounded. restingShare replaces sampleShare for a
	// step whose memory has not changed since its last sample.
	slowSample   = 2 * time.Second
	sampleShare  = 50 * time.Millisecond
	restingShare = 10 * sampleShare
	// slowestTick is the coarsest tick that samples are aligned to. It bounds how many are
	// taken at once.
	slowestTick = 8 * time.Second
)

// A monitor turns what happens in a payload into events. Its fields need no lock, because they
// have one user at a time: first the SetLimits worker, then the follower, and then the workers
// that end the step.
type monitor struct {
	oomChanged, freezerChanged, scopeChanged chan struct{}
	unwatch                                  []func()
	// watching says that the watches have been set up. polling says that one of them failed in
	// a shortage, so that each sample must read the files instead.
	watching, polling bool
	// spread says that the watches and the limits cover the whole scope.
	spread bool
	// stop stops the follower, and waits until it has stopped.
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
	w.addWatch(s.watchScope())
	w.addWatch(s.payload().WatchFrozen(w.freezerChanged))
	w.addWatch(s.payload().WatchOOM(w.oomChanged))
	// A hit of the job's limit that kills nobody shows in no payload's memory.events.
	if s == s.runner.main && s.payload().AnnouncesEveryOOM() {
		w.addWatch(s.slice().WatchOOM(w.oomChanged))
	}
}

// addWatch remembers how to stop a new watch. If the watch failed in a shortage, it turns on
// polling.
func (w *monitor) addWatch(stop func(), err error) {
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

// A follower handles a payload's notifications, one at a time. After each, it waits in a new
// goroutine, because a goroutine that has done work keeps its grown stack while it waits.
type follower struct {
	step     *step
	ctx      context.Context
	stopped  chan struct{}
	sampling *time.Timer
	// After a reading, oomChanged is nil until the timer oomReopens fires.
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
		handle = (*follower).onCgroupEvent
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
	f.oomChanged, f.oomReopens = nil, time.After(oomCheckInterval)
	f.watchPressure()
}

// onCgroupEvent handles a change of cgroup.events, which means that the payload has frozen,
// thawed, filled or emptied. The tasks of an empty payload have exited or are about to, and
// a pidfd tells that sooner than polling would.
func (f *follower) onCgroupEvent() {
	s := f.step
	if s.observeFreezer(); s.pollsTasks.Load() && s.members().KnownEmpty() {
		s.takePidfdsBack()
	}
}

func (f *follower) onSample() {
	// Without the kernel's watch for escapes, there is no notification of a cgroup that a
	// program under sudo has made.
	if f.step.m.escapes == nil {
		f.step.noticeSpread(f.ctx)
	}
	f.sampling.Reset(f.step.sample())
	f.watchPressure()
}

// watchPressure arms a PSI trigger, but only once the step has stalled, because the kernel runs
// a thread for each cgroup that has a trigger. Older kernels cannot remove the cgroup until the
// trigger is closed.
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
	if isNews(sampled.HeldBytes, v) {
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

// isNews reports whether a sample differs from the step's last one. The first sample always
// does. It is often 0, because the kernel updates memory.stat late.
func isNews(heldBytes *uint64, v *job.View) bool {
	return heldBytes != nil && (*heldBytes != v.HeldBytes || v.Record.Usage.MemorySampledPeakBytes == nil)
}

// untilSharedTick shortens a long pause, by less than half, so that it ends together with the
// pauses of other steps. A wake-up costs the manager more than a sample does.
func untilSharedTick(now, pause time.Duration) time.Duration {
	for tick := slowestTick; tick >= time.Second; tick /= 2 {
		if pause >= 2*tick {
			return pause - (now+pause)%tick
		}
	}
	return pause
}
