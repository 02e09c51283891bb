package manager

import (
	"context"
	"maps"
	"slices"
)

// A running step keeps its pidfds only if less than these percentages of the manager's
// descriptors are in use. The remaining descriptors are left for work that cannot do without
// one. The anchor's pidfd is given up first, because nothing waits for the anchor of a step
// with tasks until that step ends.
const (
	anchorPidfdPercent = 25
	taskPidfdPercent   = 75
)

// givePidfdsUpIfScarce is for a step with tasks. The tasks of a step with a time limit keep
// their pidfds, because an exit that polling notices late could be taken for a timeout.
func (s *step) givePidfdsUpIfScarce() {
	s.anchor.CloseIfScarce(anchorPidfdPercent)
	if s.hasTimeLimit() {
		return
	}
	for _, task := range s.tasks {
		if task.CloseIfScarce(taskPidfdPercent) {
			s.pollsTasks.Store(true)
		}
	}
	// An update may have set a limit since the check above.
	if s.hasTimeLimit() {
		s.takePidfdsBack()
	}
}

func (s *step) hasTimeLimit() bool {
	return s.view().Record.Limits.TimeUSec != nil || s.runner.main.view().Record.Limits.TimeUSec != nil
}

// takePidfdsBack waits with new pidfds for tasks that have given theirs up.
func (s *step) takePidfdsBack() {
	if s.pollsTasks.Swap(false) {
		tasks := openAll(idsOf(s.tasks))
		context.AfterFunc(s.life, func() { closeAll(tasks) })
		s.afterAllExit(tasks, s.reportExit)
	}
}

// noticeTimeLimits takes back the pidfds of the job's steps that now have a time limit.
func (r *runner) noticeTimeLimits() {
	r.m.mu.Lock()
	steps := slices.Collect(maps.Values(r.steps))
	r.m.mu.Unlock()
	for _, s := range steps {
		if s.hasTimeLimit() {
			s.takePidfdsBack()
		}
	}
}
