package manager

import (
	"context"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/server/logout"
	"github.com/stepmgr/stepmgr/migrate"
)

// GuardAgainstLogouts protects the recovered jobs, and each new one. Call it after
// Recover, and before the first request.
func (m *Manager) GuardAgainstLogouts(guard *logout.Guard) {
	m.queueGuard.mu.Lock()
	m.logouts = guard
	m.queueGuard.mu.Unlock()
	m.protectQueue()
	for _, main := range m.started(m.jobs) {
		if main.runner.inSlurm() {
			continue // A logout does not affect a Slurm job.
		}
		var from migrate.Location
		if client := main.view().Client; client != nil {
			from, _ = migrate.Locate(client.PID) // If the client has exited, the job ends anyway.
		}
		m.protect(main, from, true)
	}
	guard.Recovered()
}

// protect guards a job against its owner's logout until the job ends. from is the cgroup of the
// job's creator, if that is known.
func (m *Manager) protect(main *step, from migrate.Location, recovered bool) logout.Job {
	v := main.view()
	job := logout.Job{
		Owner: v.Record.UID, Creator: v.Requester, Recovered: recovered, Attached: v.Client != nil, InSession: inSession(from),
		Beneath: !main.runner.driver.Traits(main.site()).OutsideCreator,
	}
	job.IgnoresHangup = job.Attached && ignoresHangup(v.Client.PID)
	release := m.logouts.Protect(job)
	context.AfterFunc(main.life, func() {
		if m.life.Err() == nil { // A manager that halts leaves its jobs protected.
			release()
		}
	})
	return job
}

// A queueGuard keeps a user's own manager from ending at a logout while jobs are pending.
type queueGuard struct {
	mu      sync.Mutex
	release func()
}

func ownJob() logout.Job {
	return logout.Job{Owner: uint32(os.Geteuid()), Creator: uint32(os.Geteuid())}
}

// protectQueue turns the queueGuard on or off. Call it after each change that may have made the
// queue empty or not empty.
func (m *Manager) protectQueue() {
	if m.placer.System {
		return
	}
	g := &m.queueGuard
	g.mu.Lock()
	defer g.mu.Unlock()
	m.mu.Lock()
	needed := m.queue.HasSubmitted()
	m.mu.Unlock()
	if needed && g.release == nil && m.logouts != nil {
		g.release = m.logouts.Protect(ownJob())
	} else if !needed && g.release != nil {
		g.release()
		g.release = nil
	}
}

// queueWarnings protects jobs that have just become pending, and says what a logout will still do to them.
func (m *Manager) queueWarnings() []string {
	if m.protectQueue(); m.placer.System {
		return nil
	}
	return m.logouts.Warnings(ownJob())
}

// logoutWarnings says what a logout will do to a step that is added to an existing job.
func logoutWarnings(request *startRequest) []string {
	step := logout.Job{Creator: request.caller.UID, Attached: len(request.spec.Held) > 0, InSession: inSession(request.from.at)}
	step.IgnoresHangup = step.Attached && step.InSession && ignoresHangup(request.caller.PID)
	return logout.StepWarnings(step)
}

func inSession(at migrate.Location) bool {
	for _, path := range at {
		if strings.HasPrefix(path, "/user.slice/") && strings.Contains(path, ".slice/session-") {
			return true
		}
	}
	return false
}

func ignoresHangup(pid int) bool {
	fields, _ := proc.ReadFields(pid) // A process that has gone needs no warning.
	return fields.Mask("SigIgn")&(1<<(unix.SIGHUP-1)) != 0
}
