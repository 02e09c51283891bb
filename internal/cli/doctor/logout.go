package doctor

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/logind"
	"github.com/stepmgr/stepmgr/internal/server/logout"
)

const (
	// logindDeadline is shorter than checkDeadline, so that a logind that hangs causes a
	// warning. A check that times out would mark the node as unhealthy.
	logindDeadline = 5 * time.Second
	// holdingTime is how long a manager may take to open a session for a new job.
	holdingTime = 5 * time.Second
)

func checkLogout(ctx context.Context, _ subject) (o outcome) {
	p, self := paths.Own(), uint32(os.Geteuid())
	state, err := readSaved(p)
	if err != nil {
		return failure(err)
	}
	jobs := map[uint32]int{}
	for _, step := range state.steps {
		if r := step.Record; r.Key == step.JobKey && step.Phase == job.StageRunning && logind.Tracks(r.UID) && (!p.System || time.Since(r.Started) > holdingTime) {
			jobs[r.UID]++
		}
	}
	if len(jobs) == 0 && (p.System || !logind.Tracks(self)) {
		o.summary = "no job's owner is logged in"
		return o
	}
	ctx, cancel := context.WithTimeout(ctx, logindDeadline)
	defer cancel()
	conn, err := logind.Connect(ctx)
	if err == nil && p.System {
		o, err = judgeSessions(conn, jobs, restartManager(p, managerRuns(p)))
	} else if err == nil {
		var user logind.User
		user, err = conn.User(self)
		o = judgeOwnLogout(user, jobs[self])
	}
	if err != nil {
		o = outcome{}
		o.add(LogindSilent, fmt.Sprintf("logind does not answer (%v), so new jobs may not be safe from a logout", err), "systemctl status systemd-logind.service dbus.service")
	}
	return o
}

// judgeSessions checks that a session is held for each logged-in user who has jobs in the
// system's manager.
func judgeSessions(conn logind.Conn, jobs map[uint32]int, restart string) (o outcome, err error) {
	for _, uid := range slices.Sorted(maps.Keys(jobs)) {
		held, err := conn.HasOpenedSession(uid)
		if err != nil {
			return o, err
		} else if !held {
			o.add(SessionNotHeld, fmt.Sprintf("user %d has %s, but no session is held for them, so a logout deletes their shared memory and runtime directory", uid, quantity.FormatCount(jobs[uid], "job")),
				fmt.Sprintf("journalctl -u %s; %s", logout.HolderUnit(uid), restart))
		}
	}
	if len(o.findings) == 0 {
		o.summary = "a session is held for " + quantity.FormatCount(len(jobs), "owner") + " of jobs"
	}
	return o, nil
}

func judgeOwnLogout(user logind.User, jobs int) (o outcome) {
	enable := shell("sudo", "loginctl", "enable-linger", user.Name)
	switch {
	case user.Lingers:
		o.summary = "you linger, so the detached jobs of your own manager survive a logout"
	case jobs > 0:
		o.add(LogoutEndsJobs, "you do not linger, so your own manager and its "+quantity.FormatCount(jobs, "job")+" end with your last session", enable)
	default:
		o.add(NotLingering, "you do not linger, so a detached job of your own manager survives a logout only if logind lets you turn that on; \"stepmgr run\" warns if it does not", enable)
	}
	if user.SessionsKilled {
		o.add(LogoutKillsSession, "logind kills what is left in your session at a logout (KillUserProcesses), so nohup does not keep an attached job alive", "stepmgr run --detach -- COMMAND")
	}
	return o
}
