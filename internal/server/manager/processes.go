package manager

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/exitnote"
	"github.com/stepmgr/stepmgr/internal/node/proc"
)

// failedKillCheckInterval is the time between checks for tasks that have survived SIGKILL. The
// kernel sends no notification of that.
const failedKillCheckInterval = 5 * time.Second

// followProcesses watches the processes whose exit ends the step, and reports their exit to the
// job.
func (s *step) followProcesses() {
	ends := func(cause api.EndCause) func() {
		return func() {
			s.runner.noticeSlurmEnd()
			s.post(job.EndedOutside{Cause: cause})
		}
	}
	if s == s.runner.main && s.runner.inSlurm() {
		go s.runner.followSlurm()
	}
	if len(s.tasks) > 0 {
		s.givePidfdsUpIfScarce()
		s.afterAllExit(s.tasks, s.reportExit)
	} else {
		s.m.exits.AfterExit(s.life, s.anchor, ends(api.EndAnchorLost))
	}
	if s.client != nil {
		s.m.exits.AfterExit(s.life, s.client, func() {
			s.takeExitNote()
			ends(api.EndClientGone)()
		})
	}
	if id := s.view().Supervisor; id != nil {
		supervisor := proc.Open(*id)
		context.AfterFunc(s.life, supervisor.Close)
		supervisor.AfterExit(s.life, ends(api.EndClientGone))
		go s.followEnclosed()
		go s.noticeFailedKill(ends(api.EndKilled))
	}
}

// reportExit reports only once, although both polling and a pidfd may notice the exit.
func (s *step) reportExit() {
	s.exitReported.Do(func() { s.post(s.observeExit(zombieStatuses(s.tasks))) })
}

func (s *step) tasksHaveExited() bool {
	return len(s.tasks) > 0 && !slices.ContainsFunc(s.tasks, func(task *proc.Handle) bool { return !task.Exited() })
}

// takeExitNote reports the statuses that the client left because no manager answered it.
func (s *step) takeExitNote() {
	note, v := exitnote.For(s.key), s.view()
	if statuses := note.Read(v.Requester); statuses != nil {
		// If the job refuses the statuses, it goes on as if there were no note.
		_ = s.m.Exited(Caller{UID: v.Requester, PID: v.Client.PID}, s.key, statuses)
		note.Remove()
	}
}

// afterAllExit calls then once all the tasks have exited. It waits for one task at a time, so
// that many tasks cost no more than one.
func (s *step) afterAllExit(tasks []*proc.Handle, then func()) {
	if len(tasks) == 0 {
		then()
		return
	}
	s.m.exits.AfterExit(s.life, tasks[0], func() { s.afterAllExit(tasks[1:], then) })
}

// followEnclosed ends an enclosed step if its tasks have exited and its supervisor does not
// report that within --stuck-after. A supervisor that is stopped or hangs would otherwise keep
// the step alive.
func (s *step) followEnclosed() {
	exited := 0
	hasMore := func(v *job.View) bool { return len(v.Enclosed) > exited }
	for v, err := s.await(s.life, hasMore); err == nil; {
		all := v.Enclosed
		for ; exited < len(all); exited++ {
			task := proc.Open(all[exited])
			_ = task.Wait(s.life) // It fails only once the step has gone.
			task.Close()
		}
		timeout, cancel := context.WithTimeout(s.life, job.StuckAfter(v.Record.Limits))
		v, err = s.await(timeout, hasMore)
		if cancel(); errors.Is(err, context.DeadlineExceeded) {
			tasks := openAll(all)
			s.post(job.SupervisorSilent{Exit: s.observeExit(zombieStatuses(tasks))})
			closeAll(tasks)
		}
	}
}

// noticeFailedKill calls end if the supervisor has sent SIGKILL to the tasks and they do not
// die. The step can then become stuck, and its record can say why.
func (s *step) noticeFailedKill(end func()) {
	looks := time.NewTicker(failedKillCheckInterval)
	defer looks.Stop()
	for inARow := 0; inARow < 2; {
		select {
		case <-s.life.Done():
			return
		case <-looks.C:
		}
		if inARow++; !onlyUnkillableLeft(s.view().Enclosed) {
			inARow = 0
		}
	}
	end()
}

func onlyUnkillableLeft(tasks []proc.ID) (found bool) {
	for _, id := range tasks {
		task := proc.Open(id)
		exited := task.Exited()
		task.Close()
		if !exited && !proc.DefiesKill(id.PID) {
			return false
		}
		found = found || !exited
	}
	return found
}

// onScopeStop treats "systemctl stop" as a cancel. Otherwise it would hang on the anchor.
func (m *Manager) onScopeStop(unit string) func() {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.scopes[unit]
	if s == nil || s.runner.driver.Traits(s.site()).Unit == nil || s.view().Phase >= job.Finished {
		return nil
	}
	return func() { s.post(job.EndedOutside{Cause: api.EndSystemdStop}) }
}
