//go:build guest

package suite

import (
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

func TestWithoutRoot(t *testing.T) {
	onDemand(t)
	r := alice.login(t, `
		stepmgr run --grace 0 --report r.json -- sh -c '
			stepmgr run -- sh -c "echo \$STEPMGR_STEP_ID >nested"
			setsid sleep 600 & exit 4'; echo $? >status
		stepmgr run --cpuset 0 -- touch ran 2>refused; echo $? >>status
		stepmgr run --cpuset 0 --best-effort --report effort.json -- true 2>warned; echo $? >>status
		stepmgr run --report setuid.json -- /usr/bin/passwd -S >/dev/null; echo $? >>status
		step=$(stepmgr run --detach -o out -- sh -c 'id -u; exec sleep 600')
		stepmgr list --json >list.json
		stepmgr cancel $step; echo $? >>status`)
	r.expect(t, 0, "straggler")
	equal(t, "statuses", strings.Fields(awaitFile(t, "status")), []string{"4", "125", "0", "0", "0"})
	record := report(t, "r.json")
	equal(t, "owner", record.UID, alice.uid)
	contains(t, record.Cgroup, "/user@1001.service/stepmgr.slice/stepmgr-u")
	equal(t, "nested step", awaitFile(t, "nested"), record.Job+".0")
	contains(t, awaitFile(t, "refused"), "--cpuset cannot be enforced here", "stepmgr group")
	equal(t, "ran", exists("ran"), false)
	contains(t, awaitFile(t, "warned"), "warning", "--cpuset")
	equal(t, "unenforced", report(t, "effort.json").Unenforced, []string{"cpuset"})
	equal(t, "a setuid command's state", report(t, "setuid.json").State, api.Completed)
	equal(t, "live steps", len(decode[[]api.Record](t, awaitFile(t, "list.json"))), 1)
}

func TestCoreMemoryLimitWithoutRoot(t *testing.T) {
	onDemand(t)
	r := alice.login(t, "stepmgr run --mem 64M --report r.json -- sh -c 'touch ran; "+overrun+"; exit 0'")
	if lacks("user-limits") {
		r.expect(t, 125, "--mem cannot be enforced here", "--best-effort")
		equal(t, "ran", exists("ran"), false)
		return
	}
	r.expect(t, 137, "job's memory limit of 64M")
	equal(t, "verdict", oomVerdict(report(t, "r.json")), "1 by job-limit of 64M")
}

func TestUserWithoutASessionIsToldWhatToDo(t *testing.T) {
	onDemand(t)
	bob.stopOwnSystemd(t)
	bob.stepmgr("run", "touch", "ran").expect(t, 125, "cannot contain a job here", "enable-linger")
	equal(t, "ran", exists("ran"), false)
}

// PID 1 cannot be stopped, but a user's systemd can, and takes the same calls.
func TestSlowSystemdThatNeverAnswers(t *testing.T) {
	onDemand(t)
	alice.login(t, `
		mkdir -p config/stepmgr; echo 'timeouts: {start: 5s}' >config/stepmgr/stepmgr.yaml
		export XDG_CONFIG_HOME=$PWD/config
		systemctl --user stop stepmgr-ondemand.service 2>/dev/null
		systemd=$(pgrep -u alice -x systemd)
		kill -STOP $systemd
		stepmgr run -- touch ran 2>cold; echo $? >status
		kill -CONT $systemd
		until job=$(stepmgr job create); do :; done
		kill -STOP $systemd
		stepmgr run --id late -- touch ran 2>warm; echo $? >>status
		stepmgr status $job >/dev/null; echo $? >>status
		kill -CONT $systemd
		stepmgr run --id late -- true; echo $? >>status
		stepmgr cancel $job && systemctl --user stop stepmgr-ondemand.service`).expect(t, 0)
	equal(t, "statuses", strings.Fields(awaitFile(t, "status")), []string{"125", "125", "0", "0"})
	contains(t, awaitFile(t, "cold"), "systemd did not answer")
	contains(t, awaitFile(t, "warm"), "systemd did not answer", "systemctl status")
	equal(t, "ran", exists("ran"), false)
}

func TestSystemdThatFailsTheStart(t *testing.T) {
	onDemand(t)
	// systemd caches which drop-in directories exist, and a transient unit need not refresh that.
	mustSh(t, `mkdir /run/systemd/system/stepmgr-doomed.scope.d
		printf '[Unit]\nRequires=no-such.service\n' >/run/systemd/system/stepmgr-doomed.scope.d/fail.conf
		systemctl daemon-reload
		systemd-run --quiet --unit stepmgr-taken --scope sleep 600 >/dev/null 2>&1 &`)
	defer mustSh(t, "rm -r /run/systemd/system/stepmgr-doomed.scope.d; systemctl stop stepmgr-taken.scope")
	stepmgr("run", "--id", "doomed", "touch", "ran").expect(t, 125, "stepmgr-doomed.scope", "no-such.service")

	// Somebody else's unit of the same name is neither used nor stopped.
	eventually(t, func() error { return execShell("systemctl is-active stepmgr-taken.scope").Run() })
	stepmgr("run", "--id", "taken", "touch", "ran").expect(t, 125, "already has a unit", "choose another id")
	equal(t, "the other unit", mustSh(t, "systemctl is-active stepmgr-taken.scope"), "active")
	equal(t, "ran", exists("ran"), false)
}
