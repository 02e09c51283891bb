//go:build guest

package suite

import (
	"strconv"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

func TestSlowOwnerCannotSidestepRootsLimits(t *testing.T) {
	withService(t)
	job := newJob(t, "--owner", "alice", "--mem", "64M", "--pids", "3")
	step := ok(t, "run", "--job", job, "--mem", "64M", "--detach", "sleep", "600")
	for _, args := range [][]string{
		{"cancel", job, "--grace", "1h"}, {"suspend", job + ".main"}, {"update", job, "--cpus", "1"}, {"update", step, "--mem", "0"},
	} {
		alice.stepmgr(args...).expect(t, 125, "only that user or root")
	}

	// Her own step's key, under the job's id, names her step and not the job.
	own := status(t, alice.stepmgr("run", "--job", job, "--detach", "-n", "2", "sleep", "600").expect(t, 0).out())
	must(t, system.Suspend(t.Context(), api.Target{ID: job, Key: own.Key}))
	equal(t, "states", []api.State{status(t, job).State, status(t, own.ID).State}, []api.State{api.Running, api.Suspended})

	// The kernel checks --pids at a fork, and not when a process is moved.
	alice.stepmgr("run", "--job", job, "touch", "ran").expect(t, 125, "no room within its --pids 3")
	outside := spawn(alice.command("sleep", "600"))
	alice.stepmgr("adopt", job, strconv.Itoa(outside.Process.Pid)).expect(t, 125, "no room within its --pids 3")
	ok(t, "cancel", job)
	equal(t, "untouched", []bool{exists("ran"), alive(outside.Process.Pid)}, []bool{false, true})
	must(t, outside.Process.Kill())
	outside.wait()
}

func TestLongGraceDoesNotOutlastTheTimeLimit(t *testing.T) {
	withService(t)
	id := startScript(t, "", api.Limits{GraceUSec: new(uint64(0))}, "trap '' TERM; echo >ready; exec sleep 600").Job
	awaitFile(t, "ready")
	ok(t, "suspend", id)
	_, err := system.Update(t.Context(), api.Target{ID: id}, api.Limits{TimeUSec: new(*status(t, id).Usage.WallUSec + 1e6)}, false)
	must(t, err)
	ok(t, "cancel", "--grace", "1h", id)
	equal(t, "signal", finalRecord(t, id).Signal, new(9))
}

func TestSlowStepThatHasExitedIsNotBlamedOnItsJob(t *testing.T) {
	withService(t)
	mustSh(t, "mkfifo main")
	job := startScript(t, "", api.Limits{}, "read x <main")
	var steps []api.Record
	for range 8 {
		steps = append(steps, startScript(t, job.Job, api.Limits{}, "until [ -e go ]; do sleep 0.5; done; exit 3"))
	}
	mustSh(t, "systemctl stop stepmgr.socket stepmgr.service; touch go; echo >main")
	for _, step := range append(steps, job) {
		awaitGone(t, step.Pids[0])
	}
	mustSh(t, "systemctl start stepmgr")
	for _, step := range steps {
		equal(t, step.ID, finalRecord(t, step.ID).State, api.StateFailed)
	}
}

// PID 1 cannot be stopped, but a user's systemd can.
func TestUpdateThatHangsHoldsUpNoKill(t *testing.T) {
	onDemand(t)
	equal(t, "the update when the task had died", alice.login(t, `
		job=$(stepmgr job create)
		step=$(stepmgr run --job $job --detach sh -c 'echo $$ >pid; exec sleep 600')
		until [ -s pid ]; do sleep 0.1; done
		systemd=$(pgrep -u alice -x systemd)
		kill -STOP $systemd
		stepmgr update $job --pids 50 2>/dev/null & update=$!
		until grep -qr attempted_limits $XDG_RUNTIME_DIR/stepmgr/steps; do sleep 0.1; done
		stepmgr cancel --grace 0 $step &
		until grep -q '^State:.Z' /proc/$(cat pid)/status; do sleep 0.1; done
		kill -0 $update && echo waiting
		kill -CONT $systemd
		wait
		stepmgr cancel $job`).expect(t, 0).out(), "waiting")
}
