// Package logout keeps a user's logout from harming that user's jobs.
//
// The system's manager holds a session for each owner of a job. A user's own manager may not
// open sessions, so it turns on lingering for its user while a job needs that.
package logout

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/node/logind"
	"github.com/stepmgr/stepmgr/scope"
)

const (
	// answerTimeout is the longest that a start waits for logind, to learn whether it has to
	// warn.
	answerTimeout = 2 * time.Second
	// closeTimeout is the longest that a stopping manager waits for logind or systemd.
	closeTimeout = 5 * time.Second
	// attachedDelay is how long an attached job runs before a session is held for it, so that
	// short commands do not pay for one. Until then, the "stepmgr run" in its owner's session
	// keeps logind from cleaning up.
	attachedDelay = time.Second
)

// A Job has the facts that decide how a logout can harm a job.
type Job struct {
	// Creator differs from Owner if root has made the job for a user.
	Owner, Creator uint32
	// Recovered says that an earlier manager started the job.
	Recovered bool
	// Attached says that the job ends with the "stepmgr run" that started it.
	Attached bool
	// IgnoresHangup says that this "stepmgr run" is meant to outlast its terminal, as under nohup.
	IgnoresHangup bool
	// InSession says that the job's creator is in a login session, and Beneath that
	// the job's cgroups are beneath its creator's.
	InSession, Beneath bool
}

// outlastsLogin reports whether the job is meant to go on after a logout.
func (j Job) outlastsLogin() bool { return !j.Attached || j.IgnoresHangup }

// diesWithSession reports whether the job ends if its creator's session is killed.
func (j Job) diesWithSession() bool { return j.InSession && (j.Attached || j.Beneath) }

// A Guard protects the jobs of one manager. It is safe for concurrent use.
type Guard struct {
	// At most one of these is set, and neither without systemd.
	sessions  *sessions
	lingering *lingering
}

// New returns the Guard of the manager at p. systemd is nil if there is none.
func New(p paths.Paths, systemd *scope.Conn, log *slog.Logger) *Guard {
	switch {
	case systemd == nil:
		return &Guard{}
	case p.System:
		return &Guard{sessions: newSessions(p, systemd, log)}
	}
	return &Guard{lingering: newLingering(log)}
}

// Protect guards a job until release is called. It does not wait.
func (g *Guard) Protect(job Job) (release func()) {
	switch {
	case g.sessions != nil && job.Attached && !job.Recovered:
		return after(attachedDelay, func() func() { return g.sessions.hold(job.Owner) })
	case g.sessions != nil:
		return g.sessions.hold(job.Owner)
	case g.needsLingering(job):
		return g.lingering.hold()
	}
	return func() {}
}

// needsLingering reports whether a job needs its user to linger. A job with a process in a
// session does not, since that process keeps the session open.
func (g *Guard) needsLingering(job Job) bool {
	return g.lingering != nil && job.outlastsLogin() && !job.diesWithSession() && logind.Tracks(job.Owner)
}

// after calls hold once the delay is over, unless release has been called by then.
func after(delay time.Duration, hold func() (release func())) (release func()) {
	held := make(chan func(), 1)
	timer := time.AfterFunc(delay, func() { held <- hold() })
	return func() {
		if !timer.Stop() {
			(<-held)()
		}
	}
}

const (
	becauseSessionsAreKilled = "because logind kills what is left in a session here (KillUserProcesses)"
	useDetach                = "use --detach in place of nohup"
)

// Warnings says what a logout will still do to a job that has just been protected.
func (g *Guard) Warnings(job Job) []string {
	if g.needsLingering(job) {
		if err := g.lingering.await(answerTimeout); err != nil {
			return []string{fmt.Sprintf(`this job will be ended when you log out, because lingering could not be turned on (%v); ask root to run "loginctl enable-linger %d", or to add you to the group of the stepmgr service`, err, job.Owner)}
		}
	} else if job.outlastsLogin() && job.diesWithSession() && sessionsKilled(job.Creator) {
		remedy := useDetach
		if job.Beneath {
			remedy = `set "placement: auto" in the configuration, and use --detach`
		}
		return []string{"this job will be ended when you log out, " + becauseSessionsAreKilled + "; " + remedy}
	}
	return nil
}

// StepWarnings says what a logout will do to a later step of a job. Unlike the job, the
// step cannot be protected, because it ends with the "stepmgr run" that started it.
func StepWarnings(step Job) []string {
	if step.Attached && step.outlastsLogin() && step.diesWithSession() && sessionsKilled(step.Creator) {
		return []string{"this step will be ended when you log out, " + becauseSessionsAreKilled + "; " + useDetach}
	}
	return nil
}

// sessionsKilled reports whether logind kills a user's remaining processes at logout. It is
// false if logind does not answer in time.
func sessionsKilled(uid uint32) bool {
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	conn, err := logind.Connect(ctx)
	if err != nil {
		return false
	}
	user, err := conn.User(uid)
	return err == nil && user.SessionsKilled
}

// Recovered gives back what an earlier manager held for jobs that have ended
// since. Call it once, after Protect for each job that is still live.
func (g *Guard) Recovered() {
	if g.sessions != nil {
		g.sessions.recoverHeld()
	} else if g.lingering != nil {
		g.lingering.request()
	}
}

// Close gives back what no job needs any more. The rest stays for the next manager.
func (g *Guard) Close() {
	if g.sessions != nil {
		g.sessions.close(closeTimeout)
	} else if g.lingering != nil {
		_ = g.lingering.await(closeTimeout) // The next manager tries again.
	}
}
