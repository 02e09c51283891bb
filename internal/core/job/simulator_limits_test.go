package job_test

import (
	"cmp"
	"math/bits"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// A workClock is the model's measure of a step's time, or a job's.
type workClock struct {
	// limit and grace are those that the record promises.
	limit, grace time.Duration
	// worked is the time in which the manager could know that processes worked, and overtime the part beyond the limit.
	worked, overtime time.Duration
	// atMost is the time in which the manager could believe that they were not suspended.
	atMost time.Duration
}

func (c *workClock) mayHaveRunOut() bool { return c.limit != 0 && c.atMost >= c.limit }

func (c *workClock) advance(by time.Duration, works, mayWork bool) (overrun bool) {
	if mayWork {
		c.atMost += by
	}
	if works {
		if c.worked += by; c.limit != 0 {
			c.overtime += max(0, min(by, c.worked-c.limit))
		}
	}
	// One timer ends the time, and another the grace.
	return c.overtime > c.grace+2*timerLateness
}

func (s *step) clockOfLimit() *workClock {
	if s.isMain() {
		return &s.job.clock
	}
	return &s.clock
}

// passTime moves the clock. Nothing else changes meanwhile.
func (w *world) passTime(to time.Duration) {
	const timeLimit = "no process works beyond its time limit and grace"
	by := to - w.now
	if by <= 0 {
		return
	}
	w.now = to
	for _, main := range w.live {
		if !main.isMain() {
			continue
		}
		j, anyWorks, anyMayWork := main.job, false, false
		for _, s := range j.members {
			if !s.committed || s.released {
				continue
			}
			alive := w.up && !s.killAsked && !s.doomed && !s.intruded && (s.tasks == running || s.others)
			// The manager no longer follows the freezer of a step that it kills.
			works, mayWork := alive && !s.frozen() && !s.toldFrozen, !s.toldFrozen || !s.frozen() || s.killAsked
			anyWorks, anyMayWork = anyWorks || works, anyMayWork || mayWork
			w.require(!s.clock.advance(by, works, mayWork) || j.forgetful, timeLimit, s)
			if alive && !j.forgetful {
				w.require(w.now <= max(s.killBy, w.upSince)+timerLateness, "a kill waits for nothing but the grace", s)
			}
		}
		w.require(!j.clock.advance(by, anyWorks, anyMayWork) || j.forgetful, timeLimit, main)
	}
}

// expectKill notes a cancel that was accepted.
func (w *world) expectKill(head *step, grace *time.Duration) {
	own := quantity.Duration(head.view.Record.Limits.GraceUSec)
	for _, s := range head.withDependents() {
		s.killBy = min(s.killBy, w.now+*cmp.Or(grace, &own))
	}
}

func (w *world) checkGraceWasGiven(s *step) {
	main := s.job.main
	outright := func(s *step) bool { return s.everFrozen || s.oomKills > 0 || s.condemned || s.killedOutside }
	if s.populated() && !s.intruded && !s.job.crashed && !outright(s) && !outright(main) && s.start.Supervisor == nil && s.tasks == running {
		w.require(w.now >= min(s.endBegan, main.endBegan)+min(s.shortestGrace, main.shortestGrace), "SIGKILL comes only after the grace", s)
		// No delay in the model is this long.
		w.require(s.signalled || s.stopping || w.now < s.endBegan+longGrace*3/4, "a passing shortage skips no SIGTERM", s)
	}
}

// checkTerms takes a step's time limit from its record, and judges a change of it.
func (w *world) checkTerms(s *step, record *api.Record) {
	clock, limit := s.clockOfLimit(), quantity.Duration(record.Limits.TimeUSec)
	if s.job.forgetful {
		return
	}
	if s.isMain() && s.job.owner == alice && !s.job.raisedByRoot {
		w.require(limit != 0 && limit <= mostTime, "a user's jobs stay under the user's ceilings", s)
		w.require(record.Limits.MemoryBytes != nil, "a user's jobs stay under the user's ceilings", s)
	}
	if clock.limit != 0 && (limit == 0 || limit > clock.limit) {
		clock.overtime = 0
		w.require(!s.controlledByRoot || s.job.crashed || rootIsAsking[job.Update](w, s), "only root loosens what root has set", s)
	}
	grace := quantity.Duration(record.Limits.GraceUSec)
	if clock.limit = limit; clock.worked < limit && record.Ending == nil {
		clock.grace = grace
	}
	clock.grace = max(clock.grace, grace)
}

func (w *world) checkLimitsAreEnforced(s *step, asked api.Limits, bestEffort bool) {
	const rule = "a limit is enforced or refused"
	record := &s.view.Record
	check := func(flag string, asked, have *uint64) {
		if asked != nil && *asked != 0 && (have == nil || *have > *asked) && !s.job.limitsInDoubt {
			// An update that cannot change a limit leaves the old one.
			w.require(bestEffort && (have != nil || slices.Contains(record.Unenforced, flag)), rule, s)
		}
	}
	check("mem", asked.MemoryBytes, s.limits.Memory)
	check("pids", asked.Pids, s.limits.Pids)
	check("time", asked.TimeUSec, record.Limits.TimeUSec)
	if count := uint64(len(s.limits.CPUs)); count > 0 {
		check("cpus", asked.CPUs, &count)
	} else {
		check("cpus", asked.CPUs, nil)
	}
	if !slices.Contains(record.Unenforced, job.GresFlag) {
		w.require(len(s.denied)+len(record.Gres) == len(gpus().Resources), rule, s)
	}
	w.checkRecordMatchesKernel(s)
}

func (w *world) checkRecordsMatchKernel(j *slice) {
	for _, s := range j.members {
		if s.known && s.view.Phase == job.Running {
			w.checkRecordMatchesKernel(s)
		}
	}
}

func (w *world) checkRecordMatchesKernel(s *step) {
	if s.job.forgetful || s.job.limitsInDoubt || s.view.Phase != job.Running {
		return
	}
	value := func(limit *uint64) uint64 { return *cmp.Or(limit, new(uint64(0))) }
	shown := limits.Kernel(s.view.Record.Limits)
	if value(shown.Memory) != value(s.limits.Memory) || value(shown.Pids) != value(s.limits.Pids) || !slices.Equal(shown.CPUs, s.limits.CPUs) ||
		(s.isMain() && (value(shown.Memory) != value(s.job.limits.Memory) || !slices.Equal(shown.CPUs, s.job.limits.CPUs))) {
		w.fail("a record shows the limits that the kernel has", "%v shows %s, and has %s", s, describe(shown), describe(s.limits))
	}
}

func (w *world) checkRoomForAnchor(s *step) {
	allowed, anchors := s.job.main.view.Record.Limits.Pids, uint64(1)
	for _, other := range s.job.members {
		if other.hasScope {
			anchors++
		}
	}
	if have := s.job.limits.Pids; !s.isMain() && allowed != nil && have != nil && !s.job.forgetful && !s.job.limitsInDoubt {
		w.require(*have >= *allowed+anchors, "an anchor never takes the place of a task", s)
	}
}

// A holder is a job, or a step that has asked for CPUs or devices, while it has processes.
type holder struct {
	*step
	cpus cgroup.CPUSet
	// gpus has one bit for each device that it can open.
	gpus uint
}

func (s *step) usableGPUs() (usable uint) {
	if slices.Contains(s.view.Record.Unenforced, job.GresFlag) {
		return 0
	}
	for i, rule := range allGPURules() {
		if !slices.Contains(s.denied, rule) {
			usable |= 1 << i
		}
	}
	return usable
}

func (w *world) holders() (found []holder) {
	for _, s := range w.live {
		h, asked := holder{step: s}, s.start.Limits.Limits
		switch {
		case s.job.forgetful || s.job.limitsInDoubt:
			continue
		case s.isMain() && s.job.occupied():
			h.cpus = s.job.limits.CPUs
			for _, member := range s.job.members {
				if member.occupied() {
					h.gpus |= member.usableGPUs()
				}
			}
		case !s.isMain() && s.occupied():
			if asked.CPUs != nil && !slices.Contains(s.view.Record.Unenforced, "cpus") {
				h.cpus = s.limits.CPUs
			}
			if asked.Gres != nil {
				h.gpus = s.usableGPUs()
			}
		default:
			continue
		}
		found = append(found, h)
	}
	return found
}

// checkHolders judges the node after a job has got processes or limits.
func (w *world) checkHolders(changed *slice) {
	var (
		holders = w.holders()
		cpus    cgroup.CPUSet
		memory  uint64
		devices uint
	)
	for i, a := range holders {
		for _, b := range holders[:i] {
			within := a.job == b.job && (a.isMain() || b.isMain())
			if !within && (a.gpus&b.gpus != 0 || len(a.cpus.Intersect(b.cpus)) > 0) {
				w.fail("no CPU or device has two holders", "%v has CPUs %v and GPUs %03b, and %v has %v and %03b", a.step, a.cpus, a.gpus, b.step, b.cpus, b.gpus)
			}
		}
		if a.job.owner == alice && changed.owner == alice && !a.job.raisedByRoot && !a.start.Caller.Root() {
			if cpus, devices = cpus.Union(a.cpus), devices|a.gpus; a.isMain() && a.job.limits.Memory != nil {
				memory += *a.job.limits.Memory
			}
		}
	}
	if len(cpus) > mostCPUs || memory > mostMemory || bits.OnesCount(devices) > mostGPUs {
		w.fail("a user's jobs stay under the user's ceilings", "CPUs %v, %d bytes, GPUs %03b", cpus, memory, devices)
	}
}
