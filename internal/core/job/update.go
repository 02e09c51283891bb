package job

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/resources"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// updating is an update under way. It ends with either all the new limits or all the old
// ones. The old limits stay saved until the kernel has accepted all the new ones.
type updating struct {
	Update
	enforcement
	restoring bool
}

// restore is a request that the job makes itself, to undo an update during which a manager
// died.
type restore struct{ Request }

func (j *Job) updatesJob() bool {
	return j.change != nil && j.change.update != nil && j.change.head == j.main
}

func (j *Job) attemptUpdate() {
	c := j.change
	request := c.update.Limits
	if err := request.Within(j.main.Own); err != nil && c.head != j.main {
		j.finishChange(Reply{Err: err})
		return
	}
	claim := resources.Claim{Holding: j.holding(c.head), Request: request}
	claim.Attempted = new(j.merge(c.head, claim.Limits, request))
	// Swap is on top of a limit on memory, and so is lifted with it.
	if j.underUpdate(c.head, *claim.Attempted).MemoryBytes == nil && request.Asked.SwapBytes == nil {
		claim.Attempted.SwapBytes = nil
	}
	c.update.updating = true
	c.reserving, c.update.restoring = true, false
	j.do(c.head, Reserve{claim})
}

func (j *Job) updateGranted(e Granted) {
	c := j.change
	if c.reserving = false; e.Err == nil {
		e.Err = j.checkUpdate(c, e.Grant.Limits)
	}
	if e.Err != nil {
		j.finishChange(Reply{Err: e.Err})
		return
	}
	c.head.Attempted = &e.Grant.Limits
	j.save(c.head)
	j.changeLimits(c.head.Own, e.Grant.Limits)
}

func (j *Job) checkUpdate(c *change, next api.Limits) error {
	before, after := j.underUpdate(c.head, c.head.Own), j.underUpdate(c.head, next)
	// Also check the step's own limit. It matters even while the job's limit is lower,
	// because the job's may be raised later.
	if flag := cmp.Or(limits.Raised(before, after), limits.Raised(c.head.Own, next)); flag != "" {
		if err := c.Caller.MayControl(c.head.Record.ID, c.head.Controller, "raise --"+flag); err != nil {
			return err
		}
	}
	if memory, held := c.update.Limits.Asked.MemoryBytes, c.update.HeldBytes; memory != nil && *memory != 0 && *memory < held {
		return api.Errorf(api.InvalidArgument, "--mem %s is less than the %s in use, and the kernel would kill for it; ask for more", quantity.FormatSize(*memory), quantity.FormatSize(held))
	}
	for _, s := range j.steps {
		if c.head == j.main && s != j.main && s.phase < Finished && limits.Within(api.Limits{CPUSet: s.Own.CPUSet}, next) != nil {
			return api.Errorf(api.InvalidArgument, "step %s has CPUs %s, which the job would lose; update or cancel it first", s.Record.ID, *s.Own.CPUSet)
		}
	}
	return limits.Consistent(after, 0)
}

// underUpdate returns the effective limits that a step would have if the change's head had
// ofHead as its own limits.
func (j *Job) underUpdate(s *step, ofHead api.Limits) api.Limits {
	switch head := j.change.head; {
	case head != j.main:
		return limits.Effective(ofHead, j.main.Own)
	case s == head:
		return limits.Effective(ofHead, ofHead)
	}
	own := s.Own
	if swapLosesItsBase(own, ofHead) {
		own.SwapBytes = nil
	}
	return limits.Effective(own, ofHead)
}

// swapLosesItsBase reports whether a step has a --swap, although neither it nor its job has
// the --mem that swap is added to.
func swapLosesItsBase(own, ofJob api.Limits) bool {
	return own.SwapBytes != nil && own.MemoryBytes == nil && ofJob.MemoryBytes == nil
}

func (j *Job) changeLimits(from, to api.Limits) {
	c := j.change
	effect := ChangeLimits{Restoring: c.update.restoring, SwapImplied: to.SwapBytes == nil}
	if c.head == j.main {
		effect.Job = &LimitChange{Before: j.withAnchors(j.underUpdate(c.head, from)), After: j.withAnchors(j.underUpdate(c.head, to))}
	}
	for _, s := range c.steps {
		before, after := j.underUpdate(s, from), j.underUpdate(s, to)
		one := LimitChange{Step: s.Record.Key, Before: limits.Kernel(before), After: limits.Kernel(after)}
		if together := limits.KillsStep(after); together != limits.KillsStep(before) {
			one.KillTogether = &together
		}
		// A step with CPUs of its own keeps them, whatever its job gets.
		asked := c.update.Limits.Limits
		one.ClearAffinity = !c.update.restoring && after.CPUSet != nil && !limits.Lifts(asked, cgroup.CPUs) &&
			(asked.CPUs != nil || asked.CPUSet != nil) && (s == c.head || s.Own.CPUSet == nil)
		effect.Steps = append(effect.Steps, one)
	}
	j.do(c.head, effect)
}

// restoreLimits takes back an update that may have been carried out in part.
func (j *Job) restoreLimits() {
	head := j.change.head
	j.change.update.restoring = true
	j.changeLimits(*cmp.Or(head.Attempted, &head.Own), head.Own)
}

func (e LimitsChanged) apply(j *Job, head *step) {
	c, attempted := j.change, *cmp.Or(head.Attempted, &head.Own)
	switch {
	case !c.update.restoring && e.Err != nil:
		c.err = e.Err
		j.restoreLimits()
	case !c.update.restoring:
		head.Booking = c.update.Limits.Book(*cmp.Or(head.Booking, new(resources.BookingOf(head.Own))))
		head.Own = attempted
		j.settleLimits(e.SwapUncounted)
		c.update.warnings = append(c.update.warnings, c.update.Limits.Shortfalls(e.Above)...)
		j.finishUpdate()
	default:
		if e.Err != nil {
			j.do(head, Log{"cannot put the old limits back", e.Err})
		}
		j.settleLimits(e.SwapUncounted)
		j.retryWithoutFailedLimit(attempted)
	}
}

// settleLimits records the limits that the kernel now has.
func (j *Job) settleLimits(swapUncounted bool) {
	j.change.head.Attempted = nil
	for _, s := range j.change.steps {
		if swapLosesItsBase(s.Own, j.main.Own) {
			s.Own.SwapBytes = nil
			j.change.update.warnings = append(j.change.update.warnings, fmt.Sprintf("the --swap of step %s was on top of the job's --mem, and is lifted with it", s.Record.ID))
		}
		effective := limits.Effective(s.Own, j.main.Own)
		s.Record.Unenforced = slices.DeleteFunc(slices.Clone(s.Record.Unenforced), func(flag string) bool {
			return flag == string(cgroup.Swap) || limits.Kernel(effective).Has(limits.ResourceOf(flag))
		})
		if effective.SwapBytes != nil && swapUncounted {
			s.Record.Unenforced = append(s.Record.Unenforced, string(cgroup.Swap))
		}
		s.Record.Limits = j.inForce(s)
		j.save(s)
	}
}

func (j *Job) retryWithoutFailedLimit(attempted api.Limits) {
	c := j.change
	failed, oneLimit := errors.AsType[LimitError](c.err)
	if !oneLimit || c.head.phase != Running {
		j.finishChange(Reply{Err: c.err})
		return
	}
	request, r := &c.update.Limits.Limits, cgroup.Resource(failed.Limit)
	shorter := limits.Without(*request, r)
	if failed.Limit == OOMKillStepFlag {
		shorter.OOMKillStep = nil
	}
	err := c.update.refuseOrMarkUnenforced(limits.Flag(attempted, r), true, failed)
	if err == nil && shorter == *request {
		err = fmt.Errorf("cannot update %s: %w", c.head.name(), failed.Err)
	}
	if *request = shorter; err != nil {
		j.finishChange(Reply{Err: err})
	} else {
		j.attemptUpdate()
	}
}

func (j *Job) finishUpdate() {
	c := j.change
	head := &c.head.Record
	if c.Caller.Root() {
		c.head.Controller = c.Caller.UID
	}
	// As at a start, no process may be immune under a limit on memory.
	if c.update.Limits.Asked.MemoryBytes != nil && head.Limits.MemoryBytes != nil {
		j.do(c.head, LiftOOMImmunity{WholeJob: c.head == j.main})
	}
	// A limit that has been lifted no longer counts as unenforced.
	head.Unenforced = slices.DeleteFunc(slices.Clone(head.Unenforced), func(flag string) bool {
		return limits.Lifts(c.update.Limits.Limits, limits.ResourceOf(flag))
	})
	// A limit that is still in force at its old value is not unenforced.
	for _, flag := range c.update.unenforced {
		if limits.Without(head.Limits, limits.ResourceOf(flag)) == head.Limits && !slices.Contains(head.Unenforced, flag) {
			head.Unenforced = append(slices.Clone(head.Unenforced), flag)
		}
	}
	for _, s := range c.steps {
		j.announce(s, api.EventStepChanged)
	}
	j.finishChange(Reply{Result: api.Result{Record: j.view(c.head).At(j.now.Mono), Warnings: c.update.warnings}})
}
