//go:build guest

package suite

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/godbus/dbus/v5"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/cli/doctor"
)

const lingerFile = "/var/lib/systemd/linger/bob"

// configureLogind shortens logind's wait after a logout, and adds settings, until the test ends.
func configureLogind(t *testing.T, lines string) {
	t.Helper()
	const file = "/run/systemd/logind.conf.d/test.conf"
	// A logind that is restarted just after a logout can fail to clean up after that user.
	restart := func() {
		sh(t, "loginctl terminate-user alice; loginctl terminate-user bob")
		alice.awaitLoggedOut(t)
		bob.awaitLoggedOut(t)
		mustSh(t, "systemctl reset-failed; systemctl restart systemd-logind")
	}
	must(t, os.MkdirAll(filepath.Dir(file), 0o755))
	must(t, os.WriteFile(file, []byte("[Login]\nUserStopDelaySec=1\n"+lines+"\n"), 0o644))
	restart()
	t.Cleanup(func() {
		must(t, os.Remove(file))
		restart()
	})
}

func (u user) awaitLoggedOut(t *testing.T) {
	t.Helper()
	awaitSh(t, fmt.Sprintf("[ ! -e /run/systemd/users/%d ] && [ ! -e /run/user/%[1]d ]", u.uid))
}

// outwaitLogind returns once logind would have cleaned up after a logout that has
// just happened, by watching it do so for a later one.
func (u user) outwaitLogind(t *testing.T) {
	t.Helper()
	u.login(t, "true").expect(t, 0)
	u.awaitLoggedOut(t)
}

// awaitHeldSession is a line of shell that waits for the session that stepmgr holds.
const awaitHeldSession = `until loginctl show-session -p Service $(loginctl show-user $UID -p Sessions --value) | grep -qx Service=stepmgr; do sleep 0.3; done`

const (
	makeShared = `touch /dev/shm/loader /dev/mqueue/loader $XDG_RUNTIME_DIR/loader; ipcmk -M 4096 -S 1 -Q >/dev/null`
	// countShared prints 6 if all of those are there.
	countShared = `{ ls /dev/shm/loader /dev/mqueue/loader /run/user/1001/loader; ipcs | grep alice; } 2>/dev/null | wc -l`
)

func TestSlowJobSurvivesItsOwnersLogout(t *testing.T) {
	withService(t)
	configureLogind(t, "KillUserProcesses=yes")
	job := ok(t, "job", "create", "--owner", "alice")
	other := ok(t, "job", "create", "--owner", "alice")
	bob.outwaitLogind(t)
	equal(t, "a runtime directory for a user who has not logged in", exists("/run/user/1001"), false)

	alice.login(t, makeShared+"; stepmgr run --job "+job+" --detach sleep 600; "+awaitHeldSession).expect(t, 0)
	ok(t, "cancel", other)
	mustSh(t, "systemctl kill --signal=KILL stepmgr; systemctl restart stepmgr systemd-logind")
	equal(t, "doctor's findings", doctorCodes(examine(t, 0), "logout"), nil)
	mustSh(t, "systemctl stop stepmgr.socket stepmgr.service")
	bob.outwaitLogind(t)
	equal(t, "shared objects", mustSh(t, countShared), "6")
	equal(t, "lingering", exists("/var/lib/systemd/linger/alice"), false)

	// The job ends while no manager runs, and the next one gives the session back.
	mustSh(t, "systemctl kill --signal=KILL stepmgr-"+job+".slice; systemctl start stepmgr.socket stepmgr.service")
	alice.awaitLoggedOut(t)
	equal(t, "shared objects after the job", mustSh(t, countShared), "0")
}

func TestSlowLogoutAndAttachedJobs(t *testing.T) {
	withService(t)
	mustSh(t, "usermod -aG stepmgr alice")
	defer mustSh(t, "gpasswd -d alice stepmgr")
	underNohup := func(t *testing.T, id string) string {
		alice.login(t, makeShared+"; nohup stepmgr run --id "+id+" sh -c 'echo >"+id+"; exec sleep 600' >said 2>&1 &\n"+
			"until [ -e "+id+" ]; do sleep 0.2; done").expect(t, 0)
		return mustSh(t, "cat said")
	}
	t.Run("logind spares sessions", func(t *testing.T) {
		configureLogind(t, "KillUserProcesses=no")
		equal(t, "warnings", underNohup(t, "spared"), "")
		bob.outwaitLogind(t)
		equal(t, "state", status(t, "spared").State, api.Running)
		equal(t, "shared objects", mustSh(t, countShared), "6")

		awaitSh(t, "systemctl is-active stepmgr-session-1001")
		mustSh(t, "systemctl stop stepmgr-session-1001")
		awaitSh(t, "stepmgr doctor --skip test-job | grep 'session-not-held: user 1001 has 1 job'")
		ok(t, "cancel", "spared")
	})
	t.Run("logind kills sessions", func(t *testing.T) {
		configureLogind(t, "KillUserProcesses=yes")
		contains(t, underNohup(t, "killed"), "warning", "KillUserProcesses", "--detach")
		awaitState(t, "killed", api.Cancelled)

		job := newJob(t, "--owner", "alice")
		alice.login(t, "nohup stepmgr run --job "+job+" true").expect(t, 0, "this step will be ended when you log out", "--detach")
		equal(t, "warnings without nohup", alice.login(t, "stepmgr run --job "+job+" true").expect(t, 0).stderr, "")
		ok(t, "cancel", job)
		alice.awaitLoggedOut(t)
	})
}

func TestSlowLogindThatHangsDelaysNoJob(t *testing.T) {
	withService(t)
	configureLogind(t, "")
	logind := mustSh(t, "systemctl show -P MainPID systemd-logind")
	session := spawn(execShell("ssh alice@localhost 'cd '$PWD'; echo >in; until [ -e out ]; do sleep 0.2; done'"))
	awaitFile(t, "in")
	mustSh(t, "kill -STOP "+logind)
	job := ok(t, "job", "create", "--owner", "alice")
	alice.stepmgr("run", "--job", job, "true").expect(t, 0)
	alice.stepmgr("run", "--detach", "true").expect(t, 0, "logind has not answered", "enable-linger")
	awaitSh(t, "stepmgr doctor --skip test-job | grep logind-silent")

	mustSh(t, "kill -CONT "+logind+"; "+strings.ReplaceAll(awaitHeldSession, "$UID", "1001")+"; touch out")
	session.wait().expect(t, 0)
	ok(t, "cancel", job)
	alice.awaitLoggedOut(t)
}

func TestSlowOwnManagerWarnsOfALogout(t *testing.T) {
	onDemand(t)
	configureLogind(t, "")
	equal(t, "an attached job's warnings", bob.login(t, "stepmgr run true").expect(t, 0).stderr, "")
	r := bob.login(t, "stepmgr run --detach sleep 600; stepmgr job create 2>created; stepmgr doctor --json --skip test-job >doctor")
	r.expect(t, 0, "will be ended when you log out", "loginctl enable-linger 1002")
	contains(t, awaitFile(t, "created"), "enable-linger")
	doctorFinding(t, decode[doctor.Report](t, awaitFile(t, "doctor")), doctor.LogoutEndsJobs, "2 jobs")
	bob.awaitLoggedOut(t)
	equal(t, "units in the home", mustSh(t, "find /home/bob -name 'stepmgr-linger*'"), "")
}

// A permissivePolkit lets users linger, as polkit does by default. The guests have none.
type permissivePolkit struct{}

type authorization struct {
	Authorized, Challenge bool
	Details               map[string]string
}

type polkitSubject struct {
	Kind    string
	Details map[string]dbus.Variant
}

func (permissivePolkit) CheckAuthorization(_ polkitSubject, action string, _ map[string]string, _ uint32, _ string) (authorization, *dbus.Error) {
	return authorization{Authorized: action == "org.freedesktop.login1.set-self-linger"}, nil
}

func letUsersLinger(t *testing.T) {
	t.Helper()
	const name, policy = "org.freedesktop.PolicyKit1", "/etc/dbus-1/system.d/test-polkit.conf"
	must(t, os.WriteFile(policy, []byte(`<busconfig><policy user="root"><allow own="`+name+`"/><allow send_destination="`+name+`"/></policy></busconfig>`), 0o644))
	mustSh(t, "systemctl reload dbus")
	conn, err := dbus.ConnectSystemBus()
	must(t, err)
	t.Cleanup(func() {
		conn.Close()
		mustSh(t, "rm "+policy)
	})
	must(t, conn.Export(permissivePolkit{}, "/org/freedesktop/PolicyKit1/Authority", name+".Authority"))
	_, err = conn.RequestName(name, 0)
	must(t, err)
}

func TestSlowOwnManagerLingersWhileItHasJobs(t *testing.T) {
	onDemand(t)
	configureLogind(t, "KillUserProcesses=yes")
	letUsersLinger(t)
	const noUnits = `[ -z "$(find /home/bob -name 'stepmgr-linger*')" ]`
	start := func() int {
		mustSh(t, "rm -f pid end")
		// A warning is allowed for a logind that is slow to answer, and for nothing else.
		said := bob.login(t, "stepmgr run --detach sh -c 'echo $$ >pid; until [ -e end ]; do sleep 0.3; done'; until [ -e "+lingerFile+" ]; do sleep 0.2; done").expect(t, 0).stderr
		if said != "" {
			contains(t, said, "logind has not answered")
		}
		return awaitPID(t, "pid")
	}

	task := start()
	mustSh(t, "kill -KILL $(pgrep -u bob -f '[d]aemon --on-demand')")
	alice.outwaitLogind(t)
	equal(t, "the job is alive", alive(task), true)
	mustSh(t, "touch end")
	bob.awaitLoggedOut(t)
	equal(t, "lingering after the job", exists(lingerFile), false)
	mustSh(t, noUnits)
	contains(t, bob.login(t, "stepmgr history --no-legend | head -n 1").stdout, "completed")

	// As in a crash of the node, everything dies at once, and lingering then starts the user's systemd.
	start()
	mustSh(t, "systemctl kill --signal=KILL user-1002.slice; systemctl stop user-1002.slice; systemctl reset-failed")
	equal(t, "lingering after the crash", exists(lingerFile), true)
	mustSh(t, "systemctl restart systemd-logind; systemctl start user@1002")
	awaitSh(t, "[ ! -e "+lingerFile+" ] && "+noUnits)
	bob.outwaitLogind(t)

	start()
	awaitSh(t, "grep -q 'turned on at: 2' /home/bob/.local/share/systemd/user/stepmgr-linger*.service")
	mustSh(t, "loginctl enable-linger bob; touch end")
	awaitSh(t, noUnits)
	equal(t, "the administrator's lingering", exists(lingerFile), true)
	mustSh(t, "loginctl disable-linger bob")
	bob.awaitLoggedOut(t)
}
