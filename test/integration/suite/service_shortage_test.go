//go:build guest

package suite

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/migrate"
)

// lowerSysctl sets a kernel parameter until restore is called, or the test ends.
func lowerSysctl(t *testing.T, name, value string) (restore func()) {
	t.Helper()
	before := mustSh(t, "sysctl -n "+name)
	restore = func() { mustSh(t, "sysctl -q "+name+"="+before) }
	t.Cleanup(restore)
	mustSh(t, "sysctl -q "+name+"="+value)
	return restore
}

func TestManagerSupervisesWithoutInotify(t *testing.T) {
	withService(t)
	step := startScript(t, "", api.Limits{}, "exec sleep 600")
	restoreInstances := lowerSysctl(t, "fs.inotify.max_user_instances", "0")
	restoreWatches := lowerSysctl(t, "fs.inotify.max_user_watches", "0")
	crashed := mustSh(t, "systemctl show -P MainPID stepmgr")
	mustSh(t, "kill -9 "+crashed)
	var manager string
	eventually(t, func() error { // No client may be what starts it.
		manager = mustSh(t, "systemctl is-active -q stepmgr && systemctl show -P MainPID stepmgr; true")
		if manager == "" || manager == crashed {
			return errors.New("the manager is not back")
		}
		return nil
	})
	awaitInotify := func(script string) {
		eventually(t, func() error { return execShell(fmt.Sprintf(script, manager)).Run() })
	}
	const hasInstance, hasWatch = "ls -l /proc/%s/fd | grep -q inotify", "grep -qs ^inotify /proc/%s/fdinfo/*"
	awaitInotify("! " + hasInstance)
	stepmgr("run", "--time", "300ms", "sleep", "600").expect(t, 124)

	// The step's watches come back by themselves. Version 1 has none.
	if restoreInstances(); mode != "legacy" {
		awaitInotify(hasInstance)
		ok(t, "suspend", step.ID)
		restoreWatches()
		awaitInotify(hasWatch)
	}
	ok(t, "cancel", step.Job)
	equal(t, "the manager", mustSh(t, "systemctl show -P MainPID stepmgr"), manager)
}

func TestManagerStartsOnceAFailureHasPassed(t *testing.T) {
	withService(t)
	// The listing of live steps fails while a file is in its directory's place.
	mustSh(t, "systemctl stop stepmgr.service; mv /run/stepmgr/steps /run/stepmgr/aside; touch /run/stepmgr/steps")
	sh(t, "systemctl start stepmgr.service").expect(t, 1)
	mustSh(t, "rm /run/stepmgr/steps; mv -T /run/stepmgr/aside /run/stepmgr/steps")
	eventually(t, func() error { return exec.Command("systemctl", "is-active", "stepmgr.service").Run() })
}

func TestAShortageIsNoAnswerAboutACgroup(t *testing.T) {
	withService(t)
	step := startScript(t, "", megabytes(64), "exec sleep 600")
	defer ok(t, "cancel", step.Job)
	ok(t, "suspend", step.ID)
	node, err := migrate.Open()
	must(t, err)
	defer node.Close()
	at, err := migrate.Locate(step.Pids[0])
	must(t, err)
	payload := node.Group(at)

	var usual unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &usual))
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: usual.Max}))
	_, errOOM := payload.OOM()
	_, errFrozen := payload.ReadFrozen()
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &usual))
	if !cgroup.Shortage(errOOM) || !cgroup.Shortage(errFrozen) {
		t.Errorf("want two shortages, have %v and %v", errOOM, errFrozen)
	}
	_, errOOM = payload.OOM()
	frozen, errFrozen := payload.ReadFrozen()
	must(t, errors.Join(errOOM, errFrozen))
	equal(t, "frozen", frozen, true)
}

func TestAnOutageOfTheUserDatabaseLiftsNoCeiling(t *testing.T) {
	withService(t)
	const passwd = "/var/lib/extrausers/passwd"
	must(t, os.WriteFile(passwd, []byte("erin:x:5003:5003::/:/bin/sh\n"), 0o644))
	defer mustSh(t, ": >"+passwd)
	configure(t, "users: [{name: erin, ceilings: {time: 1h}}]")
	create := func(uid uint32) result {
		member := user{uid: uid}.inGroup(t, "stepmgr")
		return member.stepmgr("job", "create", "--time", "2h")
	}
	ok(t, "cancel", create(7000).expect(t, 0).out()) // This uid has no account, and is not erin's.

	must(t, os.WriteFile(passwd, nil, 0o644))
	create(5003).expect(t, 125, "at most 1h")
	ok(t, "cancel", create(alice.uid).expect(t, 0).out())
}
