//go:build guest

package suite

import (
	"slices"
	"strings"
	"testing"
)

const commonSession = "/etc/pam.d/common-session"

// includeStay runs the manual's command, and undoes it when the test ends.
func includeStay(t *testing.T) {
	t.Helper()
	blocks := allFenced(t, "logins.md", "sh")
	at := slices.IndexFunc(blocks, func(block string) bool { return strings.Contains(block, "stepmgr-stay") })
	if at < 0 {
		t.Fatal("the manual has no command that includes stepmgr-stay")
	}
	mustSh(t, "cp "+commonSession+" common-session")
	t.Cleanup(func() { mustSh(t, "cp common-session "+commonSession) })
	mustSh(t, strings.TrimPrefix(blocks[at], "sudo "))
}

// hasSession checks that a new login of alice is in a session of its own.
func hasSession(t *testing.T) {
	t.Helper()
	contains(t, alice.login(t, "cat /proc/self/cgroup; echo $XDG_RUNTIME_DIR").expect(t, 0).out(), "/user-1001.slice/session-", "/run/user/1001")
}

func TestSlowSuStaysInsideItsJob(t *testing.T) {
	withService(t)
	// sed finds systemd's own hierarchy on every layout.
	su := []string{"run", "su", "-", "alice", "-c", "sed -n '/^0::/p; /name=systemd/p' /proc/self/cgroup"}
	contains(t, ok(t, su...), "/user-1001.slice/session-")
	includeStay(t)
	if cgroups := ok(t, su...); !strings.Contains(cgroups, "/payload") || strings.Contains(cgroups, "user.slice") {
		t.Fatalf("su has left the job for %s", cgroups)
	}
	hasSession(t)

	ok(t, "run", "env", "-i", binary, "pam", "--inside-job")
	outside := sh(t, "STEPMGR_JOB_ID=1 STEPMGR_STEP_ID=1.main stepmgr pam --inside-job").expect(t, 1)
	equal(t, "its output outside a job", outside.stdout+outside.stderr, "")
}

func TestSlowLoginsOutliveThePackageThatPAMIncludes(t *testing.T) {
	withService(t)
	includeStay(t)
	mustSh(t, "dpkg --remove stepmgr")
	hasSession(t)
	sh(t, "dpkg --purge stepmgr").expect(t, 0, "removed the line", commonSession)
	mustSh(t, "cmp common-session "+commonSession)
	hasSession(t)
}

func TestPAMIgnoresTheVariablesOfHelpers(t *testing.T) {
	withService(t)
	for _, name := range []string{"_STEPMGR_DISK", "_STEPMGR_OUTPUT", "_STEPMGR_EXPLAIN", "_STEPMGR_PRIVATE"} {
		r := sh(t, name+"=$PWD _STEPMGR_DISK_LOCK=$PWD/made stepmgr pam --inside-job").expect(t, 1)
		equal(t, name, []any{r.stdout + r.stderr, exists("made")}, []any{"", false})
	}
}
